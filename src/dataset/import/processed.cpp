// MAG240M and IGB. Their folder "processed" has a folder of .npy files for each type of node and of edge.
#include "dataset/import/elements.h"
#include "dataset/import/published.h"
#include "formats/archived_array.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

/// The large sizes of IGB have float32 without a header in files that are called .npy.
bool is_headerless(const fs::path& file) { return !starts_as_npy(File::open(file)); }

void offer_igb_attributes(ImportOptions& options, TypeOptions& type, const fs::path& folder) {
  constexpr int64_t kIgbWidth = 1024;
  if (const fs::path file = folder / "node_feat.npy"; fs::exists(file) && !type.features.contains("x")) {
    TypeOptions::Features& features = type.features["x"] = {{file, ""}};
    if (is_headerless(file))
      std::tie(features.more.dtype, features.more.row_shape) = std::pair(kFloat32, Shape{kIgbWidth});
  }
  const std::string classes = options.split_choice.empty() ? "19" : options.split_choice;
  if (classes != "19" && classes != "2K") fail<ValueError>("choose IGB's labels with --split: 19, 2K");
  Source labels(folder / fmt::format("node_label_{}.npy", classes), "");
  if (!fs::exists(labels.path)) return;
  if (is_headerless(labels.path)) labels.raw_dtype = kFloat32;
  offer(type.labels, labels);
}

void offer_mag_attributes(Workspace& work, ImportOptions& options, TypeOptions& type, const fs::path& folder) {
  const Input count = work.open({options.from / "meta.pt", type.type[0]}, "from");
  if (count.array() == nullptr || count.array()->shape() != Shape{1})
    fail<ValueError>("{} is not a count", count.name());
  type.count = ids_in(count.array()->read(0, 1), count.name(), 0)[0];
  if (type.count < 0) fail<ValueError>("{} is not a count", count.name());
  for (const auto& [name, file] : {std::pair{"x", "node_feat.npy"}, {"year", "node_year.npy"}}) {
    if (fs::exists(folder / file)) offer(type.features[name].first, {folder / file, ""});
  }
  if (!fs::exists(folder / "node_label.npy")) return;
  offer(type.labels, {folder / "node_label.npy", ""});
  const fs::path splits = options.from / "split_dict.pt";
  const std::vector<std::string> names = fs::exists(splits) ? archived_names(splits) : std::vector<std::string>();
  for (const std::string& name : names) {
    const std::string role = name == "test-whole" ? "test" : name;
    if (std::ranges::count(kSplitNames, role) > 0) offer(type.splits[role], {splits, name});
  }
}

/// IGB has a form with only papers, which needs nothing of a typed dataset.
void drop_types(ImportOptions& options) {
  TypeOptions& nodes = options.types[1];
  options.edges = options.types[0].tables[0];
  if (nodes.features.contains("x") && !options.features) {
    options.features = nodes.features["x"].first;
    options.more_features = nodes.features["x"].more;
  }
  offer(options.labels, nodes.labels);
  options.types.clear();
}

}  // namespace

std::optional<Published> find_processed(Workspace& work, ImportOptions& options) {
  const fs::path processed = options.from / "processed";
  const bool is_mag = fs::exists(options.from / "meta.pt");
  const bool asks_for_types = !options.types.empty() || options.reverse;
  std::set<std::string> node_types;
  for (const std::string& name : names_within(processed)) {
    const std::optional<std::vector<std::string>> relation = relation_in(name, is_mag ? "___" : "__");
    if (!relation || !fs::exists(processed / name / "edge_index.npy")) continue;
    options.of_type(*relation).tables = {{processed / name / "edge_index.npy", ""}};
    node_types.insert({relation->front(), relation->back()});
  }
  if (node_types.empty()) return std::nullopt;
  for (const std::string& name : node_types) {
    TypeOptions& type = options.of_type({name});
    is_mag ? offer_mag_attributes(work, options, type, processed / name)
           : offer_igb_attributes(options, type, processed / name);
  }
  if (is_mag) return Published();
  work.note("IGB has no files of splits, so none were made. Its labels have 19 classes, or with --split 2K more.");
  if (!asks_for_types && options.types.size() == 2) drop_types(options);
  return Published();
}

}  // namespace featcache
