#include "cli/import.h"

#include <sys/resource.h>

#include <csignal>

#include "base/fail.h"
#include "base/limits.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/import_types.h"
#include "cli/info.h"
#include "cli/table_arguments.h"
#include "dataset/import/import.h"
#include "dataset/manifest.h"
#include "featcache/tiers.h"
#include "formats/text/records.h"

namespace featcache::tools {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

/// What flags say of how a table is written.
struct TextForm {
  std::optional<bool> header;
  std::optional<char> separator;
  std::optional<int64_t> skipped_lines;
};

struct ImportArguments {
  std::filesystem::path folder;
  ImportOptions options;
  /// By their flags, without the dashes.
  std::map<std::string, Source*> sources;
  /// By the names of inputs, which may be given after them.
  std::map<std::string, TextForm> forms;

  [[nodiscard]] std::vector<Source*> sources_named(const std::string& name) {
    std::vector<Source*> named = typed_sources_named(options, name);
    if (!options.types.empty()) return named;
    if (sources.contains(name)) named.push_back(sources.at(name));
    if (name == "edges") {
      for (Source& source : options.more_edges) named.push_back(&source);
    }
    return named;
  }

  void apply_forms() {
    for (const auto& [name, form] : forms) {
      const std::vector<Source*> named = sources_named(name);
      if (named.empty()) {
        Command::reject_usage(fmt::format("--header, --no-header, --separator or --skip-lines: {:?} is not {}", name,
                                          options.types.empty() ? "edges, features, labels, train, valid, test or nodes"
                                                                : "the TYPE or TYPE.NAME of a file"));
      }
      for (Source* source : named) {
        source->header = form.header;
        source->separator = form.separator;
        source->skipped_lines = form.skipped_lines.value_or(0);
      }
    }
  }
};

std::vector<std::string_view> items_of(std::string_view list) {
  Record items;
  RecordReader(list, ',').next(items);
  return items.cells;
}

Source source_named(const std::string& text) {
  if (text.empty()) fail<ValueError>("the path is empty");
  return {std::filesystem::path(text)};
}

/// Flags that take lists may be repeated, but must not contradict themselves.
template <class Value>
void set_once(std::optional<Value>& setting, Value value, std::string_view role) {
  if (setting.value_or(value) != value) fail<ValueError>("it contradicts what was said of {} before", role);
  setting = value;
}

void describe_source(Command& command, ImportArguments& arguments, const std::string& role, Source& source,
                     const std::string& help) {
  arguments.sources[role] = &source;
  command.option("--" + role, "FILE[:KEY]", help, [&source](const std::string& text) { source = source_named(text); });
}

void add_features(ImportOptions& options, const std::string& text) {
  if (!options.features) {
    options.features = source_named(text);
    return;
  }
  options.more_features.key = options.features.key;
  add_file(options.more_features, text);
  options.features.key = options.more_features.key;
}

void describe_inputs(Command& command, ImportArguments& arguments) {
  ImportOptions& options = arguments.options;
  command.option("--from", "FOLDER", "A dataset of OGB, MAG240M, IGB or TU, or one with GraphBolt's metadata.yaml",
                 [&](const std::string& text) { options.from = text; });
  arguments.sources["edges"] = &options.edges;
  command.repeated(
      "--edges", "FILE[:KEY]",
      "Sources and destinations: a table, MatrixMarket, or an array of shape (2, E) or (E, 2). Any input may be text, "
      "gzipped text, Parquet, .npy, .npz or .pt; KEY is an archive's array or a table's columns. Repeat it for several "
      "files",
      [&](const std::string& text) {
        (options.edges ? options.more_edges.emplace_back() : options.edges) = source_named(text);
      });
  arguments.sources["features"] = &options.features;
  command.repeated("--features", "FILE[:KEY]",
                   "A row per node. A plain .npy, a tensor of safetensors and a raw file are used where they lie; "
                   "repeat it for several of those, whose rows follow each other",
                   [&](const std::string& text) { add_features(options, text); });
  describe_raw_files(command, options.more_features);
  describe_source(command, arguments, "labels", options.labels, "A row per node: numbers or text");
  for (const std::string split : kSplitNames) {
    describe_source(command, arguments, split, options.splits[split],
                    split == "train" ? "Node ids or a mask; without it every node is a seed" : "Node ids or a mask");
  }
  command.option("--split", "NAME", "Which of several: a mask's number from 0, OGB's split, or GraphBolt's task",
                 [&](const std::string& text) { options.split_choice = text; });
  command.flag("--relabel", options.relabel,
               "Node ids have gaps, or are names; their order is saved in node_names.txt");
  describe_source(command, arguments, "nodes", options.node_names,
                  "With --relabel: the names, in the order of the features' rows");
  command.flag("--in-node-order", options.in_node_order,
               "Labels and masks without ids start at the first node, whatever the order of the features' rows");
  command.flag("--one-based", options.one_based, "Node ids start at 1");
  command.number("--num-nodes", options.num_nodes, 0,
                 "Default: the rows of the features or labels, or the largest id + 1");
}

void describe_tables(Command& command, ImportArguments& arguments) {
  ImportOptions& options = arguments.options;
  command.option("--id-column", "COLUMN", "The column with each row's node in the tables of nodes, or none",
                 [&](const std::string& text) { options.id_column = text; });
  const auto separate = [&arguments](const std::string& list) {
    static const std::map<std::string_view, char> separators{{"comma", ','}, {"semicolon", ';'},
                                                             {"tab", '\t'},  {"space", kWhiteSpace},
                                                             {"bar", '|'},   {"none", kNoSeparator}};
    for (const std::string_view item : items_of(list)) {
      const size_t sign = item.find('=');
      const auto separator = separators.find(item.substr(sign + 1));
      if (sign == std::string_view::npos || separator == separators.end())
        fail<ValueError>("{:?} is not INPUT=KIND, with comma, semicolon, tab, space, bar or none", item);
      set_once(arguments.forms[std::string(item.substr(0, sign))].separator, separator->second, item.substr(0, sign));
    }
  };
  command.repeated("--separator", "INPUT=KIND",
                   "As in edges=bar,labels=none; also comma, semicolon, tab or space. By default that is worked out",
                   separate);
  command.repeated("--skip-lines", "INPUT=N", "As in edges=2: so many lines come before that table",
                   [&arguments](const std::string& list) {
                     for (const std::string_view item : items_of(list)) {
                       const size_t sign = item.find('=');
                       if (sign == std::string_view::npos) fail<ValueError>("{:?} is not INPUT=N", item);
                       const std::string name(item.substr(0, sign));
                       set_once(arguments.forms[name].skipped_lines, Command::parse_number(item.substr(sign + 1), 0),
                                name);
                     }
                   });
  for (const bool header : {true, false}) {
    const auto mark = [&arguments, header](const std::string& list) {
      for (const std::string_view role : items_of(list))
        set_once(arguments.forms[std::string(role)].header, header, role);
    };
    command.repeated(
        header ? "--header" : "--no-header", "INPUTS",
        header ? "These tables have a header, as in edges,labels. By default that is worked out" : "These have none",
        mark);
  }
  command.flag("--decimal-comma", options.decimal_comma, "1,234 is a little more than one");
  command.flag("--text-labels", options.text_labels, "Labels that look like numbers are names of classes too");
}

void describe_output(Command& command, ImportOptions& options) {
  command.flag("--undirected", options.undirected, "Add the reverse edges that are missing");
  command.flag("--drop-repeats", options.drop_repeats, "Keep one of each edge");
  command.flag("--drop-self-loops", options.drop_self_loops, "Leave out the edges from a node to itself");
  command.option("--dtype", "TYPE", "Convert the features: float16, bfloat16, float32 or float64",
                 [&](const std::string& text) {
                   for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
                     if (dtype.name() == text) options.dtype = dtype;
                   }
                   if (!options.dtype) fail<ValueError>("{:?} is not float16, bfloat16, float32 or float64", text);
                 });
  command.option("--quantize", "CODEC", "Store the features as int8, int4 or float8, which are read as float32",
                 [&](const std::string& text) { options.quantize = codec_named(text); });
  command.flag("--copy-features", options.copy_features,
               "Copy them into the dataset, even if they could be used where they lie");
  command.number("--random-features", options.random_features, 1,
                 "Give each node this many random features, for benchmarks");
  command.option("--memory", "SIZE", "The most to take, from 64MiB. Default: 1GiB",
                 [&](const std::string& text) { options.memory_bytes = Capacity(text).bytes(host_memory_limit()); });
  command.flag("--force", options.replace, kForceHelp);
}

