#include "io/text/table_layout.h"

#include <algorithm>
#include <map>
#include <set>

#include "io/text/cells.h"

namespace featcache {
namespace {

using Records = std::span<const Record>;

std::vector<Record> sample_of(std::string_view head, char separator) {
  constexpr size_t kMaxRows = 400;
  std::vector<Record> rows;
  RecordReader reader(head, separator);
  size_t cells = 0;
  for (Record row; rows.size() < kMaxRows && (cells < kMaxColumns || rows.size() < 3) && reader.next(row);) {
    if (!row.is_comment) rows.push_back(row);
    cells += row.cells.size();
  }
  return rows;
}

/// Titles and headers come first, so these rows show what data looks like.
Records body_of(Records rows) { return rows.subspan(rows.size() / 2); }

bool is_number(std::string_view cell) { return number_in(cell, '.') || number_in(cell, ','); }

char find_separator(std::string_view head) {
  for (const char separator : {'\t', ';', ',', kWhiteSpace}) {
    const std::vector<Record> rows = sample_of(head, separator);
    const Records body = body_of(rows);
    const auto split = std::ranges::count_if(body, [](const Record& row) { return row.cells.size() > 1; });
    if (split == 0 || 2 * split < std::ssize(body)) continue;
    const auto starts_with_two_numbers = [](const Record& row) {
      const std::vector<Record> words = sample_of(row.text, kWhiteSpace);
      return row.cells.size() == 1 && !words.empty() && words[0].cells.size() > 1 && is_number(words[0].cells[0]) &&
             is_number(words[0].cells[1]);
    };
    if (separator == '\t' && std::ranges::any_of(rows, starts_with_two_numbers)) continue;
    // A single column of text may have spaces in some rows.
    if (separator == kWhiteSpace && split < std::ssize(body) && !is_number(body[0].cells[0])) continue;
    return separator;
  }
  return kNoSeparator;
}

size_t usual_width(Records body) {
  std::map<size_t, int64_t> counts;
  for (const Record& row : body) ++counts[row.cells.size()];
  return std::max_element(counts.rbegin(), counts.rend(), [](auto a, auto b) { return a.second < b.second; })->first;
}

std::vector<size_t> numeric_columns(Records body, size_t width, bool names) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < width; ++column) {
    int64_t numbers = 0;
    int64_t words = 0;
    for (const Record& row : body) {
      if (column < row.cells.size() && !is_missing(row.cells[column]))
        ++(is_number(row.cells[column]) ? numbers : words);
    }
    if (numbers > 0 && words <= (names ? 0 : numbers)) columns.push_back(column);
  }
  return columns;
}

/// As pandas names columns that have no name: ",0,1,2" or "id,0,1,2".
bool numbers_its_columns(const Record& row) {
  if (row.filled < 2 || is_number(row.cells[0]) || (!row.cells[0].empty() && folded(row.cells[0]) != "id"))
    return false;
  for (size_t column = 1; column < row.filled; ++column) {
    if (row.cells[column] != std::to_string(column - 1)) return false;
  }
  return true;
}

bool has_usual_names(const Record& row) {
  const auto has = [&](std::span<const std::string_view> words) {
    return std::ranges::any_of(row.cells, [&](auto cell) { return std::ranges::count(words, folded(cell)) > 0; });
  };
  return (has(kSourceWords) && has(kDestinationWords)) || has(kIdWords) || has(kLabelWords);
}

/// How many rows come before the first that has numbers where the body has them. A row that is half like that is data
/// with a fault, which must not be dropped.
size_t rows_above_numbers(Records rows, size_t width, std::span<const size_t> numeric) {
  const auto count_in = [&](const Record& row, bool (*test)(std::string_view)) {
    return std::ranges::count_if(numeric, [&](size_t at) { return at < row.cells.size() && test(row.cells[at]); });
  };
  const auto is_word = [](std::string_view cell) { return !is_number(cell) && !is_missing(cell); };
  size_t above = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Record& row = rows[i];
    const bool full = row.cells.size() >= width;
    const bool has_number = count_in(row, is_number) > 0;
    const bool has_word = count_in(row, is_word) > 0;
    const bool is_title = !is_number(row.cells[0]) && (row.cells.size() != width || (row.filled == 1 && width > 2));
    if ((i == 0 && numbers_its_columns(row)) || (!has_number && has_word) || (is_title && (has_word || !has_number))) {
      above = i + 1;
    } else if (full && has_number && !has_word) {
      return above;
    }
  }
  return above < rows.size() ? above : 0;
}

