#include "dataset/import/import.h"

#include "dataset/import/edge_reader.h"
#include "dataset/import/edge_sort.h"
#include "dataset/import/features.h"
#include "dataset/import/node_columns.h"
#include "dataset/import/node_values.h"
#include "dataset/import/published.h"
#include "dataset/import/splits.h"
#include "formats/text/cells.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

void check_options(const ImportOptions& options) {
  const auto refuse_if = [](bool conflict, const char* message) {
    if (conflict) fail<ValueError>("{}", message);
  };
  const bool published = !options.from.empty();
  refuse_if(published == static_cast<bool>(options.edges), "give either --edges or --from");
  refuse_if(published && (options.relabel || options.one_based || options.num_nodes),
            "the folder of --from numbers its own nodes; leave out --relabel, --one-based and --num-nodes");
  refuse_if(options.relabel && (options.one_based || options.num_nodes),
            "with --relabel, leave out --one-based and --num-nodes");
  refuse_if(options.node_names && !options.relabel, "--nodes needs --relabel");
  refuse_if(options.features && options.random_features, "give either --features or --random-features");
  refuse_if(options.dtype && options.quantize != Codec::kNone, "give either --dtype or --quantize");
  refuse_if(options.more_features.is_raw() && !options.features,
            "--raw-dtype, --row-shape and --offset describe the files of --features");
  if (options.dtype) float_type(*options.dtype, "the features");
  if (options.memory_bytes < Workspace::kLeastMemoryBytes)
    fail<ValueError>("--memory is {} bytes, but must be at least {} MiB", options.memory_bytes,
                     Workspace::kLeastMemoryBytes >> 20);
}

std::vector<std::filesystem::path> files_of(const ImportOptions& options) {
  std::vector<const Source*> sources{&options.edges, &options.features, &options.labels, &options.node_names};
  for (const auto& [role, source] : options.splits) sources.push_back(&source);
  for (const Source& source : options.more_edges) sources.push_back(&source);
  std::vector<std::filesystem::path> files = options.more_features.files;
  for (const Source* source : sources) {
    if (*source && !source->elements) files.push_back(source->path);
  }
  return files;
}

Published find_published(Workspace& work, ImportOptions& options) try {
  if (options.from.empty()) return {};
  if (!std::filesystem::is_directory(options.from)) fail<IoError>("{} is not a folder", options.from.string());
  if (options.id_column.empty()) options.id_column = "none";
  for (const auto find : {find_graphbolt, find_ogb, find_tu}) {
    if (std::optional<Published> found = find(work, options)) return *found;
  }
  fail<IoError>(
      "{} has neither OGB's raw/edge.csv.gz or raw/data.npz, nor a TU dataset's NAME_A.txt, nor GraphBolt's "
      "metadata.yaml",
      options.from.string());
} catch (const std::filesystem::filesystem_error& error) {
  fail<IoError>("cannot read {}: {}", error.path1().string(), error.code().message());
}

/// The features or the labels.
struct NodeInput {
  std::optional<Input> input;
  /// Set if that is text.
  std::optional<NodeTable> table;

  [[nodiscard]] const StoredArray* array() const { return input ? input->array() : nullptr; }
};

class Importer {
 public:
  Importer(Workspace& work, Published published)
      : work_(work), options_(work.options), published_(std::move(published)), nodes_(work) {}

  void run() {
    Input edges = work_.open(options_.edges, "edges");
    for (const Source& source : options_.more_edges) File::open(source.path);  // A wrong name stops it at once.
    for (const auto& [role, source] : options_.splits) {
      if (source) splits_.emplace(role, work_.open(source, role));
    }
    open_labels();
    open_features();
    count_nodes();

    auto spool = std::make_shared<EdgeSpool>(work_.scratch_file());
    LargestNode largest = read_edges(work_, std::move(edges), published_.both_ways, nodes_, *spool);
    for (const Source& source : options_.more_edges) {
      const LargestNode own = read_edges(work_, work_.open(source, "edges"), published_.both_ways, nodes_, *spool);
      if (own.node > largest.node) largest = own;
    }
    if (const int64_t rows = spool->count() / (published_.both_ways ? 2 : 1);
        rows != published_.num_edges.value_or(rows))
      fail<ValueError>("{} has {} edges, but its folder says {}", options_.edges.path.string(), rows,
                       published_.num_edges.value_or(0));
    if (!counted_unsurely_.empty() && largest.node + 2 == nodes_.count()) {
      fail<ValueError>(
          "{} has one row more than the edges have nodes; say whether its first is a header, with --header or "
          "--no-header",
          counted_unsurely_);
    }
    if (!nodes_.is_fixed()) count_nodes_as_met(largest, spool->count());
    work_.writer.require_space(byte_size({nodes_.count()}, kInt64));

    write_splits();
    write_labels();
    write_features(work_, features_.input, features_.table, published_, nodes_);
    if (published_.write_rest) published_.write_rest(work_, nodes_);
    if (nodes_.have_names()) work_.note("The nodes are numbered as in node_names.txt.");
    nodes_.save_names(work_.writer);
    release_idle_memory(Placement::cpu());
    write_sorted_graph(work_, std::move(spool), nodes_.count(), {work_.spare_bytes()});
  }

 private:
  static bool share_a_file(const Source& a, const Source& b) {
    std::error_code ignored;
    return a && b && std::filesystem::equivalent(a.path, b.path, ignored);
  }

  [[nodiscard]] std::vector<size_t> split_columns_in(const Source& source) const {
    std::vector<size_t> columns;
    for (const auto& [role, split] : splits_) {
      if (share_a_file(options_.splits.at(role), source))
        columns.insert(columns.end(), split.chosen.begin(), split.chosen.end());
    }
    return columns;
  }

