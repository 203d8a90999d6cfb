#include "cli/info.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "common/json.h"
#include "dataset/import/elements.h"
#include "dataset/manifest.h"
#include "featcache/dataset.h"
#include "featcache/hetero_dataset.h"
#include "formats/stored_array.h"
#include "graph/graph_access.h"
#include "io/mapped_file.h"
#include "runtime/arrays.h"

namespace featcache::tools {
namespace {

/// A plain dataset, or one type of a typed one as if it were that.
class DatasetFiles {
 public:
  DatasetFiles(std::filesystem::path folder, Manifest own) : manifest(std::move(own)), folder_(std::move(folder)) {}

  [[nodiscard]] bool has(const std::string& role) const { return manifest.files.contains(role); }
  [[nodiscard]] std::filesystem::path path(const std::string& role) const { return folder_ / manifest.files.at(role); }
  [[nodiscard]] StoredArray array(const std::string& role) const {
    StoredArray stored = StoredArray::from_npy(File::open(path(role)));
    if (stored.shape().empty()) reject(fmt::format("{} has no rows", stored.name()));
    return stored;
  }
  [[nodiscard]] std::optional<TableLocation> features() const { return manifest.features_in(folder_); }
  [[noreturn]] void reject(std::string_view fault) const {
    fail<IoError>("the dataset {} is damaged: {}", folder_.string(), fault);
  }

  Manifest manifest;

