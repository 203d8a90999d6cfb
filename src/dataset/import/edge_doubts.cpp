#include "dataset/import/edge_doubts.h"

#include <algorithm>

#include "formats/text/cells.h"

namespace featcache {
namespace {

/// What the column has the ids of, or nothing if its name does not say.
std::string kind_in(std::string_view column_name) {
  // These tell the part that a node plays in the edge, and not what it is.
  constexpr std::string_view kRoles[] = {"source", "src",    "target", "dst",    "dest",   "start", "end",
                                         "from",   "parent", "child",  "friend", "follow", "cit",   "send",
                                         "receiv", "recip",  "neighb", "other",  "left",   "right", "ref"};
  std::string word = folded(column_name);
  std::erase_if(word, [](char letter) { return letter >= '0' && letter <= '9'; });
  const auto has_role = [&](std::string_view role) { return word.starts_with(role); };
  if (!word.ends_with("id") || word.size() < 5 || std::ranges::any_of(kRoles, has_role)) return "";
  return word.substr(0, word.size() - 2);
}

}  // namespace

std::optional<std::array<size_t, 3>> named_triple_columns(const TextTable& table) {
  constexpr std::array<std::string_view, 3> kNames[] = {
      {"h", "r", "t"}, {"head", "relation", "tail"}, {"subject", "predicate", "object"}, {"s", "p", "o"}};
  Record first;
  RecordReader(table.first_line(), table.layout().separator).next(first);
  std::vector<std::string> words(first.cells.size());
  std::ranges::transform(first.cells, words.begin(), folded);
  for (const auto& names : kNames) {
    std::array<size_t, 3> columns = {};
    for (size_t i = 0; i < columns.size(); ++i) columns[i] = std::ranges::find(words, names[i]) - words.begin();
    if (std::ranges::max(columns) < words.size()) return columns;
  }
  return std::nullopt;
}

void refuse_triples(const TextTable& table) {
  const std::optional<std::array<size_t, 3>> named = named_triple_columns(table);
  if (!(named && (*named)[1] < 2) && !table.layout().has_relation_between) return;
  fail<ValueError>(
      "{}: column {} may have the relations of triples. If so give --triples FILE, or FILE:1,3 for the edges from head "
      "to tail alone; if it has their destinations, give FILE:1,2",
      table.name(), table.column_text(1));
}

void refuse_two_kinds(const TextTable& table, std::array<size_t, 2> ends) {
  if (table.layout().headers.empty()) return;
  const std::string source = kind_in(table.layout().headers[0][ends[0]]);
  const std::string destination = kind_in(table.layout().headers[0][ends[1]]);
  if (source.empty() || destination.empty()) return;
  constexpr size_t kCommonStart = 4;
  const bool are_alike = source.find(destination) != std::string::npos ||
                         destination.find(source) != std::string::npos ||
                         source.substr(0, kCommonStart) == destination.substr(0, kCommonStart);
  if (!are_alike) reject_two_kinds(table, ends);
}

void reject_two_kinds(const TextTable& table, std::array<size_t, 2> ends) {
  fail<ValueError>(
      "{}: columns {} and {} may each have ids of their own; {}; if an id is the same node in both, give FILE:{},{}",
      table.name(), table.column_text(ends[0]), table.column_text(ends[1]), kTwoTypesCure, ends[0] + 1, ends[1] + 1);
}

}  // namespace featcache