/// The import then ends at its next step, and cleans up. A second signal ends the program at once.
void defer_stop_signals() {
  struct sigaction action = {};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before = {};
    if (sigaction(number, nullptr, &before) == 0 && before.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
}

/// The tables of a type stay open, and a folder may have thousands.
void allow_many_open_files() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::vector<std::string> run_import(const std::filesystem::path& folder, ImportOptions options) try {
  Progress progress;
  options.progress = [&](std::string_view step, int64_t done, int64_t total) {
    if (stop_signal != 0) fail<Error>("the import was stopped");
    progress.show(step, done, total);
  };
  defer_stop_signals();
  return import_dataset(folder, options);
} catch (...) {
  if (stop_signal != 0) std::raise(stop_signal);
  throw;
}

}  // namespace

void describe_import(Command command) {
  const auto arguments = std::make_shared<ImportArguments>();
  command.path("OUT", arguments->folder, "The dataset's folder", Command::Need::kRequired);
  describe_inputs(command, *arguments);
  describe_types(command, arguments->options);
  describe_tables(command, *arguments);
  describe_output(command, arguments->options);
  command.action([arguments] {
    if (!arguments->options.edges && arguments->options.from.empty() && arguments->options.types.empty())
      Command::reject_usage("--edges or --from is required, or for a typed graph --edges-of");
    arguments->apply_forms();
    allow_many_open_files();
    const std::vector<std::string> notes = run_import(arguments->folder, arguments->options);
    print_info(arguments->folder, false);
    for (const std::string& note : notes) fmt::print("{}\n", printable(note));
  });
}

}  // namespace featcache::tools
