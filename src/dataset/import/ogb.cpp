// The Open Graph Benchmark's datasets of one graph, typed or not, in CSV and in binary form.
#include <fmt/format.h>

#include <array>
#include <set>

#include "dataset/import/published.h"
#include "formats/archived_array.h"
#include "formats/text/cells.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

/// Gzipped as OGB has it, or unpacked. It is empty if there is neither.
Source ogb_table(const fs::path& stem) {
  for (const char* ending : {".csv.gz", ".csv"}) {
    if (const fs::path path = stem.string() + ending; fs::exists(path)) return {path, "", false};
  }
  return {};
}

/// From a list with a number for each graph.
int64_t only_count(Workspace& work, const Source& source) {
  const Input list = work.open(source, "from");
  std::optional<int64_t> count;
  const auto take = [&](const TextTable::Rows& row) {
    if (count)
      fail<ValueError>("{} lists several graphs, but only OGB's datasets of one graph can be imported", list.name());
    count = whole_number_in(row[0], '.');
    if (count.value_or(-1) < 0) row.reject(0, "is not a count");
  };
  list.table() != nullptr ? list.table()->for_each_row(take, {})
                          : work.as_table(*list.array()).table()->for_each_row(take, {});
  if (!count) fail<ValueError>("{} is empty", list.name());
  return *count;
}

/// OGB's loader adds the reverses of these, whose files do not hold them.
bool has_implied_reverses(const fs::path& folder) {
  std::string names = fs::canonical(folder).filename();
  for (const std::string& name : names_within(folder)) {
    if (!name.starts_with("RELEASE_v")) continue;
    const File file = File::open(folder / name);
    names.append(" ").append(file.read_text(std::min<int64_t>(file.size(), 200), 0));
  }
  const std::string words = folded(names);
  const std::array<std::string, 5> datasets{"ogbnproducts", "ogbnproteins", "ogblcollab", "ogblppa", "ogblddi"};
  return std::ranges::any_of(datasets, [&](const std::string& name) {
    return names.substr(0, names.find(' ')) == name.substr(4) || words.find(name) != std::string::npos;
  });
}

/// Empty if there is none.
fs::path chosen_split(const ImportOptions& options) {
  const std::set<std::string> names = names_within(options.from / "split");
  if (names.empty()) return {};
  const std::string& choice = options.split_choice;
  if (choice.empty() ? names.size() > 1 : !names.contains(choice))
    fail<ValueError>("choose a split of {} with --split: {}", options.from.string(), fmt::join(names, ", "));
  return options.from / "split" / (choice.empty() ? *names.begin() : choice);
}

/// The nodes of a split, or of one type in it. It is empty if there are none, as in a dataset of links.
Source ogb_split(const fs::path& folder, const std::string& role, const std::string& type) {
  const fs::path dict = folder / "split_dict.pt";
  if (!fs::exists(dict)) return ogb_table(folder / type / role);
  const std::string key = type.empty() ? role : role + '/' + type;
  return std::ranges::count(archived_names(dict), key) > 0 ? Source(dict, key) : Source();
}

void offer_ogb_splits(Workspace& work, ImportOptions& options) {
  const fs::path folder = chosen_split(options);
  if (folder.empty()) return;
  for (const std::string role : kSplitNames) {
    const Source source = ogb_split(folder, role, "");
    if (!source) work.note("{} has no list of {} nodes.", folder.string(), role);
    offer(options.splits[role], source);
  }
}

/// What a file such as "node_year.csv.gz" or "edge-feat.npz" calls its attribute: "year", or "x" for the main one.
/// Empty if it holds none of nodes or edges.
std::string attribute_in(const std::string& file) {
  const std::string stem = file.substr(0, file.find('.'));
  if (stem.size() < 6 || !(stem.starts_with("node") || stem.starts_with("edge"))) return "";
  const std::string name = stem.substr(5);
  return name == "feat" || name == "feat_dict" ? "x" : name == "label" || name == "index_dict" ? "" : name;
}

void offer_attribute_tables(TypeOptions& type, const fs::path& folder) {
  for (const std::string& file : names_within(folder)) {
    if (const std::string name = attribute_in(file); !name.empty())
      offer(type.features[name].first, {folder / file, "", false});
  }
}

std::vector<std::string> ogb_type(const std::string& name) {
  return relation_in(name, "___").value_or(std::vector{name});
}

