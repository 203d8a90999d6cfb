#include "dataset/import/node_columns.h"

#include "formats/text/cells.h"

namespace featcache {
namespace {

constexpr std::string_view kSplitColumnWords[] = {"split", "trainmask", "valmask", "validmask", "testmask"};

/// A model that is given a split's column learns from it.
void take_split_columns(Workspace& work, const TextTable& table, std::vector<size_t>& taken) {
  for (const std::string_view& word : kSplitColumnWords) {
    const std::optional<size_t> column = table.find_column({&word, 1});
    if (!column || table.layout().width == 1 || std::ranges::count(taken, *column) > 0) continue;
    work.note("{}: column {} was left out, as it looks like a split.", table.name(), table.column_text(*column));
    taken.push_back(*column);
  }
}

/// Beside an x, a y is a coordinate.
std::optional<size_t> column_named_like_labels(const TextTable& table) {
  constexpr std::string_view kX[] = {"x"};
  constexpr std::string_view kY[] = {"y"};
  if (const std::optional<size_t> named = table.find_column(kLabelWords)) return named;
  return table.find_column(kX) ? std::nullopt : table.find_column(kY);
}

void report_columns(Workspace& work, const NodeTable& input, const char* what) {
  const TextTable& table = input.table;
  if (input.columns.empty()) fail<ValueError>("{} has no {}", table.name(), what);
  if (table.layout().width == 1 || !work.options.from.empty()) return;
  const std::string first = table.column_text(input.columns.front());
  work.note("{}: the {} are {}.", table.name(), what,
            input.columns.size() == 1 ? "column " + first
                                      : fmt::format("{} columns, from {} to {}", input.columns.size(), first,
                                                    table.column_text(input.columns.back())));
}

}  // namespace

NodeTable choose_labels(Workspace& work, const Input& input, std::vector<size_t> taken, bool beside_features) {
  const TextTable& table = *input.table();
  if (!input.chosen.empty()) return {table, find_id_column(work, table, input.chosen, !beside_features), input.chosen};
  take_split_columns(work, table, taken);
  std::vector<size_t> columns;
  if (const auto named = beside_features ? column_named_like_labels(table) : table.find_column(kLabelWords)) {
    columns = {*named};
  } else if (beside_features) {
    const std::vector<size_t> free = NodeTable{table, table.find_column(kIdWords)}.other_columns(taken);
    if (!free.empty()) columns = {free.back()};
  }
  NodeTable labels{table, find_id_column(work, table, columns, !beside_features)};
  labels.columns = columns.empty() ? labels.other_columns(taken) : columns;
  report_columns(work, labels, "labels");
  return labels;
}

NodeTable choose_features(Workspace& work, const Input& input, std::vector<size_t> taken, bool beside_labels) {
  const TextTable& table = *input.table();
  NodeTable features{table, find_id_column(work, table, input.chosen, false), input.chosen};
  if (!input.chosen.empty()) return features;
  take_split_columns(work, table, taken);
  features.columns = features.other_columns(taken);
  if (const std::optional<size_t> named = table.find_column(kLabelWords);
      named && !beside_labels && std::ranges::count(features.columns, *named) > 0) {
    fail<ValueError>(
        "{}: column {} looks like labels; give this file as --labels too, or choose the features as "
        "FILE:COLUMNS",
        table.name(), table.column_text(*named));
  }
  report_columns(work, features, "features");
  return features;
}

}  // namespace featcache
