#include "dataset/import/splits.h"

#include <set>

#include "dataset/import/elements.h"
#include "dataset/import/node_table.h"
#include "formats/text/cells.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// Empty if the word names no split.
std::string_view split_named(std::string_view cell) {
  const std::string word = folded(cell);
  if (word == "train" || word == "training") return "train";
  if (word == "val" || word == "valid" || word == "validation") return "valid";
  return word == "test" || word == "testing" ? "test" : "";
}

class SplitWriter {
 public:
  SplitWriter(Workspace& work, const std::string& role, Nodes& nodes)
      : work_(work),
        role_(role),
        nodes_(nodes),
        out_(work.writer.add_file(role), nodes.count() <= INT32_MAX ? kInt32 : kInt64) {}

  bool write(const Input& input) {
    input.array() != nullptr ? from_array(*input.array()) : from_table(*input.table(), input.chosen);
    out_.finish();
    if (out_.count() == 0) work_.note("{} gives no {} nodes.", input.name(), role_);
    if (few_nodes_.size() <= kMostCodes && out_.count() > 2 * std::ssize(few_nodes_)) {
      fail<ValueError>(
          "{} has {} entries but only {} different ones, so they are not node ids; give a mask, or the "
          "words train, valid and test",
          input.name(), out_.count(), few_nodes_.size());
    }
    return chose_;
  }

 private:
  /// A column of codes, such as 0, 1 and 2 for the three splits, would pass for ids.
  static constexpr size_t kMostCodes = 10;

  void add(int64_t node) {
    out_.add(node);
    if (few_nodes_.size() <= kMostCodes) few_nodes_.insert(node);
  }

  /// With so few nodes, zeros and ones may well be ids.
  [[nodiscard]] bool could_be_mask(int64_t rows) const { return rows == nodes_.count() && rows > 2; }

  void match_by_position(const std::string& name, int64_t rows) {
    nodes_.note_input_by_position(name);
    if (!nodes_.have_known_order())
      fail<ValueError>(
          "the mask {} has no ids, so it cannot be matched to named nodes; list their names in order, in --nodes FILE",
          name);
    if (rows != nodes_.count())
      fail<ValueError>("the mask {} has {} entries, but there are {} {}", name, rows, nodes_.count(), nodes_.plural());
  }

  [[nodiscard]] bool has_only_flags(const StoredArray& array) const {
    bool flags = array.header().character_bytes == 0;
    if (!flags || array.dtype() == kBool) return flags;
    work_.for_each_piece(array, "reading " + role_, [&](const Array& piece, int64_t) {
      flags = flags && std::ranges::all_of(numbers_in(piece, array.name()),
                                           [](double value) { return value == 0 || value == 1; });
    });
    return flags;
  }

  void from_array(const StoredArray& array) {
    const Shape& shape = array.shape();
    const bool is_list = shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
    if (!is_list && (shape.size() != 2 || std::ranges::count(shape, nodes_.count()) == 0 || !has_only_flags(array)))
      fail<ValueError>("{} has the shape {}, but a split is a list of node ids or a mask", array.name(),
                       shape_text(shape));
    if (!is_list) return from_mask(array, shape[0] == nodes_.count() ? 0 : 1);
    if (array.dtype() == kBool || (could_be_mask(shape[0]) && has_only_flags(array))) return from_mask(array, 0);
    if (nodes_.have_names() || array.header().character_bytes > 0)
      return from_table(*work_.as_table(array).table(), {});
    work_.for_each_piece(array, "writing " + role_, [&](const Array& piece, int64_t index) {
      for (const int64_t id : ids_in(piece, array.name(), index)) {
        add(nodes_.of_id(id, [&] { return fmt::format("{}, index {}", array.name(), index); }));
        ++index;
      }
    });
  }

