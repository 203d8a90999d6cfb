// The metadata.yaml of DGL GraphBolt's OnDiskDataset.
#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include "dataset/import/elements.h"
#include "dataset/import/node_values.h"
#include "dataset/import/published.h"
#include "formats/yaml_file.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

constexpr int64_t kMaxYamlBytes = int64_t{1} << 20;

std::string text_at(const YAML::Node& entry, const char* key) {
  return entry[key] && !entry[key].IsNull() ? entry[key].as<std::string>() : "";
}

std::vector<YAML::Node> list_at(const YAML::Node& entry, const char* key) {
  std::vector<YAML::Node> items;
  if (!entry || !entry[key] || entry[key].IsNull()) return items;
  if (!entry[key].IsSequence()) throw YAML::Exception(entry[key].Mark(), fmt::format("{} must be a list", key));
  for (const YAML::Node& item : entry[key]) items.push_back(item);
  return items;
}

/// The seeds of a set, and a label for each.
struct LabelledSet {
  Source seeds;
  Source labels;
};

Array as_int64(const Array& piece, const std::string& name) {
  const Array wide = Array::empty(piece.shape(), kInt64);
  const Array numbers = piece.dtype() == kBool ? relaid(piece, 0, kUInt8, {piece.size()}, {}) : piece;
  std::ranges::copy(ids_in(numbers, name, 0), elements<int64_t>(wide));
  return wide;
}

/// GraphBolt keeps labels by seed, so other nodes get none.
void write_seed_labels(const std::vector<LabelledSet>& sets, Workspace& work, Nodes& nodes) {
  std::optional<GrowingNpy> out;
  for (const LabelledSet& set : sets) {
    const Input seeds = work.open(set.seeds, "from");
    const Input labels = work.open(set.labels, "from");
    if (seeds.array() == nullptr || labels.array() == nullptr || seeds.array()->shape().size() != 1 ||
        labels.array()->shape().empty() || labels.array()->shape()[0] != seeds.array()->shape()[0])
      fail<ValueError>("{} must be an array with a row for each id in {}", labels.name(), seeds.name());
    const StoredArray& values = *labels.array();
    // These types have no value that could stand for no label.
    const bool widens = values.dtype().kind == DType::Kind::kUInt || values.dtype() == kBool;
    const DType dtype = widens ? kInt64 : values.dtype();
    if (!out) {
      work.writer.require_space(byte_size(with_rows(nodes.count(), row_shape_of(values.shape())), dtype));
      out.emplace(work.writer.add_file("labels"), dtype, row_shape_of(values.shape()));
      const std::vector<std::byte> none = no_label(dtype);
      const int64_t step = std::min(values.piece_length(), nodes.count());
      std::vector<std::byte> rows(step * out->row_bytes());
      for (size_t at = 0; at < rows.size(); ++at) rows[at] = none[at % none.size()];
      while (out->rows() < nodes.count()) out->append(rows.data(), std::min(step, nodes.count() - out->rows()));
    }
    if (dtype != out->dtype() || byte_size(row_shape_of(values.shape()), dtype) != out->row_bytes())
      fail<ValueError>("{} has labels of another type or shape than {}", values.name(), sets[0].labels.path.string());
    work.for_each_piece(values, "writing labels", [&](const Array& stored, int64_t first) {
      const Array piece = widens ? as_int64(stored, values.name()) : stored;
      const std::vector<int64_t> ids =
          ids_in(seeds.array()->read(first, first + piece.shape()[0]), seeds.name(), first);
      for (int64_t i = 0; i < std::ssize(ids); ++i)
        out->write(nodes.of_id(ids[i], [&] { return fmt::format("{}, index {}", seeds.name(), first + i); }),
                   rows_of(piece)[i], 1);
    });
  }
  if (out) out->finish();
  work.note("The labels are those of the task's sets; any other node has -1 or NaN.");
}

class Metadata {
 public:
  Metadata(Workspace& work, ImportOptions& options, const YAML::Node& root)
      : work_(work), options_(options), root_(root) {}

  Published read() {
    read_graph();
    is_typed_ ? read_typed_features() : read_features();
    read_task();
    Published published{.count_origin = (options_.from / "metadata.yaml").string()};
    for (const auto& [type, sets] : labelled_)
      (is_typed_ ? options_.of_type({type}).write_labels : published.write_labels) =
          std::bind_front(write_seed_labels, sets);
    if (!unused_.empty()) work_.note("Left out of {}: {}.", published.count_origin, fmt::join(unused_, ", "));
    return published;
  }

 private:
  [[nodiscard]] Source source_of(const YAML::Node& entry) const {
    if (text_at(entry, "path").empty()) throw YAML::Exception(entry.Mark(), "there is no path");
    return {options_.from / text_at(entry, "path"), "", false};
  }

  static int64_t count_in(const YAML::Node& entry) {
    const int64_t count = entry["num"] ? entry["num"].as<int64_t>() : -1;
    if (count < 0) throw YAML::Exception(entry.Mark(), "num must be the number of nodes");
    return count;
  }

  TypeOptions& type_of(const YAML::Node& entry, bool of_edges) {
    const std::string name = text_at(entry, "type");
    const std::optional<std::vector<std::string>> relation = relation_in(name, ":");
    if (name.empty() || relation.has_value() != of_edges)
      throw YAML::Exception(entry.Mark(),
                            of_edges ? "type must be SOURCE:RELATION:DESTINATION" : "type must name nodes");
    return options_.of_type(relation.value_or(std::vector{name}));
  }