void find_typed_tables(Workspace& work, ImportOptions& options) {
  const fs::path raw = options.from / "raw";
  Source counts = ogb_table(raw / "num-node-dict");
  if (!counts) fail<IoError>("{} has no num-node-dict.csv.gz", raw.string());
  counts.header = true;
  const Input list = work.open(counts, "from");
  const TextTable* table = list.table();
  if (table == nullptr || table->layout().headers.empty()) fail<ValueError>("{} names no types", list.name());
  const auto take_counts = [&, is_first = true](const TextTable::Rows& row) mutable {
    if (!std::exchange(is_first, false)) fail<ValueError>("{} lists several graphs, but a dataset is one", list.name());
    for (size_t column = 0; column < table->layout().width; ++column) {
      const std::string& name = table->layout().headers[0][column];
      TypeOptions& type = options.of_type({name});
      type.count = whole_number_in(row[column], '.');
      if (type.count.value_or(-1) < 0) row.reject(column, "is not a count");
      offer_attribute_tables(type, raw / "node-feat" / name);
      offer(type.labels, ogb_table(raw / "node-label" / name / "node-label"));
    }
  };
  table->for_each_row(take_counts, {});
  for (const std::string& name : names_within(raw / "relations")) {
    const fs::path folder = raw / "relations" / name;
    if (!relation_in(name, "___")) continue;
    if (!ogb_table(folder / "edge")) fail<IoError>("{} has no edge.csv.gz", folder.string());
    TypeOptions& type = options.of_type(ogb_type(name));
    type.tables = {ogb_table(folder / "edge")};
    if (const Source count = ogb_table(folder / "num-edge-list")) type.count = only_count(work, count);
    offer_attribute_tables(type, folder);
  }
}

/// Each .npz has an array for each type.
void find_typed_archives(Workspace& work, ImportOptions& options) {
  const fs::path raw = options.from / "raw";
  for (const std::string& file : names_within(raw)) {
    if (!file.ends_with(".npz")) continue;
    for (const std::string& name : archived_names(raw / file)) {
      const Source source(raw / file, name);
      const auto type = [&]() -> TypeOptions& { return options.of_type(ogb_type(name)); };
      if (file == "num_nodes_dict.npz" || file == "num_edges_dict.npz") type().count = only_count(work, source);
      if (file == "edge_index_dict.npz") type().tables = {source};
      if (file == "node-label.npz") offer(type().labels, source);
      if (const std::string attribute = attribute_in(file); !attribute.empty())
        offer(type().features[attribute].first, source);
    }
  }
}

}  // namespace

std::optional<Published> find_typed_ogb(Workspace& work, ImportOptions& options) {
  const bool binary = fs::exists(options.from / "raw" / "edge_index_dict.npz");
  if (!binary && !fs::exists(options.from / "raw" / "relations")) return std::nullopt;
  binary ? find_typed_archives(work, options) : find_typed_tables(work, options);
  const fs::path folder = chosen_split(options);
  for (TypeOptions& type : options.types) {
    if (folder.empty() || type.is_of_edges()) continue;
    for (const std::string role : kSplitNames) offer(type.splits[role], ogb_split(folder, role, type.type[0]));
  }
  return Published();
}

std::optional<Published> find_ogb(Workspace& work, ImportOptions& options) {
  const fs::path raw = options.from / "raw";
  const bool binary = fs::exists(raw / "data.npz");
  if (!binary && !ogb_table(raw / "edge")) return std::nullopt;

  std::set<std::string> unused = names_within(raw);
  if (binary) {
    for (const std::string& name : archived_names(raw / "data.npz")) unused.insert(name);
    unused.erase("data.npz");
  }
  const auto part = [&](const char* table, const char* array, bool needed) {
    Source source = !binary                  ? ogb_table(raw / table)
                    : unused.contains(array) ? Source(raw / "data.npz", array)
                                             : Source();
    if (!source && needed) fail<IoError>("{} has no {}", raw.string(), binary ? array : table + std::string(".csv.gz"));
    unused.erase(binary ? array : source.path.filename().string());
    return source;
  };
  const Source node_count = part("num-node-list", "num_nodes_list", true);
  options.num_nodes = only_count(work, node_count);
  Published published{.count_origin = node_count.path.string(),
                      .num_edges = only_count(work, part("num-edge-list", "num_edges_list", true)),
                      .both_ways = !binary && has_implied_reverses(options.from),
                      .flat_labels = true};
  options.edges = part("edge", "edge_index", true);
  offer(options.features, part("node-feat", "node_feat", false));
  offer(options.labels, unused.erase("node-label.npz") > 0 ? Source(raw / "node-label.npz", "node_label")
                                                           : part("node-label", "", false));
  offer_ogb_splits(work, options);
  if (published.both_ways) work.note("Each edge is followed by its reverse, as OGB's loader has it for this dataset.");
  if (!unused.empty()) work.note("Left out of {}: {}.", raw.string(), fmt::join(unused, ", "));
  return published;
}

}  // namespace featcache