  void open_labels() {
    if (!options_.labels) return;
    const Input* input = &labels_.input.emplace(work_.open(options_.labels, "labels"));
    if (const StoredArray* array = input->array(); array != nullptr && array->header().character_bytes > 0)
      input = &labels_.input.emplace(work_.as_table(*array));
    if (input->table() != nullptr) {
      labels_.table.emplace(choose_labels(work_, *input, split_columns_in(options_.labels),
                                          share_a_file(options_.labels, options_.features)));
    }
    if (!labels_.table || !labels_.table->id_column) nodes_.note_input_by_position(input->name());
  }

  void open_features() {
    if (!options_.features) return;
    const Input& input = features_.input.emplace(open_feature_input(work_));
    if (const StoredArray* array = input.array()) {
      if (array->header().character_bytes > 0)
        fail<ValueError>("{} has strings, but features are numbers", array->name());
      return;
    }
    std::vector<size_t> taken = split_columns_in(options_.features);
    const bool beside_labels = labels_.table && share_a_file(options_.labels, options_.features);
    if (beside_labels) taken.insert(taken.end(), labels_.table->columns.begin(), labels_.table->columns.end());
    features_.table.emplace(choose_features(work_, input, std::move(taken), beside_labels));
  }

  void declare_names(const TextTable& table, size_t column) {
    table.for_each_row([&](const TextTable::Rows& row) { nodes_.declare(row, column); }, work_.step("reading names"));
    nodes_.fix_names(table.name());
    if (nodes_.count() == 0) fail<ValueError>("{} has no rows", table.name());
    if (const std::string last = nodes_.text_of(nodes_.count() - 1);
        folded(last).ends_with("total") || folded(last) == "sum")
      work_.note("{}: its last row, {}, was taken as a node; if it is a sum, delete it.", table.name(), last);
  }

  /// From all inputs that say how many nodes there are, so that they are compared before the long work.
  void count_nodes() {
    if (options_.num_nodes) nodes_.fix(*options_.num_nodes, published_.count_origin);
    if (options_.node_names) {
      const Input list = work_.open(options_.node_names, "nodes");
      const std::optional<Input> converted =
          list.array() != nullptr ? std::optional(work_.as_table(*list.array())) : std::nullopt;
      const TextTable& table = *(converted ? *converted : list).table();
      declare_names(table, !list.chosen.empty() ? list.chosen[0] : find_id_column(work_, table, {}, true).value_or(0));
    } else if (const std::optional<NodeTable>& features = features_.table;
               options_.relabel && features && features->id_column) {
      declare_names(features->table, *features->id_column);
    }
    count_rows(features_, /*has_every_node=*/true);
    count_rows(labels_, /*has_every_node=*/false);
  }

  void count_rows(const NodeInput& part, bool has_every_node) {
    const bool has_ids = part.table && part.table->id_column;
    if (!part.input || (has_ids && !has_every_node) || (part.table && nodes_.is_fixed())) return;
    const std::string name = part.input->name();
    if (options_.relabel && !nodes_.is_fixed())
      fail<ValueError>(
          "{} has no column of ids, so its rows cannot be matched to named nodes; list their names in order, in "
          "--nodes FILE",
          name);
    int64_t rows = 0;
    if (part.table) {
      rows = part.table->count_rows(work_);
      if (!nodes_.is_fixed() && part.table->table.layout().header_unsure) counted_unsurely_ = name;
      if (rows == 0) fail<ValueError>("{} has no rows", name);
    } else if (part.array()->shape().empty()) {
      fail<ValueError>("{} is a single value, but needs a row per node", name);
    }
    if (part.array() != nullptr) counted_unsurely_.clear();
    nodes_.fix(part.table ? rows : part.array()->shape()[0], name);
  }

  /// A node without edges may still have a label.
  void count_nodes_as_met(LargestNode largest, int64_t edges) {
    if (const std::optional<NodeTable>& labels = labels_.table; labels && labels->id_column) {
      const size_t column = *labels->id_column;
      const auto meet = [&](const TextTable::Rows& row) {
        if (const int64_t node = nodes_.of_cell(row, column); node > largest.node) largest = {node, row.place(column)};
        ++edges;
      };
      labels->table.for_each_row(meet, work_.step("counting nodes"));
    }
    require_plausible(largest, edges);
    nodes_.fix(largest.node + 1, options_.edges.path.string());
  }

  void write_splits() {
    bool chose = !options_.from.empty();
    for (const auto& [role, input] : splits_) chose |= write_split(work_, input, role, nodes_);
    if (!chose && !options_.split_choice.empty()) work_.note("--split had no effect, as no input has several masks.");
  }

  void write_labels() {
    if (labels_.table) {
      write_label_table(work_, *labels_.table, nodes_, work_.writer.add_file("labels"));
    } else if (const StoredArray* array = labels_.array()) {
      copy_stored_array(work_, *array, work_.writer.add_file("labels"), {}, published_.flat_labels);
    } else if (published_.write_labels) {
      published_.write_labels(work_, nodes_);
    }
  }

  Workspace& work_;
  const ImportOptions& options_;
  Published published_;
  Nodes nodes_;
  NodeInput features_;
  NodeInput labels_;
  std::map<std::string, Input> splits_;
  /// The table whose rows gave the number of nodes, if the first of them may be a header.
  std::string counted_unsurely_;
};

}  // namespace

std::vector<std::string> import_dataset(const std::filesystem::path& folder, ImportOptions options) {
  check_options(options);
  DatasetWriter writer(folder, options.replace, files_of(options));
  Workspace work(options, writer);
  Importer(work, find_published(work, options)).run();
  work.step("finishing")(1, 1);
  writer.commit();
  return work.notes;
}

}  // namespace featcache