  void read_typed_features() {
    for (const YAML::Node& owner : {root_, root_["graph"]}) {
      for (const YAML::Node& entry : list_at(owner, "feature_data")) {
        const std::string name = text_at(entry, "name");
        const std::string domain = text_at(entry, "domain");
        if (domain != "node" && domain != "edge") {
          unused_.push_back(fmt::format("the {} feature {}", domain, name));
          continue;
        }
        TypeOptions& type = type_of(entry, domain == "edge");
        offer(name == "label" || name == "labels" ? type.labels : type.features[name].first, source_of(entry));
      }
    }
  }

  void read_graph() {
    const std::vector<YAML::Node> nodes = list_at(root_["graph"], "nodes");
    const std::vector<YAML::Node> edges = list_at(root_["graph"], "edges");
    if (nodes.empty() || edges.empty())
      throw YAML::Exception(root_.Mark(),
                            "it needs graph.nodes and graph.edges; for a preprocessed folder, import the one above it");
    is_typed_ = nodes.size() > 1 || edges.size() > 1;
    if (is_typed_) {
      for (const YAML::Node& entry : nodes) type_of(entry, /*of_edges=*/false).count = count_in(entry);
      for (const YAML::Node& entry : edges) type_of(entry, /*of_edges=*/true).tables.push_back(source_of(entry));
      return;
    }
    options_.num_nodes = count_in(nodes[0]);
    options_.edges = source_of(edges[0]);
    for (const YAML::Node& entry : list_at(root_["graph"], "feature_data")) unused_.push_back(text_at(entry, "name"));
  }

  void read_features() {
    const std::vector<YAML::Node> entries = list_at(root_, "feature_data");
    const bool has_feat = std::ranges::any_of(entries, [](const YAML::Node& entry) {
      return text_at(entry, "domain") == "node" && text_at(entry, "name") == "feat";
    });
    for (const YAML::Node& entry : entries) {
      const std::string name = text_at(entry, "name");
      const bool is_label = name == "label" || name == "labels";
      Source& target = is_label ? options_.labels : options_.features;
      if (text_at(entry, "domain") == "node" && !target && (is_label || !has_feat || name == "feat")) {
        target = source_of(entry);
      } else {
        unused_.push_back(fmt::format("the {} feature {}", text_at(entry, "domain"), name));
      }
    }
  }

  void read_task() {
    const std::vector<YAML::Node> tasks = list_at(root_, "tasks");
    if (tasks.empty()) return;
    std::vector<std::string> names;
    names.reserve(tasks.size());
    for (const YAML::Node& task : tasks)
      names.push_back(text_at(task, "name").empty() ? std::to_string(names.size()) : text_at(task, "name"));
    const std::string& choice = options_.split_choice;
    const size_t chosen = choice.empty() ? 0 : std::ranges::find(names, choice) - names.begin();
    if (chosen == names.size() || (choice.empty() && names.size() > 1))
      fail<ValueError>("choose a task of {} with --split: {}", options_.from.string(), fmt::join(names, ", "));
    for (const auto& [role, key] :
         {std::pair{"train", "train_set"}, {"valid", "validation_set"}, {"test", "test_set"}}) {
      for (const YAML::Node& set : list_at(tasks[chosen], key)) read_set(role, key, set);
    }
  }

  void read_set(const char* role, const char* key, const YAML::Node& set) {
    LabelledSet parts;
    for (const YAML::Node& entry : list_at(set, "data")) {
      const std::string name = text_at(entry, "name");
      if (name == "seeds" || name == "seed_nodes") parts.seeds = source_of(entry);
      if (name == "labels") parts.labels = source_of(entry);
    }
    const auto is_pairs = [&] {
      const Input seeds = work_.open(parts.seeds, "from");
      return seeds.array() != nullptr && seeds.array()->shape().size() != 1;
    };
    if (!parts.seeds || is_pairs()) return unused_.push_back(fmt::format("the {}, which has no seed nodes", key));
    offer((is_typed_ ? type_of(set, /*of_edges=*/false).splits : options_.splits)[role], parts.seeds);
    if (parts.labels) labelled_[is_typed_ ? text_at(set, "type") : ""].push_back(parts);
  }

  Workspace& work_;
  ImportOptions& options_;
  const YAML::Node root_;
  bool is_typed_ = false;
  /// By the type of their nodes.
  std::map<std::string, std::vector<LabelledSet>> labelled_;
  std::vector<std::string> unused_;
};

}  // namespace

std::optional<Published> find_graphbolt(Workspace& work, ImportOptions& options) {
  const std::filesystem::path path = options.from / "metadata.yaml";
  if (!std::filesystem::exists(path)) return std::nullopt;
  const File file = File::open(path);
  if (file.size() > kMaxYamlBytes) fail<ValueError>("{} has more than {} bytes", path.string(), kMaxYamlBytes);
  try {
    return Metadata(work, options, load_small_yaml(file.read_text(file.size(), 0))).read();
  } catch (const YAML::Exception& error) {
    fail<ValueError>("{}, line {}: {}", path.string(), std::max(error.mark.line, 0) + 1, error.msg);
  }
}

}  // namespace featcache
