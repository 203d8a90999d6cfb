// The Open Graph Benchmark's node datasets, in CSV and in binary form.
#include <fmt/format.h>

#include <array>
#include <set>

#include "dataset/import/published.h"
#include "formats/archived_array.h"
#include "formats/text/cells.h"

namespace featcache {
namespace {

namespace fs = std::filesystem;

std::set<std::string> names_within(const fs::path& folder) {
  std::set<std::string> names;
  if (!fs::is_directory(folder)) return names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

/// Gzipped as OGB has it, or unpacked. It is empty if there is neither.
Source ogb_table(const fs::path& stem) {
  for (const char* ending : {".csv.gz", ".csv"}) {
    if (const fs::path path = stem.string() + ending; fs::exists(path)) return {path, "", false};
  }
  return {};
}

void refuse_ogb_types(const fs::path& folder) {
  const fs::path raw = folder / "raw";
  if (fs::exists(raw / "edge_index_dict.npz"))
    reject_heterogeneous(folder, fmt::format("{}", fmt::join(archived_names(raw / "edge_index_dict.npz"), ", ")));
  for (const fs::path& relations : {raw / "relations", folder / "processed"}) {
    std::set<std::string> names = names_within(relations);
    std::erase_if(names, [](const std::string& name) { return name.find("___") == std::string::npos; });
    if (!names.empty()) reject_heterogeneous(folder, fmt::format("{}", fmt::join(names, ", ")));
  }
}

/// From a list with a number for each graph.
int64_t only_count(Workspace& work, const Source& source) {
  const Input list = work.open(source, "from");
  std::optional<int64_t> count;
  const auto take = [&](const TextTable::Rows& row) {
    if (count) fail<ValueError>("{} lists several graphs, but only OGB's node datasets can be imported", list.name());
    count = whole_number_in(row[0], '.');
    if (count.value_or(-1) < 0) row.reject(0, "is not a count");
  };
  list.table() != nullptr ? list.table()->for_each_row(take, {})
                          : work.as_table(*list.array()).table()->for_each_row(take, {});
  if (!count) fail<ValueError>("{} is empty", list.name());
  return *count;
}

/// OGB's loader adds the reverses of these two, whose files do not hold them.
bool has_implied_reverses(const fs::path& folder) {
  std::string names = fs::canonical(folder).filename();
  for (const std::string& name : names_within(folder)) {
    if (!name.starts_with("RELEASE_v")) continue;
    const File file = File::open(folder / name);
    names.append(" ").append(file.read_text(std::min<int64_t>(file.size(), 200), 0));
  }
  const std::string words = folded(names);
  return std::ranges::any_of(std::array<std::string, 2>{"products", "proteins"}, [&](const std::string& name) {
    return names.substr(0, names.find(' ')) == name || words.find("ogbn" + name) != std::string::npos;
  });
}

void offer_ogb_splits(Workspace& work, ImportOptions& options) {
  const std::set<std::string> names = names_within(options.from / "split");
  if (names.empty()) return;
  const std::string& choice = options.split_choice;
  if (choice.empty() ? names.size() > 1 : !names.contains(choice))
    fail<ValueError>("choose a split of {} with --split: {}", options.from.string(), fmt::join(names, ", "));
  const fs::path folder = options.from / "split" / (choice.empty() ? *names.begin() : choice);
  for (const std::string role : kSplitNames) {
    const Source source =
        fs::exists(folder / "split_dict.pt") ? Source(folder / "split_dict.pt", role) : ogb_table(folder / role);
    if (!source) work.note("{} has no list of {} nodes.", folder.string(), role);
    offer(options.splits[role], source);
  }
}

}  // namespace

std::optional<Published> find_ogb(Workspace& work, ImportOptions& options) {
  const fs::path raw = options.from / "raw";
  refuse_ogb_types(options.from);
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
