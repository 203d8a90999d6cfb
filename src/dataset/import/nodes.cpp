#include "dataset/import/nodes.h"

#include "dataset/import/parquet.h"
#include "formats/text/cells.h"

namespace featcache {
namespace {

/// Semicolons are what spreadsheets write where the point separates thousands.
void refuse_thousands_point(const TextTable::Rows& row, size_t column) {
  const std::string_view cell = row[column];
  if (row.separator() == ';' && cell.ends_with(".000") && cell.size() <= 7 && number_in(cell, '.'))
    row.reject(column, "may have a thousands separator; save ids without one");
}

}  // namespace

std::string name_in(const TextTable::Rows& row, size_t column) {
  const std::string_view cell = row[column];
  if (cell.empty() || cell == kDatabaseNull) row.reject(column, "names nothing");
  if (cell.starts_with(kUnreadableCell)) row.reject(column, "is no name; save that column as numbers or text");
  refuse_thousands_point(row, column);
  if (cell.find_first_of("\r\n") != std::string_view::npos) row.reject(column, "is a name with a line end in it");
  if (has_lost_digits(cell, row.decimal_mark()))
    row.reject(column, "has lost digits, as in a spreadsheet; export that column as text");
  if (cell.find(row.decimal_mark()) != std::string_view::npos) {
    if (const std::optional<int64_t> number = whole_number_in(cell, row.decimal_mark())) return std::to_string(*number);
  }
  std::string name;
  for (size_t at = 0; at < cell.size(); at += cell.substr(at).starts_with("\"\"") ? 2 : 1) name += cell[at];
  return name;
}

Nodes::Nodes(const Workspace& work, std::string plural)
    : plural_(std::move(plural)),
      first_id_(work.options.one_based ? 1 : 0),
      order_is_stated_(work.options.in_node_order || work.options.relabel || !work.options.from.empty()) {
  if (work.options.relabel) names_.emplace(work.room_for_names);
}

void Nodes::fix(int64_t count, const std::string& origin) {
  if (is_fixed() && count != count_)
    fail<ValueError>("{} has {} rows, but by {} there are {} {}", origin, count, origin_, count_, plural_);
  if (!is_fixed()) origin_ = origin;
  count_ = count;
}

void Nodes::allow_any_order(const std::string& features) const {
  if (order_is_stated_ || by_position_.empty()) return;
  fail<ValueError>(
      "the ids in {0} are out of order, and {1} has none. If its rows follow those of {0}, give it ids too; "
      "if they are in the order of the nodes, give --in-node-order",
      features, by_position_);
}

void Nodes::declare(const TextTable::Rows& row, size_t column) {
  if (!names_) return;
  const int64_t before = names_->size();
  if (names_->add(name_in(row, column)) != before) row.reject(column, "has an earlier row too");
}

int64_t Nodes::of_cell(const TextTable::Rows& row, size_t column) {
  if (names_) {
    const std::string name = name_in(row, column);
    const int64_t node = is_fixed() ? names_->find(name) : names_->add(name);
    if (node == NameTable::kAbsent)
      row.reject(column, fmt::format("is not one of the nodes in {}; add it there, or take it out here", origin_));
    return node;
  }
  refuse_thousands_point(row, column);
  const std::optional<int64_t> id = whole_number_in(row[column], row.decimal_mark());
  if (!id) {
    row.reject(column, has_lost_digits(row[column], row.decimal_mark())
                           ? "has lost digits, as in a spreadsheet; export that column as text"
                           : "is not a node id, which is a whole number; if nodes have names, give --relabel");
  }
  return of_id(*id, [&] { return row.place(column); });
}

void Nodes::reject(int64_t id, const std::string& place) const {
  if (id < first_id_)
    fail<IndexError>("{}: the id {} is below {}; for any other ids, give --relabel", place, id, first_id_);
  if (!is_fixed()) fail<IndexError>("{}: the id {} is too large; give --relabel", place, id);
  fail<IndexError>("{}: the id {} is out of range, as by {} there are {} {}; if ids {}", place, id, origin_, count_,
                   plural_, id == count_ ? "start at 1, give --one-based" : "have gaps, give --relabel");
}

std::string Nodes::text_of(int64_t node) const {
  return names_ ? excerpt(names_->name(node)) : std::to_string(node + first_id_);
}

void Nodes::save_names(DatasetWriter& writer) {
  if (names_) names_->save(writer.add_file("node_names", ".txt"));
  names_.reset();
}

}  // namespace featcache
