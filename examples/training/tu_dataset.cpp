#include "tu_dataset.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <sstream>

namespace training {
namespace {

namespace fc = featcache;

/// Each line that is not blank holds `per_line` integers, between commas or spaces.
std::vector<int64_t> read_integers(const std::string& path, size_t per_line) {
  std::ifstream file(path);
  if (!file) throw fc::IoError("cannot open " + path);
  std::vector<int64_t> values;
  std::string line;
  for (int64_t number = 1; std::getline(file, line); ++number) {
    if (number == 1 && line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line);
    const size_t before = values.size();
    bool valid = true;
    for (std::string word; words >> word;) {
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), values.emplace_back());
      valid = valid && error == std::errc() && end == word.data() + word.size();
    }
    if (!valid || (values.size() != before && values.size() != before + per_line))
      throw fc::ValueError(path + ", line " + std::to_string(number) + ": expected " +
                           (per_line == 1 ? "an integer" : "two integers and a comma"));
  }
  if (file.bad()) throw fc::IoError("cannot read " + path);
  return values;
}

/// Replaces each label by its rank among the distinct ones, and returns their number.
int64_t renumber(std::vector<int64_t>& labels) {
  std::map<int64_t, int64_t> ranks;
  for (const int64_t label : labels) ranks[label] = 0;
  int64_t count = 0;
  for (auto& entry : ranks) entry.second = count++;
  for (int64_t& label : labels) label = ranks[label];
  return count;
}

/// The files count from 1.
int64_t index_of(int64_t id, size_t count, const std::string& path, const char* unit) {
  if (id < 1 || id > static_cast<int64_t>(count))
    throw fc::IndexError(path + " names " + unit + " " + std::to_string(id) + ", but there are " +
                         std::to_string(count));
  return id - 1;
}

}  // namespace

TuDataset read_tu_dataset(const std::filesystem::path& folder) {
  const std::string prefix = folder / std::filesystem::canonical(folder).filename();
  const std::string edge_file = prefix + "_A.txt";
  const std::string indicator_file = prefix + "_graph_indicator.txt";
  TuDataset data;
  data.classes = read_integers(prefix + "_graph_labels.txt", 1);
  std::vector<int64_t> graph_of = read_integers(indicator_file, 1);
  std::vector<int64_t> kinds = read_integers(prefix + "_node_labels.txt", 1);
  if (kinds.empty() || kinds.size() != graph_of.size()) {
    throw fc::ValueError(indicator_file + " has " + std::to_string(graph_of.size()) + " nodes, and there are " +
                         std::to_string(kinds.size()) + " node labels");
  }
  data.num_classes = renumber(data.classes);
  data.num_node_kinds = renumber(kinds);

  const size_t count = data.classes.size();
  data.node_kinds.resize(count);
  std::vector<int64_t> local_ids;
  for (size_t node = 0; node < graph_of.size(); ++node) {
    graph_of[node] = index_of(graph_of[node], count, indicator_file, "graph");
    local_ids.push_back(std::ssize(data.node_kinds[graph_of[node]]));
    data.node_kinds[graph_of[node]].push_back(kinds[node]);
  }
  std::vector<std::vector<int64_t>> sources(count);
  std::vector<std::vector<int64_t>> destinations(count);
  const std::vector<int64_t> ends = read_integers(edge_file, 2);
  if (ends.empty()) throw fc::ValueError(edge_file + " has no edges");
  for (size_t i = 0; i < ends.size(); i += 2) {
    const int64_t from = index_of(ends[i], graph_of.size(), edge_file, "node");
    const int64_t to = index_of(ends[i + 1], graph_of.size(), edge_file, "node");
    if (graph_of[from] != graph_of[to])
      throw fc::ValueError(edge_file + ": edge " + std::to_string(i / 2 + 1) + " joins two graphs");
    sources[graph_of[to]].push_back(local_ids[from]);
    destinations[graph_of[to]].push_back(local_ids[to]);
  }
  for (size_t graph = 0; graph < count; ++graph)
    data.graphs.push_back(
        fc::Graph::from_edges(sources[graph], destinations[graph], std::ssize(data.node_kinds[graph])));
  return data;
}

}  // namespace training
