#include "dataset/import.h"

#include <algorithm>
#include <cstring>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/ids.h"
#include "core/threads.h"
#include "dataset/dataset_writer.h"
#include "graph/graph_access.h"
#include "io/npy.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

/// Node ids in a file, of any integer type.
class IdFile {
 public:
  IdFile(fs::path path, Array array) : path_(std::move(path)), array_(std::move(array)), count_(array_.size()) {
    const DType::Kind kind = array_.dtype().kind;
    if (kind != DType::Kind::kInt && kind != DType::Kind::kUInt && count_ > 0) {
      fail<ValueError>("{} holds {}, but node ids must be integers", path_.string(), array_.dtype().name());
    }
  }

  [[nodiscard]] const Shape& shape() const { return array_.shape(); }
  [[nodiscard]] int64_t count() const { return count_; }

  /// Element `index` in row-major order, which must be below `nodes`.
  [[nodiscard]] int64_t at(int64_t index, int64_t nodes) const {
    const DType dtype = array_.dtype();
    const int unused_bits = 64 - 8 * static_cast<int>(dtype.bytes);
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(array_.data()) + index * dtype.bytes, dtype.bytes);
    const bool is_signed = dtype.kind == DType::Kind::kInt;
    const int64_t id =
        is_signed ? static_cast<int64_t>(bits << unused_bits) >> unused_bits : static_cast<int64_t>(bits);
    if (in_range(id, nodes)) return id;
    fail<IndexError>(
        "{} has the node id {} at element {}, but {}", path_.string(),
        is_signed ? std::to_string(id) : std::to_string(bits), index,
        nodes == INT64_MAX ? fmt::format("ids run from 0 to {}", nodes - 1) : fmt::format("there are {} nodes", nodes));
  }

 private:
  fs::path path_;
  Array array_;
  int64_t count_;
};

/// The number of rows of a file that has one per node.
int64_t rows_in(const fs::path& path) {
  const NpyHeader header = read_npy_header(File::open(path));
  if (header.shape.empty()) fail<ValueError>("{} is a single value, but needs a row per node", path.string());
  return header.shape[0];
}

int64_t count_nodes(const ImportOptions& options, const IdFile& edges) {
  std::optional<int64_t> nodes = options.num_nodes;
  std::string origin = "--num-nodes";
  for (const fs::path& path : {options.features, options.labels}) {
    if (path.empty()) continue;
    const int64_t rows = rows_in(path);
    if (nodes && rows != *nodes)
      fail<ValueError>("{} has {} rows, but by {} there are {} nodes", path.string(), rows, origin, *nodes);
    nodes = rows;
    origin = path.string();
  }
  if (nodes) return *nodes;
  int64_t largest = -1;
  for (int64_t i = 0; i < edges.count(); ++i) largest = std::max(largest, edges.at(i, INT64_MAX));
  return largest + 1;
}

/// Sorts each node's sources, and keeps one of each.
template <class Id>
Graph without_repeats(const Graph& graph) {
  auto* indptr = elements<int64_t>(graph.indptr());
  Id* indices = elements<Id>(graph.indices());
  parallel_for(graph.num_nodes(), 4096, [&](int64_t begin, int64_t end) {
    for (int64_t node = begin; node < end; ++node) std::sort(indices + indptr[node], indices + indptr[node + 1]);
  });
  int64_t kept = 0;
  for (int64_t node = 0, begin = 0; node < graph.num_nodes(); ++node) {
    const int64_t end = indptr[node + 1];
    for (int64_t edge = begin; edge < end; ++edge) {
      if (edge == begin || indices[edge] != indices[kept - 1]) indices[kept++] = indices[edge];
    }
    begin = end;
    indptr[node + 1] = kept;
  }
  return GraphAccess::make(graph.indptr(), slice(graph.indices(), 0, kept), graph.num_nodes(),
                           max_degree(graph.indptr()));
}

