#include "formats/text/table_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "formats/text/cells.h"

namespace featcache {
namespace {

using Records = std::span<const Record>;

/// Of titles and headers. More are data with a fault.
constexpr size_t kMaxRowsAbove = 8;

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

/// Whether the rows show that the character, though it is in most of them, is part of their cells.
bool is_within_cells(char separator, Records rows, const TableHints& hints) {
  const Records body = body_of(rows);
  const auto is_whole_line = [](const Record& row) { return row.cells.size() == 1; };
  if (separator == '\t') {
    return std::ranges::any_of(rows, [&](const Record& row) {
      const std::vector<Record> words = sample_of(row.text, kWhiteSpace);
      return is_whole_line(row) && !words.empty() && words[0].cells.size() > 1 && is_number(words[0].cells[0]) &&
             is_number(words[0].cells[1]);
    });
  }
  if (separator == kWhiteSpace) {
    return !is_number(body[0].cells[0]) &&
           (std::ranges::any_of(body, is_whole_line) ||
            (!hints.edges && !is_number(body[0].cells.back()) && std::ranges::any_of(rows, is_whole_line)));
  }
  // A header without it, and as many commas in every row as in that.
  const auto commas = [](const Record& row) { return std::ranges::count(row.text, ','); };
  if (separator == ';' && is_whole_line(rows[0]) && commas(rows[0]) > 0 &&
      std::ranges::all_of(
          body, [&](const Record& row) { return commas(row) == commas(rows[0]) && !is_number(row.cells[0]); }))
    return true;
  const bool decimal = separator == ',' && hints.decimal_comma && !hints.edges;
  return std::ranges::all_of(body, [&](const Record& row) {
    const bool quoted = row.text.starts_with('"');
    return is_whole_line(row) || (decimal && is_number(row.text)) ||
           (!quoted &&
            (row.cells[0].find(" {") != std::string_view::npos || std::ranges::count(row.cells[0], ',') > 1));
  });
}

char find_separator(std::string_view head, const TableHints& hints) {
  for (const char separator : {'\t', ';', ',', kWhiteSpace}) {
    const std::vector<Record> rows = sample_of(head, separator);
    const Records body = body_of(rows);
    const auto split = std::ranges::count_if(body, [](const Record& row) { return row.cells.size() > 1; });
    if (split > 0 && 2 * split >= std::ssize(body) && !is_within_cells(separator, rows, hints)) return separator;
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

/// Whether the cells from `first` on are 0, 1, 2, ..., as pandas names columns that have no name.
bool counts_columns(const Record& row, size_t first) {
  for (size_t column = first; column < row.filled; ++column) {
    if (row.cells[column] != std::to_string(column - first)) return false;
  }
  return row.filled > first;
}

bool is_pandas_header(Records rows, const TableHints& hints) {
  if (counts_columns(rows[0], 1) && (rows[0].cells[0].empty() || folded(rows[0].cells[0]) == "id")) return true;
  const auto has_point = [](std::string_view cell) { return cell.find('.') != std::string_view::npos; };
  return !hints.edges && rows.size() > 1 && rows[0].filled > 2 && counts_columns(rows[0], 0) &&
         std::ranges::all_of(rows[1].cells, has_point);
}

bool has_usual_names(const Record& row, const TableHints& hints) {
  const auto has = [&](std::span<const std::string_view> words) {
    return std::ranges::any_of(row.cells, [&](auto cell) { return std::ranges::count(words, column_word(cell)) > 0; });
  };
  return hints.edges ? has(kSourceWords) && has(kDestinationWords) : has(kIdWords) || has(kLabelWords);
}

/// Whether a word in the row's first two cells is in those of a later row too, as no column's name would be.
bool comes_again(Records rows, size_t at) {
  const auto start_of = [](const Record& row) {
    return std::span(row.cells).first(std::min<size_t>(row.cells.size(), 2));
  };
  return std::ranges::any_of(start_of(rows[at]), [&](std::string_view cell) {
    return !cell.empty() && !is_number(cell) && std::ranges::any_of(rows.subspan(at + 1), [&](const Record& row) {
      return std::ranges::count(start_of(row), cell) > 0;
    });
  });
}

/// How many rows come before the first that has numbers where the body has them. A row that is half like that is data
/// with a fault, which must not be dropped.
size_t rows_above_numbers(Records rows, size_t width, std::span<const size_t> numeric, const TableHints& hints) {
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
    if (hints.edges && hints.names && row.cells.size() > 1 && comes_again(rows, i)) return above;
    if ((i == 0 && is_pandas_header(rows, hints)) || (!has_number && has_word) ||
        (is_title && (has_word || !has_number))) {
      if (i >= kMaxRowsAbove) return 0;
      above = i + 1;
    } else if (full && has_number && !has_word) {
      return above;
    }
  }
  return above < rows.size() ? above : 0;
}

/// Whether the first row has one or two counts, as for the rows and columns of a wider table that follows.
bool starts_with_counts(Records rows, size_t width) {
  const Record& first = rows[0];
  return first.filled <= 2 && first.cells.size() < width &&
         std::ranges::all_of(first.cells, [](std::string_view cell) { return whole_number_in(cell, '.').has_value(); });
}

size_t rows_above_data(Records rows, size_t width, const TableHints& hints, bool& unsure) {
  if (hints.header == false) return 0;
  const Records body = body_of(rows);
  const bool all_filled = std::ranges::all_of(body, [](const Record& row) { return row.filled > 1; });
  const size_t titles =
      std::ranges::find_if(
          rows, [&](const Record& row) { return row.cells.size() == width && (row.filled > 1 || !all_filled); }) -
      rows.begin();
  if (titles == rows.size() || titles > kMaxRowsAbove) return 0;
  if (titles == 1 && starts_with_counts(rows, width)) {
    // word2vec's second count is that of the numbers after each name. Any other such line may be a row that is cut
    // short.
    const bool counts_values = rows[0].filled == 2 && whole_number_in(rows[0].cells[1], '.') == width - 1;
    if (is_number(rows[1].cells.back()) && (hints.header == true || (counts_values && !hints.edges))) return 1;
  }
  if (hints.header == true) return titles + 1;
  if (const std::vector<size_t> numeric = numeric_columns(body, width, hints.names); !numeric.empty()) {
    const size_t above = rows_above_numbers(rows, width, numeric, hints);
    unsure = above == 0 && counts_columns(rows[0], 0) && (width == 1 || rows[0].text.starts_with("0,"));
    return above;
  }
  // Among words, a header shows only by its names, and by their not coming again.
  for (size_t at = 0; at < std::min(rows.size(), kMaxRowsAbove); ++at) {
    if (rows[at].cells.size() == width && has_usual_names(rows[at], hints) && (hints.edges || !comes_again(rows, at)))
      return at + 1;
    if (!comes_again(rows, at)) continue;
    if (at > titles) break;
    return at;
  }
  unsure = true;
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

bool has_relation_between(Records data) {
  std::array<std::set<std::string_view>, 3> seen;
  for (const Record& row : data) {
    if (row.filled != seen.size() || is_number(row.cells[1])) return false;
    for (size_t column = 0; column < seen.size(); ++column) seen[column].insert(row.cells[column]);
  }
  const auto meet = [&](size_t a, size_t b) {
    return std::ranges::any_of(seen[a], [&](std::string_view cell) { return seen[b].contains(cell); });
  };
  return meet(0, 2) && !meet(0, 1) && !meet(2, 1);
}

void describe_rows(Records data, const std::vector<int64_t>& ids, TableLayout& layout) {
  layout.has_relation_between = has_relation_between(data);
  layout.starts_with_integers = !ids.empty();
  layout.starts_with_ids = ids.size() > 2 && std::set(ids.begin(), ids.end()).size() == ids.size();
  layout.starts_with_words =
      2 * std::ranges::count_if(data, [](const Record& row) { return !is_number(row.cells[0]); }) > std::ssize(data);
  layout.has_only_integers = layout.has_only_flags = true;
  for (const Record& row : data) {
    for (const std::string_view cell : std::span(row.cells).first(row.filled)) {
      const std::optional<int64_t> number = whole_number_in(cell, '.');
      layout.has_only_integers &= number.has_value();
      layout.has_only_flags &= number == 0 || number == 1;
    }
  }
}

}  // namespace

TableLayout find_layout(std::string_view head, const TableHints& hints) {
  TableLayout layout;
  layout.separator = hints.separator ? *hints.separator : find_separator(head, hints);
  const std::vector<Record> rows = sample_of(head, layout.separator);
  if (rows.empty()) return layout;
  const size_t width = usual_width(body_of(rows));
  const size_t above = rows_above_data(rows, width, hints, layout.header_unsure);
  const Records data = Records(rows).subspan(above);
  if (above > 0) {
    layout.first_skipped_line = rows[0].line;
    layout.has_count_line = above == 1 && starts_with_counts(rows, width);
    const Record& last = rows[above - 1];
    layout.data_offset = last.text.data() + last.text.size() - head.data();
    layout.data_line = last.line + count_line_ends(last.text);
  }
  const std::vector<int64_t> ids = leading_numbers(data);
  describe_rows(data, ids, layout);
  const bool counts_rows =
      layout.starts_with_ids && std::ranges::is_sorted(ids) && ids[0] == 1 && ids.back() == std::ssize(ids);
  for (size_t at = above; at-- > 0;) {
    std::vector<std::string> names(rows[at].cells.begin(), rows[at].cells.end());
    // R leaves out the cell above its row numbers.
    if (at + 1 == above && names.size() + 1 == width && width > 2 &&
        (counts_rows || (rows[at].text.starts_with('"') && !ids.empty())))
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
