#include <fmt/core.h>

#include "cli/compact.h"
#include "cli/doctor.h"
#include "cli/import.h"
#include "cli/info.h"
#include "cli/quantize.h"
#include "cli/shard.h"
#include "common/command_line.h"
#include "dataset/generate.h"

namespace featcache::tools {
namespace {

constexpr auto kRequired = Command::Need::kRequired;

struct Arguments {
  std::filesystem::path folder;
  GenerateOptions generate;
  bool json = false;
  bool check = false;
};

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
  command.flag("--check", arguments.check, "First read and check every edge, split and list of names");
  command.action([&arguments] {
    if (arguments.check) check_dataset(arguments.folder);
    print_info(arguments.folder, arguments.json);
    if (arguments.check && !arguments.json) fmt::print("checked   no fault was found\n");
  });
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
      "featcache",
      "Makes and inspects datasets, merges updates, quantises and shards features, and examines the machine.", argc,
      argv, [&](Command& program) {
        describe_import(program.subcommand("import", "Make a dataset from your files, or from a published one"));
        describe_generate(program.subcommand("generate", "Make a random power-law dataset"), arguments);
        describe_info(program.subcommand("info", "Describe or check a dataset"), arguments);
        describe_compact(program.subcommand("compact", "Merge a table and its updates into a new file"));
        describe_quantize(program.subcommand("quantize", "Write a table with rows of int8, int4 or float8"));
        describe_shard(program.subcommand("shard", "Split a feature file among the ranks of a distributed job"));
        describe_doctor(program.subcommand("doctor", "Examine the GPUs, the memory and a disk"), arguments);
      });
}
