// Cuts text into records and cells.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace featcache {

/// Separators beside the usual characters: any run of spaces and tabs, and none at all.
inline constexpr char kWhiteSpace = ' ';
inline constexpr char kNoSeparator = '\n';

inline constexpr size_t kMaxColumns = size_t{1} << 18;

/// A line, or several if a quoted cell has line ends in it.
struct Record {
  enum class Fault { kNone, kOpenQuote, kTextAfterQuote, kTooManyColumns };

  /// Without their quotes and the spaces around them. A quote within a cell is still doubled.
  std::vector<std::string_view> cells;
  /// How many there are up to the last that is not empty.
  size_t filled = 0;
  std::string_view text;
  int64_t line = 0;
  /// It starts with # or %, and has no cells.
  bool is_comment = false;
  Fault fault = Fault::kNone;
};

/// Lines end with LF, CRLF or CR.
class RecordReader {
 public:
  RecordReader(std::string_view text, char separator, int64_t first_line = 1)
      : at_(text.data()), end_(at_ + text.size()), separator_(separator), line_(first_line) {}

  /// Passes over records with nothing in them. Returns false at the end.
  bool next(Record& record);

 private:
  void read_record(Record& record);
  std::string_view plain_cell();
  std::string_view quoted_cell(Record& record);
  void skip_blanks();
  void skip_line();
  [[nodiscard]] bool at_line_end() const { return at_ == end_ || *at_ == '\n' || *at_ == '\r'; }
  [[nodiscard]] bool at_comment() const;

  const char* at_;
  const char* end_;
  char separator_;
  int64_t line_;
};

int64_t count_line_ends(std::string_view text);
/// The length of the longest start of the text that ends with a record, whatever follows the text.
size_t whole_records(std::string_view text, char separator);

}  // namespace featcache
