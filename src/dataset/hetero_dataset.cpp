#include "featcache/hetero_dataset.h"

#include "base/fail.h"
#include "dataset/manifest.h"
#include "formats/npy.h"
#include "graph/graph_access.h"
#include "graph/hetero_parts.h"
#include "runtime/arrays.h"
#include "table/stored_features.h"

namespace featcache {
namespace {

class TypedFiles {
 public:
  TypedFiles(const std::filesystem::path& folder, const Manifest& manifest) : folder_(folder), manifest_(manifest) {}

  HeteroDataset open() {
    for (const TypeManifest& part : manifest_.types) {
      if (!part.is_of_edges() && !options_.num_nodes.emplace(part.type[0], part.count).second)
        fail<ValueError>("it has the type {:?} twice", part.type[0]);
    }
    for (const TypeManifest& part : manifest_.types) {
      add_to_graph(part);
      add_features(part);
      if (const std::optional<Array> labels = load_rows(part, "labels")) data_.labels[type_name(part.type)] = *labels;
      for (const auto& [role, split] :
           {std::pair{"train", &data_.train}, {"valid", &data_.valid}, {"test", &data_.test}}) {
        if (const std::optional<Array> ids = load(part, role))
          check_id_array((*split)[type_name(part.type)] = *ids, fmt::format("the {} id", role));
      }
    }
    data_.graph = detail::HeteroParts::make(std::move(relations_), options_, /*is_sorted=*/true, {});
    return std::move(data_);
  }

 private:
  [[nodiscard]] std::optional<Array> load(const TypeManifest& part, const std::string& role) const {
    return part.files.contains(role) ? std::optional(load_npy(folder_ / part.files.at(role))) : std::nullopt;
  }

  static void require_row_for_each(const TypeManifest& part, const Shape& shape, const std::filesystem::path& file) {
    if (!shape.empty() && shape[0] == part.count) return;
    fail<ValueError>("{} has the shape {}, but the type {:?} has a count of {}", file.string(), shape_text(shape),
                     type_name(part.type), part.count);
  }

  [[nodiscard]] std::optional<Array> load_rows(const TypeManifest& part, const std::string& role) const {
    std::optional<Array> rows = load(part, role);
    if (rows) require_row_for_each(part, rows->shape(), part.files.at(role));
    return rows;
  }

  void add_to_graph(const TypeManifest& part) {
    const std::optional<Array> times = load_rows(part, "times");
    if (!part.is_of_edges()) {
      if (times) options_.node_times[part.type[0]] = *times;
      return;
    }
    const EdgeType type{part.type[0], part.type[1], part.type[2]};
    if (!options_.num_nodes.contains(type.source) || !options_.num_nodes.contains(type.destination))
      fail<ValueError>("it lacks a type of node for the edges {}", type.name());
    const Graph graph =
        unchecked_graph(load_npy(folder_ / part.files.at("indptr")), load_npy(folder_ / part.files.at("indices")),
                        load(part, "edge_ids"), options_.num_nodes.at(type.source));
    require_row_for_each(part, {graph.num_edges()}, part.files.at("indices"));
    relations_.push_back({type, graph});
    if (times) options_.edge_times[type] = *times;
  }

  void add_features(const TypeManifest& part) {
    for (const auto& [name, location] : part.features) {
      std::shared_ptr<Feature>& feature = opened_[{location.files, location.key, location.offset}];
      if (!feature) feature = open_disk_feature(located_in(folder_, location), {}, Disk::of, nullptr);
      require_row_for_each(part, with_rows(feature->num_rows(), feature->row_shape()), location.files[0]);
      data_.features.push_back(
          {{part.is_of_edges() ? Domain::kEdge : Domain::kNode, type_name(part.type), name}, feature});
    }
  }

  const std::filesystem::path& folder_;
  const Manifest& manifest_;
  std::vector<Relation> relations_;
  HeteroGraphOptions options_;
  /// By their files, key and offset.
  std::map<std::tuple<std::vector<std::filesystem::path>, std::string, int64_t>, std::shared_ptr<Feature>> opened_;
  HeteroDataset data_;
};

}  // namespace

HeteroDataset HeteroDataset::open(const std::filesystem::path& folder) {
  const Manifest manifest = Manifest::read(folder);
  if (manifest.types.empty()) fail<ValueError>("the dataset {} has no types; open it as a Dataset", folder.string());
  try {
    return TypedFiles(folder, manifest).open();
  } catch (const ValueError& error) {
    fail<IoError>("the dataset {} is damaged: {}", folder.string(), error.what());
  }
}

}  // namespace featcache