size_t rows_above_data(Records rows, size_t width, const TableHints& hints, bool& unsure) {
  if (hints.header == false) return 0;
  const Records body = body_of(rows);
  const bool all_filled = std::ranges::all_of(body, [](const Record& row) { return row.filled > 1; });
  const size_t titles =
      std::ranges::find_if(
          rows, [&](const Record& row) { return row.cells.size() == width && (row.filled > 1 || !all_filled); }) -
      rows.begin();
  if (titles == rows.size()) return 0;
  if (hints.header == true) return titles + 1;
  if (const std::vector<size_t> numeric = numeric_columns(body, width, hints.names); !numeric.empty())
    return rows_above_numbers(rows, width, numeric);
  // Among words, a header shows only by its names, and by their not coming again.
  const auto comes_again = [&](size_t at) {
    return std::ranges::any_of(rows.subspan(at + 1), [&](const Record& row) {
      return std::ranges::any_of(rows[at].cells,
                                 [&](auto cell) { return !cell.empty() && std::ranges::count(row.cells, cell) > 0; });
    });
  };
  constexpr size_t kMaxTitles = 8;
  constexpr size_t kMaxCompared = 64;
  if (std::ranges::any_of(rows, [](const Record& row) { return row.cells.size() > kMaxCompared; })) return titles;
  for (size_t at = 0; at < std::min(rows.size(), titles + kMaxTitles); ++at) {
    if (rows[at].cells.size() != width) continue;
    if (comes_again(at)) break;
    if (has_usual_names(rows[at])) return at + 1;
  }
  unsure = !comes_again(titles);
  return titles;
}

/// "1,234" may have either a decimal comma or a thousands comma, so it proves nothing.
bool has_decimal_commas(Records data) {
  bool proven = false;
  for (const Record& row : data) {
    for (const std::string_view cell : row.cells) {
      if (cell.find('.') != std::string_view::npos && number_in(cell, '.')) return false;
      const size_t comma = cell.find(',');
      if (comma == std::string_view::npos || !number_in(cell, ',')) continue;
      const size_t first = cell.find_first_not_of("+-");
      proven |= cell.size() - comma != 4 || comma - first > 3 || comma == first || cell[first] == '0';
    }
  }
  return proven;
}

std::vector<int64_t> leading_numbers(Records data) {
  std::vector<int64_t> numbers;
  for (const Record& row : data) {
    const std::optional<int64_t> number = whole_number_in(row.cells[0], '.');
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

TableLayout find_layout(std::string_view head, const TableHints& hints) {
  TableLayout layout;
  layout.separator = find_separator(head);
  const std::vector<Record> rows = sample_of(head, layout.separator);
  if (rows.empty()) return layout;
  const size_t width = usual_width(body_of(rows));
  const size_t above = rows_above_data(rows, width, hints, layout.header_unsure);
  const Records data = Records(rows).subspan(above);
  if (above > 0) {
    layout.first_skipped_line = rows[0].line;
    const Record& last = rows[above - 1];
    layout.data_offset = last.text.data() + last.text.size() - head.data();
    layout.data_line = last.line + count_line_ends(last.text);
  }
  const std::vector<int64_t> ids = leading_numbers(data);
  layout.starts_with_ids = ids.size() > 2 && std::set(ids.begin(), ids.end()).size() == ids.size();
  for (size_t at = above; at-- > 0;) {
    std::vector<std::string> names(rows[at].cells.begin(), rows[at].cells.end());
    // R leaves out the cell above its row numbers.
    if (at + 1 == above && names.size() + 1 == width && width > 2 && rows[at].text.starts_with('"') && !ids.empty())
      names.insert(names.begin(), "");
    // Rows may end with a separator where the header does not.
    if (names.size() != width && (names.size() + 1 != width || data.empty() || data[0].filled == width)) break;
    layout.width = std::max(layout.width, std::min(rows[at].filled, width));
    names.resize(width);
    layout.headers.push_back(std::move(names));
  }
  for (const Record& row : data) layout.width = std::max(layout.width, std::min(row.filled, width));
  if (hints.decimal_comma || has_decimal_commas(data)) layout.decimal_mark = ',';
  return layout;
}

}  // namespace featcache
