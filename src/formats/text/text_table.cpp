#include "formats/text/text_table.h"

#include <algorithm>
#include <array>

#include "base/completion.h"
#include "base/threads.h"
#include "formats/text/cells.h"
#include "formats/text/text_stream.h"

namespace featcache {
namespace {

constexpr size_t kPartBytes = size_t{512} << 10;

const char* separator_text(char separator) {
  switch (separator) {
    case '\t': return " between tabs";
    case ';': return " between semicolons";
    case ',': return " between commas";
    default: return "";
  }
}

/// That of the text's first lines, with their ends, or of all if it has no more.
size_t length_of_lines(std::string_view text, int64_t lines) {
  size_t length = 0;
  for (; lines > 0 && length < text.size(); --lines) {
    length = std::min(text.find_first_of("\r\n", length), text.size() - 1);
    length += text.substr(length).starts_with("\r\n") ? 2 : 1;
  }
  return length;
}

}  // namespace

bool TextTable::Rows::next() {
  while (reader_.next(row_)) {
    if (row_.is_comment) {
      check_comment();
      continue;
    }
    if (row_.fault != Record::Fault::kNone || row_.cells.size() < table_.least_width_ ||
        row_.filled > table_.most_width_)
      reject_row();
    return true;
  }
  return false;
}

/// Where rows start with words, such a line may be one that starts with a hashtag.
void TextTable::Rows::check_comment() const {
  const std::string_view rest = row_.text.substr(row_.text.find_first_of("#%") + 1);
  if ((!table_.names_ && !table_.layout_.starts_with_words) || rest.find_first_not_of(" \t#%-=*") != 0) return;
  Record as_row;
  RecordReader(rest, table_.layout_.separator).next(as_row);
  if (as_row.filled != table_.layout_.width) return;
  fail<ValueError>("{}, line {}: {} may be a comment or a row; put a space after its mark, or its first cell in quotes",
                   table_.name(), row_.line, excerpt(row_.text));
}

void TextTable::Rows::reject_row() const {
  const size_t width = row_.cells.size() < table_.least_width_ ? row_.cells.size() : row_.filled;
  std::string problem = fmt::format("has {} column{}{}, but the table has {}", width, width == 1 ? "" : "s",
                                    separator_text(table_.layout_.separator), table_.layout_.width);
  if (row_.fault == Record::Fault::kOpenQuote) problem = "opens a quote that is never closed";
  if (row_.fault == Record::Fault::kTextAfterQuote) problem = "has text after a closing quote";
  if (row_.fault == Record::Fault::kTooManyColumns) problem = fmt::format("has more than {} columns", kMaxColumns);
  fail<ValueError>("{}, line {}: {} {}", table_.name(), row_.line, excerpt(row_.text), problem);
}

std::string TextTable::Rows::place(size_t column) const {
  return fmt::format("{}, {} {}, column {}", table_.name(), table_.unit(), row_.line, table_.column_text(column));
}

void TextTable::Rows::reject(size_t column, std::string_view problem) const {
  const std::string_view cell = row_.cells[column];
  fail<ValueError>("{}: {} {}", place(column), cell.empty() ? "an empty cell" : excerpt(cell), problem);
}

TextTable::TextTable(File file, const TableHints& hints)
    : file_(std::move(file)), names_(hints.names), is_converted_(hints.is_converted) {
  constexpr int64_t kLeastLines = 16;
  TextStream stream(file_);
  std::string head;
  bool more = true;
  const auto has_enough = [&] {
    if (count_line_ends(head) - kLeastLines < hints.skipped_lines) return false;
    RecordReader reader(std::string_view(head).substr(length_of_lines(head, hints.skipped_lines)), kNoSeparator);
    int64_t rows = 0;
    for (Record row; rows < kLeastLines && reader.next(row);) rows += row.is_comment ? 0 : 1;
    return rows == kLeastLines;
  };
  while (more && head.size() <= 2 * kMaxLineBytes && !has_enough()) more = stream.append_to(head, kPartBytes);
  if (more && stream.append_to(head, 2)) head.resize(head.find_last_of("\r\n") + 1);
  require_text(head, 1);
  if (more && head.empty()) reject_long_line(1);
  const size_t skipped = length_of_lines(head, hints.skipped_lines);
  head.erase(0, skipped);
  const size_t start = std::min(head.find_first_not_of(" \t\r\n"), head.size());
  first_line_ = head.substr(start, std::min<size_t>(head.find_first_of("\r\n", start) - start, 1024));
  layout_ = find_layout(head, hints);
  if (more && layout_.width == 0)
    fail<ValueError>("{} has no row in its first {} MiB; delete the lines above the first", name(),
                     2 * kMaxLineBytes >> 20);
  layout_.data_offset += skipped;
  layout_.data_line += hints.skipped_lines - (is_converted_ ? 1 : 0);
  if (layout_.first_skipped_line > 0) layout_.first_skipped_line += hints.skipped_lines;
  least_width_ = most_width_ = layout_.width;
}

bool TextTable::is_matrix_market() const {
  return (first_line_.starts_with('%') && folded(first_line_).starts_with("matrixmarket")) ||
         name().ends_with(".mtx") || name().ends_with(".mtx.gz");
}

void TextTable::require_text(std::string_view text, int64_t first_line) const {
  const size_t zero = text.find('\0');
  if (zero == std::string_view::npos) return;
  fail<ValueError>(
      "{}, line {}: there is a zero byte, so this is not text, gzipped text, .npy, .npz or .pt; raw rows of features "
      "need --raw-dtype and --row-shape",
      name(), first_line + count_line_ends(text.substr(0, zero)));
}

void TextTable::reject_long_line(int64_t line) const {
  fail<ValueError>("{}, line {}: it is longer than {} bytes, or opens a quote that is not closed by then", name(), line,
                   kMaxLineBytes);
}

std::optional<size_t> TextTable::column_named(std::string_view name) const {
  for (const bool exact : {true, false}) {
    const std::string wanted = exact ? std::string(name) : column_word(name);
    for (const std::vector<std::string>& header : layout_.headers) {
      for (size_t column = 0; column < layout_.width && !wanted.empty(); ++column) {
        if ((exact ? header[column] : column_word(header[column])) == wanted) return column;
      }
    }
  }
  return std::nullopt;
}

std::optional<size_t> TextTable::find_column(std::span<const std::string_view> words) const {
  for (const std::string_view word : words) {
    if (const std::optional<size_t> column = column_named(word)) return column;
  }
  return std::nullopt;
}

std::vector<size_t> TextTable::columns_of(std::string_view list) const {
  Record items;
  RecordReader(list, ',').next(items);
  std::vector<size_t> columns;
  const auto width = static_cast<int64_t>(layout_.width);
  for (const std::string_view item : items.cells) {
    const size_t dash = item.find('-');
    const bool by_number = item.find_first_not_of("0123456789-") == std::string_view::npos;
    const std::optional<size_t> named = by_number ? std::nullopt : column_named(item);
    const int64_t first = named ? *named + 1 : whole_number_in(item.substr(0, dash), '.').value_or(0);
    int64_t last = named || dash == std::string_view::npos ? first
                   : dash + 1 == item.size()               ? width
                                                           : whole_number_in(item.substr(dash + 1), '.').value_or(0);
    while (named && is_converted_ && last < width && layout_.headers[0][last] == layout_.headers[0][*named]) ++last;
    if (first < 1 || first > last || last > width) {
      fail<ValueError>("{} has no column {}; its columns are {} to {}", name(), excerpt(item), column_text(0),
                       column_text(std::max<int64_t>(width, 1) - 1));
    }
    for (int64_t column = first; column <= last; ++column) columns.push_back(column - 1);
  }
  if (columns.empty()) fail<ValueError>("{} names no column of {}", excerpt(list), name());
  return columns;
}

std::string TextTable::column_text(size_t column) const {
  const bool named =
      !layout_.headers.empty() && column < layout_.headers[0].size() && !layout_.headers[0][column].empty();
  return named ? fmt::format("{} ({})", column + 1, excerpt(layout_.headers[0][column])) : std::to_string(column + 1);
}

void TextTable::allow_ragged_rows(size_t least_width) {
  least_width_ = least_width;
  most_width_ = kMaxColumns;
}

void TextTable::read_as_words() {
  names_ = false;
  layout_ = {.separator = kWhiteSpace};
  allow_ragged_rows(1);
}

void TextTable::scan(const std::function<void(Rows&, size_t)>& parse, const std::function<void(size_t)>& take,
                     const ByteProgress& progress, bool in_parallel) const {
  TextStream stream(file_);
  std::string rest;
  bool more = true;
  while (more && rest.size() <= layout_.data_offset) more = stream.append_to(rest, kPartBytes);
  rest.erase(0, layout_.data_offset);

  std::array<std::string, kParts> texts;
  std::array<int64_t, kParts> first_lines = {};
  int64_t line = layout_.data_line;
  const auto read_part = [&](size_t part) {
    std::string& text = texts[part] = rest;
    size_t whole = 0;
    while (whole == 0 && (more = stream.append_to(text, kPartBytes))) {
      whole = whole_records(text, layout_.separator);
      if (whole == 0 && text.size() > kMaxLineBytes) reject_long_line(line);
    }
    rest = more ? text.substr(whole) : "";
    text.resize(text.size() - rest.size());
    require_text(text, line);
    first_lines[part] = std::exchange(line, line + count_line_ends(text));
  };
  do {
    size_t parts = 0;
    // A fault in an earlier part is reported first.
    const std::exception_ptr read_error = error_of([&] {
      for (; parts < kParts && (more || parts == 0); ++parts) read_part(parts);
    });
    const auto parse_parts = [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        Rows rows(*this, texts[part], first_lines[part]);
        parse(rows, part);
      }
    };
    parallel_for(static_cast<int64_t>(parts), in_parallel ? 1 : kParts, parse_parts, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) take(part);
    });
    if (read_error) std::rethrow_exception(read_error);
    if (progress) progress(stream.position(), file_.size());
  } while (more);
}

void TextTable::for_each_row(const std::function<void(const Rows&)>& visit, const ByteProgress& progress) const {
  const auto visit_all = [&](Rows& rows, size_t) {
    while (rows.next()) visit(rows);
  };
  scan(visit_all, [](size_t) {}, progress, false);
}

}  // namespace featcache
