// The TU collection's layout: many small graphs as one, with ids from 1.
#include <array>
#include <cstring>

#include "dataset/import/node_values.h"
#include "dataset/import/published.h"
#include "formats/text/cells.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

class TuFolder {
 public:
  /// Such as "data/MUTAG/MUTAG_".
  explicit TuFolder(std::string prefix) : prefix_(std::move(prefix)) {}

  [[nodiscard]] bool has(const char* part) const { return std::filesystem::exists(source(part).path); }
  [[nodiscard]] Source source(const char* part) const { return {prefix_ + part + ".txt", "", false}; }
  [[nodiscard]] TextTable table(const char* part) const { return {File::open(source(part).path), {.header = false}}; }

  /// The attributes, and then each column of the node labels one-hot, as PyG has them.
  void write_features(Workspace& work, Nodes& nodes) const {
    const std::optional<StoredArray> attributes = converted(work, nodes, "node_attributes", write_feature_table);
    const std::optional<StoredArray> labels = converted(work, nodes, "node_labels", write_label_table);
    const std::vector<LabelRange> ranges = labels ? label_ranges(work, *labels) : std::vector<LabelRange>();
    int64_t width = attributes ? attributes->shape()[1] : 0;
    for (const LabelRange& range : ranges) width += range.last - range.first + 1;

    GrowingNpy out(work.writer.add_file("features"), work.options.dtype.value_or(kFloat32), {width});
    work.writer.require_space(byte_size({nodes.count(), width}, out.dtype()));
    const int64_t step = ceil_div(int64_t{1} << 20, width);
    for (int64_t begin = 0; begin < nodes.count(); begin += step) {
      const int64_t end = std::min(nodes.count(), begin + step);
      const Array rows = Array::empty({end - begin, width}, out.dtype());
      std::memset(elements<void>(rows), 0, (end - begin) * out.row_bytes());
      const Array values = attributes ? attributes->read(begin, end) : Array::empty({end - begin, 0}, out.dtype());
      const Array classes = labels ? labels->read(begin, end) : Array();
      const FloatTable table = float_table(rows, "the features");
      for (int64_t i = 0; i < end - begin; ++i) {
        int64_t column = values.shape()[1];
        if (column > 0) std::memcpy(table.row(i), rows_of(values)[i], column * out.dtype().bytes);
        for (int64_t k = 0; k < std::ssize(ranges); column += ranges[k].last - ranges[k].first + 1, ++k)
          table.store(i, column + elements<int64_t>(classes)[i * std::ssize(ranges) + k] - ranges[k].first, 1.0F);
      }
      out.append(rows.data(), end - begin);
      work.step("writing features")(end, nodes.count());
    }
    out.finish();
    if (labels) work.note("The node labels became one-hot features.");
  }

  void write_graphs(Workspace& work, Nodes& nodes) const {
    IdWriter ids(work.writer.add_file("graph_ids"), kInt64);
    int64_t graphs = 0;
    table("graph_indicator")
        .for_each_row(
            [&](const TextTable::Rows& row) {
              const int64_t graph = whole_number_in(row[0], '.').value_or(0);
              if (graph < 1 || graph > nodes.count()) row.reject(0, "is not the number of a graph, from 1");
              graphs = std::max(graphs, graph);
              ids.add(graph - 1);
            },
            work.step("writing graphs"));
    ids.finish();
    work.note("There are {} graphs; graph_ids.npy has each node's.", graphs);
    const char* targets = has("graph_labels") ? "graph_labels" : "graph_attributes";
    if (!has(targets)) return;
    const TextTable labels = table(targets);
    Nodes each_graph(work);
    each_graph.fix(graphs, source("graph_indicator").path.string() + ", counting graphs as nodes,");
    write_label_table(work, std::array{whole(labels)}, each_graph, work.writer.add_file("graph_labels"));
  }

 private:
  struct LabelRange {
    int64_t first = INT64_MAX;
    int64_t last = INT64_MIN;
  };

  static NodeTable whole(const TextTable& table) {
    NodeTable input{table, std::nullopt};
    input.columns = input.other_columns();
    if (input.columns.empty()) fail<ValueError>("{} has no rows", table.name());
    return input;
  }

  std::optional<StoredArray> converted(Workspace& work, Nodes& nodes, const char* part,
                                       decltype(write_label_table) write) const {
    if (!has(part)) return std::nullopt;
    const std::filesystem::path path = work.writer.scratch_folder() / part;
    write(work, std::array{whole(table(part))}, nodes, path);
    StoredArray array = StoredArray::from_npy(File::open(path));
    std::filesystem::remove(path);
    return array;
  }

  [[nodiscard]] std::vector<LabelRange> label_ranges(const Workspace& work, const StoredArray& labels) const {
    constexpr uint64_t kMaxClasses = uint64_t{1} << 16;
    const std::string name = source("node_labels").path.string();
    if (labels.dtype() != kInt64) fail<ValueError>("{} must have whole numbers", name);
    std::vector<LabelRange> ranges(labels.shape().size() == 1 ? 1 : labels.shape()[1]);
    work.for_each_piece(labels, "reading labels", [&](const Array& piece, int64_t) {
      size_t at = 0;
      for (const int64_t label : piece.values<int64_t>()) {
        LabelRange& range = ranges[at++ % ranges.size()];
        range = {std::min(range.first, label), std::max(range.last, label)};
      }
    });
    uint64_t classes = 0;
    for (const LabelRange& range : ranges)
      classes += std::min(static_cast<uint64_t>(range.last) - range.first, kMaxClasses) + 1;
    if (classes > kMaxClasses)
      fail<ValueError>("{} would make more than {} one-hot features; give --features", name, kMaxClasses);
    return ranges;
  }

  std::string prefix_;
};

std::vector<std::string> tu_prefixes(const std::filesystem::path& folder) {
  std::vector<std::string> prefixes;
  if (!std::filesystem::is_directory(folder)) return prefixes;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (const std::string path = entry.path(); path.ends_with("_A.txt"))
      prefixes.push_back(path.substr(0, path.size() - 5));
  }
  return prefixes;
}

}  // namespace

std::optional<Published> find_tu(Workspace& work, ImportOptions& options) {
  std::vector<std::string> prefixes = tu_prefixes(options.from);
  if (prefixes.empty()) prefixes = tu_prefixes(options.from / "raw");  // Where PyG keeps them.
  if (prefixes.empty()) return std::nullopt;
  if (prefixes.size() > 1) fail<ValueError>("{} has the files of several TU datasets", options.from.string());
  const TuFolder folder(prefixes[0]);
  int64_t nodes = 0;
  folder.table("graph_indicator").for_each_row([&](const TextTable::Rows&) { ++nodes; }, work.step("counting nodes"));
  options.num_nodes = nodes;
  options.one_based = true;
  options.edges = folder.source("A");
  for (const char* part : {"edge_labels", "edge_attributes"}) {
    if (folder.has(part)) work.note("Left out: {}.", folder.source(part).path.string());
  }
  Published published{.count_origin = folder.source("graph_indicator").path.string()};
  if (folder.has("node_attributes") || folder.has("node_labels"))
    published.write_features = std::bind_front(&TuFolder::write_features, folder);
  published.write_rest = std::bind_front(&TuFolder::write_graphs, folder);
  return published;
}

}  // namespace featcache