template <class Id>
Graph build_graph(const IdFile& edges, int64_t nodes, bool undirected) {
  const int64_t count = edges.count() / 2;
  const bool edge_per_column = edges.shape()[0] == 2;
  // Sources, destinations and, for the reverse edges, sources again: the two ends are overlapping slices of it.
  const Array ends = Array::empty({(undirected ? 3 : 2) * count}, dtype_of<Id>());
  Id* ids = elements<Id>(ends);
  for (int64_t edge = 0; edge < count; ++edge) {
    ids[edge] = static_cast<Id>(edges.at(edge_per_column ? edge : 2 * edge, nodes));
    ids[count + edge] = static_cast<Id>(edges.at(edge_per_column ? count + edge : 2 * edge + 1, nodes));
  }
  if (undirected) std::copy_n(ids, count, ids + 2 * count);
  const Array src = slice(ends, 0, ends.size() - count);
  const Array dst = slice(ends, count, ends.size());
  return undirected ? without_repeats<Id>(unnumbered_graph(src, dst, nodes)) : Graph::from_edges(src, dst, nodes);
}

template <class Id>
Array read_split(const fs::path& path, int64_t nodes) {
  const Array stored = load_npy(path);
  const Shape& shape = stored.shape();
  if (shape.empty() || shape[0] != stored.size()) {
    fail<ValueError>("{} has the shape {}, but a split is a list of node ids or a mask", path.string(),
                     shape_text(shape));
  }
  std::vector<Id> ids;
  if (stored.dtype() == kBool) {
    if (shape[0] != nodes)
      fail<ValueError>("the mask {} has {} entries, but there are {} nodes", path.string(), shape[0], nodes);
    const auto* mask = elements<uint8_t>(stored);
    for (int64_t node = 0; node < nodes; ++node) {
      if (mask[node] != 0) ids.push_back(static_cast<Id>(node));
    }
  } else {
    const IdFile file(path, stored);
    for (int64_t i = 0; i < file.count(); ++i) ids.push_back(static_cast<Id>(file.at(i, nodes)));
  }
  return ids;
}

}  // namespace

std::vector<std::string> import_dataset(const fs::path& folder, const ImportOptions& options) {
  std::vector<fs::path> inputs{options.edges, options.features, options.labels};
  for (const auto& [name, path] : options.splits) inputs.push_back(path);
  std::erase(inputs, fs::path());

  std::vector<std::string> notes;
  const IdFile edges(options.edges, load_npy(options.edges));
  if (edges.shape().size() != 2 || (edges.shape()[0] != 2 && edges.shape()[1] != 2)) {
    fail<ValueError>("{} has the shape {}, but edges must have (2, E) or (E, 2)", options.edges.string(),
                     shape_text(edges.shape()));
  }
  if (edges.shape() == Shape{2, 2}) notes.emplace_back("The edges are 2 x 2: the first row was taken as the sources.");
  const int64_t nodes = count_nodes(options, edges);

  DatasetWriter writer(folder, options.replace, inputs);
  with_id_type(nodes <= INT32_MAX ? kInt32 : kInt64, [&]<class Id>(Id) {
    for (const auto& [name, path] : options.splits) {
      if (!path.empty()) writer.add_array(name, read_split<Id>(path, nodes));
    }
    writer.add_graph(build_graph<Id>(edges, nodes, options.undirected));
  });
  if (!options.labels.empty()) convert_npy(options.labels, writer.add_file("labels"));
  if (!options.features.empty() && read_npy_header(File::open(options.features)).is_native()) {
    writer.add_reference("features", options.features);
    notes.push_back(fmt::format("The features were not copied: keep {} where it is.", options.features.string()));
  } else if (!options.features.empty()) {
    convert_npy(options.features, writer.add_file("features"));
    notes.emplace_back("The features were copied into the dataset, in little-endian C order.");
  }
  writer.commit();
  return notes;
}

}  // namespace featcache
