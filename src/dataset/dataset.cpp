#include "featcache/dataset.h"

#include <numeric>

#include "base/fail.h"
#include "dataset/manifest.h"
#include "formats/npy.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "table/stored_features.h"

namespace featcache {
namespace {

Graph open_graph(const std::filesystem::path& folder, const Manifest& manifest) {
  const auto load = [&](const char* role) { return load_npy(folder / manifest.files.at(role)); };
  Graph graph = unchecked_graph(load("indptr"), load("indices"),
                                manifest.files.contains("edge_ids") ? std::optional(load("edge_ids")) : std::nullopt);
  if (graph.num_nodes() != manifest.num_nodes || graph.num_edges() != manifest.num_edges) {
    fail<ValueError>("its graph has {} nodes and {} edges, but {} says {} and {}", graph.num_nodes(), graph.num_edges(),
                     kManifestName, manifest.num_nodes, manifest.num_edges);
  }
  return graph;
}

void require_row_per_node(const Shape& shape, int64_t nodes, const std::filesystem::path& file) {
  if (shape.empty() || shape[0] != nodes) {
    fail<ValueError>("{} has the shape {}, but there are {} nodes", file.string(), shape_text(shape), nodes);
  }
}

/// The list takes gigabytes for a large graph, and most programs have seeds of their own.
Array first_nodes(int64_t count, DType dtype) {
  if (count == 0) return all_ids(0, dtype);
  return deferred_array({count}, dtype, [count, dtype](void* memory) {
    with_id_type(dtype, [&]<class Id>(Id first) {
      auto* ids = static_cast<Id*>(memory);
      std::iota(ids, ids + count, first);
    });
  });
}

Dataset open_files(const std::filesystem::path& folder, const Manifest& manifest) {
  const auto path_of = [&](const char* role) {
    return manifest.files.contains(role) ? folder / manifest.files.at(role) : std::filesystem::path();
  };
  Dataset data;
  data.graph = open_graph(folder, manifest);
  data.features_path = path_of("features");
  if (!data.features_path.empty()) {
    require_row_per_node(read_npy_header(File::open(data.features_path)).shape, manifest.num_nodes, data.features_path);
  } else if (const std::optional<TableLocation> location = manifest.features_in(folder)) {
    const TableFiles table(*location);
    require_row_per_node(with_rows(table.num_rows(), table.format().row_shape), manifest.num_nodes, table.name());
  }
  if (const std::filesystem::path path = path_of("labels"); !path.empty()) {
    require_row_per_node(data.labels.emplace(load_npy(path)).shape(), manifest.num_nodes, path);
  }
  if (const std::filesystem::path path = path_of("graph_ids"); !path.empty()) {
    require_row_per_node(data.graph_ids.emplace(load_npy(path)).shape(), manifest.num_nodes, path);
    check_id_array(*data.graph_ids, "graph id");
  }
  if (const std::filesystem::path path = path_of("graph_labels"); !path.empty())
    require_rows(data.graph_labels.emplace(load_npy(path)).shape(), path.string());
  const auto split = [&](const char* role, int64_t count_if_missing) {
    if (path_of(role).empty()) return first_nodes(count_if_missing, data.graph.indices().dtype());
    Array ids = load_npy(path_of(role));
    check_id_array(ids, fmt::format("the {} node", role));
    return ids;
  };
  data.train = split("train", manifest.num_nodes);
  data.valid = split("valid", 0);
  data.test = split("test", 0);
  return data;
}

}  // namespace

Dataset Dataset::open(const std::filesystem::path& folder, const DiskOptions& options) {
  if (!location_of({folder}, options).is_one_path())
    fail<ValueError>("a dataset says what its features' files hold; leave out the key, dtype, row shape and offset");
  const Manifest manifest = Manifest::read_untyped(folder);
  Dataset data;
  try {
    data = open_files(folder, manifest);
  } catch (const ValueError& error) {
    fail<IoError>("the dataset {} is damaged: {}", folder.string(), error.what());
  }
  if (const std::optional<TableLocation> location = manifest.features_in(folder))
    data.features = open_disk_feature(*location, options, Disk::of, nullptr);
  return data;
}

}  // namespace featcache
