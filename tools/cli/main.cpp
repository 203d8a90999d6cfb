#include <fmt/core.h>

#include "cli/compact.h"
#include "cli/doctor.h"
#include "cli/info.h"
#include "common/command_line.h"
#include "common/text.h"
#include "dataset/generate.h"
#include "dataset/import.h"
#include "dataset/manifest.h"

namespace featcache::tools {
namespace {

constexpr auto kRequired = Command::Need::kRequired;
constexpr const char* kForceHelp = "Replace OUT if it is a dataset already";

struct Arguments {
  std::filesystem::path folder;
  ImportOptions import;
  GenerateOptions generate;
  std::filesystem::path file;
  std::filesystem::path out;
  bool json = false;
};

void describe_import(Command command, Arguments& arguments) {
  ImportOptions& options = arguments.import;
  command.path("OUT", arguments.folder, "The dataset's folder", kRequired);
  command.path("--edges", options.edges, "Sources and destinations: integers of shape (2, E) or (E, 2)", kRequired);
  command.path("--features", options.features,
               "A row per node; used where it lies if it is little-endian and in C order");
  command.path("--labels", options.labels, "A row per node");
  for (const std::string split : kSplitNames) {
    command.path(fmt::format("--{}", split), options.splits[split],
                 split == "train" ? "Node ids, or a bool per node; without it every node is a seed"
                                  : "Node ids, or a bool per node");
  }
  command.number("--num-nodes", options.num_nodes, 0,
                 "Default: the rows of the features or labels, or the largest id + 1");
  command.flag("--undirected", options.undirected, "Store each distinct edge once in both directions");
  command.flag("--force", options.replace, kForceHelp);
  command.action([&arguments] {
    const std::vector<std::string> notes = import_dataset(arguments.folder, arguments.import);
    print_info(arguments.folder, false);
    for (const std::string& note : notes) fmt::print("{}\n", printable(note));
  });
}

void describe_generate(Command command, Arguments& arguments) {
  GenerateOptions& options = arguments.generate;
  command.path("OUT", arguments.folder, "The dataset's folder", kRequired);
  command.number("--nodes", options.nodes, 1, "Default: 1000000");
  command.number("--edges", options.edges, 0, "Default: 20 per node");
  command.number("--width", options.width, 1, "float32 features per node. Default: 128");
  command.number("--classes", options.classes, 1, "Default: 16");
  command.number("--train-nodes", options.train_nodes, 0, "Default: a tenth of the nodes");
  command.number("--seed", options.seed, 0, "Default: 0");
  command.flag("--force", options.replace, kForceHelp);
  command.action([&arguments] {
    generate_dataset(arguments.folder, arguments.generate);
    print_info(arguments.folder, false);
  });
}

void describe_info(Command command, Arguments& arguments) {
  command.path("DATASET", arguments.folder, "The dataset's folder", kRequired);
  command.flag("--json", arguments.json, "Print JSON");
  command.action([&arguments] { print_info(arguments.folder, arguments.json); });
}

void describe_compact(Command command, Arguments& arguments) {
  command.path("FILE", arguments.file, "The .npy file", kRequired);
  command.path("UPDATES", arguments.folder, "Its update folder, which no one may have open for writing", kRequired);
  command.path("OUT", arguments.out, "The new .npy file", kRequired);
  command.action([&arguments] { run_compact(arguments.file, arguments.folder, arguments.out); });
}

void describe_doctor(Command command, Arguments& arguments) {
  command.path("FOLDER", arguments.folder, "A folder on the disk to examine. Default: the current one");
  command.flag("--json", arguments.json, "Print JSON");
  command.action([&arguments] { print_diagnosis(arguments.folder.empty() ? "." : arguments.folder, arguments.json); });
}

}  // namespace
}  // namespace featcache::tools

int main(int argc, char** argv) {
  using namespace featcache::tools;
  Arguments arguments;
  return Command::run(
      "featcache", "Makes and inspects datasets, merges updates, and examines the machine.", argc, argv,
      [&](Command& program) {
        describe_import(program.subcommand("import", "Make a dataset from .npy files"), arguments);
        describe_generate(program.subcommand("generate", "Make a random power-law dataset"), arguments);
        describe_info(program.subcommand("info", "Check and describe a dataset"), arguments);
        describe_compact(program.subcommand("compact", "Merge a .npy file and its updates into a new file"), arguments);
        describe_doctor(program.subcommand("doctor", "Examine the GPUs, the memory and a disk"), arguments);
      });
}
