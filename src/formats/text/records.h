// Cuts text into records and cells.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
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
  /// The first line so far that had only separators, or 0.
  [[nodiscard]] int64_t first_bare_line() const { return first_bare_line_; }
  /// The same for the lines that are just two short runs of digits, several times as fast. It stops before any other
  /// line, and before one for which `visit(first, second, line)` is false.
  template <class Visit>
  void take_number_pairs(const Visit& visit) {
    constexpr int64_t kLongestPair = 2 * (16 + 1) + 1;
    const char separator = separator_;
    const char other = separator == kWhiteSpace ? '\t' : separator;
    const char* start = at_;
    int64_t line = line_;
    for (const char* end = end_; end - start >= kLongestPair; ++line) {
      const char* at = start;
      const int64_t first = take_digits(at);
      if (first < 0 || (*at != separator && *at != other)) break;
      const int64_t second = take_digits(++at);
      at += *at == '\r' ? 1 : 0;
      if (second < 0 || *at != '\n' || !visit(first, second, line)) break;
      start = at + 1;
    }
    at_ = start;
    line_ = line;
  }

 private:
  /// Up to 16 of them, eight at a time; -1 if there is none.
  static int64_t take_digits(const char*& at) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    constexpr int64_t kScales[] = {1, 10, 100, 1000, 10'000, 100'000, 1'000'000, 10'000'000, 100'000'000};
    int64_t value = 0;
    for (int half = 0; half < 2; ++half) {
      uint64_t word = 0;
      std::memcpy(&word, at, sizeof word);
      word ^= '0' * kOnes;
      // A byte over 9 gets its top bit set. Its carry touches only later bytes.
      const int digits = std::countr_zero(((word + 0x76 * kOnes) | word) & 0x80 * kOnes) / 8;
      if (digits == 0) return half == 0 ? -1 : value;
      word <<= 64 - 8 * digits;
      word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
      word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
      value = value * kScales[digits] + static_cast<uint32_t>(word * 10'000 + (word >> 32));
      at += digits;
      if (digits < 8) break;
    }
    return value;
  }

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
  int64_t first_bare_line_ = 0;
};

int64_t count_line_ends(std::string_view text);
/// The length of the longest start of the text that ends with a record, whatever follows the text.
size_t whole_records(std::string_view text, char separator);

}  // namespace featcache