 private:
  std::filesystem::path folder_;
};

Json in_degrees(const DatasetFiles& files) {
  const StoredArray indptr = files.array("indptr");
  const int64_t nodes = files.manifest.num_nodes;
  if (indptr.shape().size() != 1 || indptr.shape()[0] - 1 != nodes)
    files.reject(fmt::format("its indptr has the shape {}, but there are {} nodes", shape_text(indptr.shape()), nodes));
  // The median is among these unless the graph is very dense.
  std::vector<int64_t> counts(size_t{1} << 16);
  int64_t most = 0;
  for (int64_t first = 0; first < nodes; first += indptr.piece_length()) {
    const std::vector<int64_t> offsets =
        ids_in(indptr.read(first, std::min(nodes, first + indptr.piece_length()) + 1), indptr.name(), first);
    for (size_t i = 1; i < offsets.size(); ++i) {
      if (offsets[i - 1] < 0 || offsets[i] < offsets[i - 1] || offsets[i] > files.manifest.num_edges)
        files.reject(fmt::format("indptr gives node {} the edges {} to {}", first + i - 1, offsets[i - 1], offsets[i]));
      most = std::max(most, offsets[i] - offsets[i - 1]);
      ++counts[std::min<size_t>(offsets[i] - offsets[i - 1], counts.size() - 1)];
    }
  }
  size_t median = 0;
  for (int64_t seen = counts[0]; 2 * seen < nodes;) seen += counts[++median];
  return {{"mean_in_degree",
           static_cast<double>(files.manifest.num_edges) / static_cast<double>(std::max<int64_t>(nodes, 1))},
          {"median_in_degree", median + 1 < counts.size() ? Json(median) : Json()},
          {"max_in_degree", most},
          {"nodes_without_in_edges", counts[0]}};
}

Json table_json(const DatasetFiles& files, const char* role) {
  if (!files.has(role)) return {};
  const StoredArray table = files.array(role);
  return {{"shape", table.shape()},
          {"dtype", table.dtype().name()},
          {"bytes", byte_size(table.shape(), table.dtype())},
          {"path", table.name()}};
}

Json features_json(const std::optional<TableLocation>& location) {
  if (!location) return {};
  const TableFiles table(*location);
  const RowFormat& format = table.format();
  return {{"shape", with_rows(table.num_rows(), format.row_shape)},
          {"dtype", format.dtype.name()},
          {"codec", format.is_quantized() ? Json(codec_name(format.codec)) : Json()},
          {"bytes", table.num_rows() * format.row_bytes()},
          {"path", table.parts().front().name},
          {"parts", table.parts().size()}};
}

Json info_json(const DatasetFiles& files) {
  Json json{{"num_nodes", files.manifest.num_nodes},
            {"num_edges", files.manifest.num_edges},
            {"id_dtype", files.array("indices").dtype().name()}};
  json.update(in_degrees(files));
  int64_t graph_bytes = 0;
  for (const char* role : {"indptr", "indices", "edge_ids"})
    graph_bytes += files.has(role) ? table_json(files, role)["bytes"].get<int64_t>() : 0;
  json["graph_bytes"] = graph_bytes;
  json["features"] = features_json(files.features());
  for (const char* role : {"labels", "graph_labels"}) json[role] = table_json(files, role);
  for (const std::string role : kSplitNames)
    json["num_" + role] = files.has(role)   ? files.array(role).shape()[0]
                          : role == "train" ? files.manifest.num_nodes
                                            : 0;
  for (const char* role : {"node_names", "class_names"})
    json[role] = files.has(role) ? Json(files.path(role).string()) : Json();
  return json;
}

Json type_json(const std::filesystem::path& folder, const TypeManifest& type) {
  const DatasetFiles files(folder, {.files = type.files});
  Json json{{"type", type.type}, {"count", type.count}, {"features", Json::object()}};
  for (const auto& [name, location] : type.features)
    json["features"][name] = features_json(located_in(folder, location));
  for (const char* role : {"times", "labels"}) json[role] = table_json(files, role);
  for (const std::string role : kSplitNames) json["num_" + role] = files.has(role) ? files.array(role).shape()[0] : 0;
  for (const char* role : {"node_names", "class_names"})
    json[role] = files.has(role) ? Json(files.path(role).string()) : Json();
  return json;
}

std::string table_line(const Json& table) {
  if (table.is_null()) return "none";
  const Json codec = table.value("codec", Json());
  return fmt::format("{} {}{}, {}", shape_text(table["shape"]), table["dtype"].get<std::string>(),
                     codec.is_null() ? "" : " stored as " + codec.get<std::string>(), bytes_text(table["bytes"]));
}

std::string whereabouts(const Json& features) {
  if (features.is_null()) return "";
  const auto others = features["parts"].get<int64_t>() - 1;
  return fmt::format(", in {}{}", printable(features["path"].get<std::string>()),
                     others > 0 ? fmt::format(" and {} more", others) : "");
}

void print_text(const Json& info) {
  const auto count = [&](const char* key) { return info[key].is_null() ? "65,535 or more" : count_text(info[key]); };
  fmt::print("nodes     {} ({} ids)\n", count("num_nodes"), info["id_dtype"].get<std::string>());
  fmt::print("edges     {}, {}\n", count("num_edges"), bytes_text(info["graph_bytes"]));
  fmt::print("in-edges  mean {:.1f}, median {}, at most {}; {} nodes have none\n", info["mean_in_degree"].get<double>(),
             count("median_in_degree"), count("max_in_degree"), count("nodes_without_in_edges"));
  const Json& features = info["features"];
  fmt::print("features  {}{}\n", table_line(features), whereabouts(features));
  fmt::print("labels    {}\n", table_line(info["labels"]));
  if (!info["graph_labels"].is_null()) fmt::print("graphs    labels {}\n", table_line(info["graph_labels"]));
  fmt::print("splits    {} train, {} valid, {} test\n", count("num_train"), count("num_valid"), count("num_test"));
}

void print_type(const Json& type) {
  const auto names = type["type"].get<std::vector<std::string>>();
  fmt::print("{}     {}: {}{}\n", names.size() == 1 ? "nodes" : "edges", printable(type_name(names)),
             count_text(type["count"]), type["times"].is_null() ? "" : ", with times");
  for (const auto& [name, table] : type["features"].items())
    fmt::print("  feature {}: {}{}\n", printable(name), table_line(table), whereabouts(table));
  if (!type["labels"].is_null()) fmt::print("  labels  {}\n", table_line(type["labels"]));
  if (!type["node_names"].is_null()) fmt::print("  names   {}\n", printable(type["node_names"].get<std::string>()));
  if (type["num_train"] == 0 && type["num_valid"] == 0 && type["num_test"] == 0) return;
  fmt::print("  splits  {} train, {} valid, {} test\n", count_text(type["num_train"]), count_text(type["num_valid"]),
             count_text(type["num_test"]));
}

int64_t lines_in(const std::filesystem::path& path) {
  File file = File::open(path);
  const int64_t bytes = file.size();
  if (bytes == 0) return 0;
  const std::shared_ptr<const std::byte> text = MappedFile::map(std::move(file), bytes);
  return std::count(text.get(), text.get() + bytes, std::byte{'\n'});
}

void check_names(const DatasetFiles& files, int64_t nodes) {
  if (const int64_t names = files.has("node_names") ? lines_in(files.path("node_names")) : nodes; names != nodes)
    fail<ValueError>("{} has {} names, but there are {} nodes", files.path("node_names").string(), names, nodes);
  if (!files.has("class_names") || !files.has("labels")) return;
  const IdRange classes{lines_in(files.path("class_names")), "label", "classes"};
  const Array labels = load_npy(files.path("labels"));
  for (const int64_t label : labels.values<int64_t>()) {
    if (label != -1) classes.check(label);
  }
}

void check_entries(const DatasetFiles& files, const Dataset& data) {
  const int64_t nodes = data.graph.num_nodes();
  require_checked(data.graph);
  for (const auto& [ids, what] :
       {std::pair{&data.train, "train node"}, {&data.valid, "valid node"}, {&data.test, "test node"}})
    check_range(*ids, {nodes, what, "nodes"});
  if (data.graph_ids)
    check_range(*data.graph_ids, {data.graph_labels ? data.graph_labels->shape()[0] : nodes, "graph id", "graphs"});
  check_names(files, nodes);
}

void check_entries(const std::filesystem::path& folder, const Manifest& manifest, const HeteroGraph& graph) {
  // Making a graph checks each relation that has times, and keeps its arrays only if they are in order.
  const HeteroGraph ordered(graph.relations(), {graph.num_nodes(), graph.node_times(), graph.edge_times()});
  for (const auto& [type, edges] : graph.relations()) {
    require_checked(edges);
    if (ordered.at(type).indices().data() != edges.indices().data())
      fail<ValueError>("the edges {} are not in the order of their times", type.name());
  }
  for (const TypeManifest& type : manifest.types) {
    const DatasetFiles files(folder, {.files = type.files});
    for (const char* role : kSplitNames) {
      if (files.has(role))
        check_range(load_npy(files.path(role)), {type.count, "split's id", type.is_of_edges() ? "edges" : "nodes"});
    }
    check_names(files, type.count);
  }
}

}  // namespace

void print_info(const std::filesystem::path& folder, bool as_json) {
  const Manifest manifest = Manifest::read(folder);
  if (manifest.types.empty()) {
    const Json info = info_json(DatasetFiles(folder, manifest));
    return as_json ? print_json(info) : print_text(info);
  }
  Json types = Json::array();
  for (const TypeManifest& type : manifest.types) types.push_back(type_json(folder, type));
  if (as_json) return print_json({{"types", types}});
  for (const Json& type : types) print_type(type);
}

void check_dataset(const std::filesystem::path& folder) {
  const DatasetFiles files(folder, Manifest::read(folder));
  const bool is_typed = !files.manifest.types.empty();
  const HeteroDataset typed = is_typed ? HeteroDataset::open(folder) : HeteroDataset();
  // No row is read, so the disk need not be measured.
  const Dataset data = is_typed ? Dataset() : Dataset::open(folder, {.merge_gap_bytes = 0});
  try {
    is_typed ? check_entries(folder, files.manifest, typed.graph) : check_entries(files, data);
  } catch (const Error& error) {
    files.reject(error.what());
  }
}

}  // namespace featcache::tools
