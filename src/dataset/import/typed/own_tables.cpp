#include "dataset/import/typed/own_tables.h"

#include "dataset/import/node_table.h"
#include "formats/text/cells.h"

namespace featcache {

bool has_column_name(std::string_view list) {
  return list.find_first_not_of("0123456789,- ") != std::string_view::npos;
}

std::vector<std::string> own_column_lists(const TypeOptions& given) {
  std::vector<const Source*> sources{&given.times, &given.labels};
  for (const auto& [name, features] : given.features) sources.push_back(&features.first);
  for (const auto& [role, split] : given.splits) sources.push_back(&split);
  std::vector<std::string> lists;
  for (const Source* source : sources) {
    if (source->is_own_columns()) lists.push_back(source->key);
  }
  for (const TypeOptions::ForeignKey& key : given.foreign_keys) lists.push_back(key.column);
  return lists;
}

void allow_unused_columns_to_lack(Input& input, const TypeOptions& given, size_t last_id_column) {
  auto* table = std::get_if<TextTable>(&input.contents);
  if (table == nullptr || table->layout().headers.empty()) return;
  size_t last = last_id_column;
  for (const std::string& list : own_column_lists(given))
    last = std::max(last, std::ranges::max(table->columns_of(list)));
  table->allow_short_rows(last + 1);
}

void refuse_doubtful_ends(const Input& input, const Input& first, const TypeOptions& given, const ImportOptions& whole,
                          bool have_names) {
  const std::string konect = konect_kind(input);
  if (!konect.empty() && !have_names && !whole.one_based)
    fail<ValueError>("{} has KONECT's header, so its ids start at 1; give --one-based, or --relabel", input.name());
  if (konect == "sym" && !whole.reverse)
    fail<ValueError>("{} is symmetric, by its header, but lists one direction; give --reverse", input.name());

  const TextTable* table = input.table();
  if (table == nullptr || !input.chosen.empty() || table->layout().headers.empty() || table->layout().width < 2) return;
  const std::vector<std::string>& header = table->layout().headers[0];
  const size_t at = std::min(index_columns(*table), table->layout().width - 2);
  const auto is_about = [&](size_t column, const std::string& type) {
    const std::string word = folded(type);
    return folded(header[column]).starts_with(word.ends_with('s') ? word.substr(0, word.size() - 1) : word);
  };
  const bool is_crosswise = is_about(at, given.type[2]) && is_about(at + 1, given.type[0]) &&
                            !(is_about(at, given.type[0]) && is_about(at + 1, given.type[2]));
  const bool has_other_header = first.table() != nullptr && !first.table()->layout().headers.empty() &&
                                first.table()->layout().headers[0] != header;
  if (!is_crosswise && !has_other_header) return;
  fail<ValueError>("{}: its columns {} and {} are named {}; choose the ends of {} as FILE:FROM,TO", input.name(),
                   table->column_text(at), table->column_text(at + 1),
                   is_crosswise ? "the other way round" : "in another header than that of " + first.name(),
                   type_name(given.type));
}

void read_foreign_key(const Workspace& work, const TextTable& table, size_t column, bool gives_times, EdgeEnd& target,
                      EdgeSpool& spool, int64_t& node) {
  constexpr size_t kEndsAtATime = size_t{1} << 16;
  std::vector<int64_t> ends;
  const auto read_row = [&](const TextTable::Rows& row) {
    const int64_t source = node++;
    // "NA" is also Namibia.
    if (is_missing(row[column]) && !target.nodes.has_name(row[column])) {
      if (gives_times) row.reject(column, "is a missing key, so the row has no time; fill it in, or delete the row");
      return;
    }
    ends.insert(ends.end(), {source, target.nodes.of_cell(row, column)});
    if (ends.back() > target.largest.node)
      target.largest = {ends.back(), target.nodes.is_fixed() ? "" : row.place(column)};
    if (ends.size() >= kEndsAtATime) spool.add(std::exchange(ends, {}));
  };
  table.for_each_row(read_row, work.step("reading keys"));
  spool.add(ends);
}

}  // namespace featcache