  /// The other axis, if there is one, goes over several splits.
  void from_mask(const StoredArray& array, size_t node_axis) {
    match_by_position(array.name(), array.shape()[node_axis]);
    const int64_t masks = array.shape().size() == 1 ? 1 : array.shape()[1 - node_axis];
    const int64_t chosen = masks == 1 ? 0 : whole_number_in(work_.options.split_choice, '.').value_or(-1);
    if (!in_range(chosen, masks))
      fail<ValueError>("{} has {} masks; choose one with --split N, from 0 to {}", array.name(), masks, masks - 1);
    chose_ = masks > 1;
    const auto add_piece = [&](const Array& piece, int64_t first) {
      const std::vector<double> flags = numbers_in(piece, array.name());
      for (int64_t i = 0, count = piece.shape()[node_axis]; i < count; ++i) {
        if (flags[node_axis == 0 ? i * masks + chosen : chosen * count + i] != 0) add(first + i);
      }
    };
    work_.for_each_piece(array, "writing " + role_, add_piece, node_axis);
  }

  void from_table(const TextTable& table, const std::vector<size_t>& chosen) {
    if (table.layout().width == 0) return;
    NodeTable input{table, find_id_column(work_, table, chosen, /*guess=*/true)};
    input.columns = chosen.empty() ? input.other_columns() : chosen;
    if (input.columns.empty() && input.id_column) {
      input.columns = {*input.id_column};
      input.id_column.reset();
    }
    if (input.columns.size() != 1)
      fail<ValueError>("{} has {} columns, but a split is one; choose it as FILE:COLUMN, or give --separator",
                       table.name(), input.columns.size());
    const size_t column = input.columns[0];

    int64_t rows = 0;
    int64_t flags = 0;
    int64_t ones = 0;
    int64_t words = 0;
    int64_t blanks = 0;
    bool has_bools = false;
    table.for_each_row(
        [&](const TextTable::Rows& row) {
          const double value = number_in(row[column], row.decimal_mark()).value_or(-1);
          ++rows;
          flags += value == 0 || value == 1 ? 1 : 0;
          ones += value == 1 ? 1 : 0;
          has_bools |= (value == 0 || value == 1) && !whole_number_in(row[column], row.decimal_mark());
          words += split_named(row[column]).empty() ? 0 : 1;
          blanks += is_missing(row[column]) ? 1 : 0;
        },
        work_.step("reading " + role_));
    const bool has_own_ids = input.id_column && *input.id_column >= index_columns(table);
    // Ids would not repeat.
    const bool repeats = input.id_column && (ones > 1 || flags - ones > 1);
    const bool by_word = words > 0 && 2 * (words + blanks) > rows;
    const bool by_flag = !by_word && (has_bools || (flags == rows && (has_own_ids || repeats || could_be_mask(rows))));
    if (!by_word && !by_flag && has_own_ids && chosen.empty())
      fail<ValueError>("{} has two columns that could be ids; choose one as FILE:COLUMN", table.name());
    if ((by_word || by_flag) && !input.id_column) match_by_position(table.name(), rows);

    int64_t position = 0;
    table.for_each_row(
        [&](const TextTable::Rows& row) {
          if (!by_word && !by_flag) return add(nodes_.of_cell(row, column));
          const int64_t node = input.id_column ? nodes_.of_cell(row, *input.id_column) : position++;
          if (by_word ? has_own_word(row, column) : has_flag(row, column)) add(node);
        },
        work_.step("writing " + role_));
  }

  [[nodiscard]] bool has_own_word(const TextTable::Rows& row, size_t column) const {
    const std::string_view split = split_named(row[column]);
    if (split.empty() && !is_missing(row[column]) && folded(row[column]) != "none")
      row.reject(column, "is not train, valid, test or none");
    return split == role_;
  }

  static bool has_flag(const TextTable::Rows& row, size_t column) {
    const double value = number_in(row[column], row.decimal_mark()).value_or(-1);
    if (value != 0 && value != 1) row.reject(column, "is neither true nor false");
    return value == 1;
  }

  Workspace& work_;
  const std::string& role_;
  Nodes& nodes_;
  IdWriter out_;
  std::set<int64_t> few_nodes_;
  bool chose_ = false;
};

}  // namespace

bool write_split(Workspace& work, const Input& input, const std::string& role, Nodes& nodes) {
  return SplitWriter(work, role, nodes).write(input);
}

}  // namespace featcache
