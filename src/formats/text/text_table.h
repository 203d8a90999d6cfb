// A table in a text file of any size.
#pragma once

#include <functional>
#include <span>

#include "base/fail.h"
#include "formats/text/table_layout.h"
#include "io/file.h"

namespace featcache {

inline constexpr size_t kMaxLineBytes = size_t{4} << 20;

/// Hears how many of a file's bytes are done. It may throw.
using ByteProgress = std::function<void(int64_t done, int64_t total)>;

class TextTable {
 public:
  /// The rows of a part of the file. A ValueError names the file, the line and the cause.
  class Rows {
   public:
    Rows(const TextTable& table, std::string_view text, int64_t first_line)
        : table_(table), reader_(text, table.layout_.separator, first_line) {}

    /// Returns false at the end. Throws for a row that is malformed, or has another width.
    bool next();
    /// As `RecordReader`'s, for a table of two columns. It leaves no current row.
    template <class Visit>
    void take_number_pairs(const Visit& visit) {
      if (table_.layout_.width == 2) reader_.take_number_pairs(visit);
    }
    [[nodiscard]] std::string_view operator[](size_t column) const { return row_.cells[column]; }
    [[nodiscard]] size_t width() const { return row_.cells.size(); }
    [[nodiscard]] int64_t first_bare_line() const { return reader_.first_bare_line(); }
    [[nodiscard]] char separator() const { return table_.layout_.separator; }
    [[nodiscard]] int64_t line() const { return row_.line; }
    [[nodiscard]] char decimal_mark() const { return table_.layout_.decimal_mark; }

    /// "FILE, line 3, column 2".
    [[nodiscard]] std::string place(size_t column) const;
    /// "PLACE: "the cell" {problem}".
    [[noreturn]] void reject(size_t column, std::string_view problem) const;

   private:
    void check_comment() const;
    [[noreturn]] void reject_row() const;

    const TextTable& table_;
    RecordReader reader_;
    Record row_;
  };

  /// The parts of the file that are parsed at a time.
  static constexpr size_t kParts = 4;

  /// Reads the first lines.
  TextTable(File file, const TableHints& hints);

  [[nodiscard]] std::string name() const { return file_.path().string(); }
  [[nodiscard]] const TableLayout& layout() const { return layout_; }
  /// That is not blank.
  [[nodiscard]] const std::string& first_line() const { return first_line_; }
  [[nodiscard]] bool is_matrix_market() const;
  /// What its places are counted in: "line", or "row" if it was converted.
  [[nodiscard]] const char* unit() const { return is_converted_ ? "row" : "line"; }

  /// The first of these words that a header has, as `folded` gives them.
  [[nodiscard]] std::optional<size_t> find_column(std::span<const std::string_view> words) const;
  /// From a list such as "src,dst" or "2-10,12": names, numbers from 1, and ranges, whose end may be left out.
  [[nodiscard]] std::vector<size_t> columns_of(std::string_view list) const;
  /// Its number from 1, and its name if it has one.
  [[nodiscard]] std::string column_text(size_t column) const;
  /// From now on rows may have any width from this one on.
  void allow_ragged_rows(size_t least_width);
  /// From now on rows may end after so many columns, but still have no more than the table.
  void allow_short_rows(size_t least_width) { least_width_ = least_width; }
  /// From now on every line is a row of words, however many.
  void read_as_words();

  /// Calls `parse` with up to kParts parts on several threads, and `take` for each in order, one at a time; and so on.
  void scan(const std::function<void(Rows&, size_t part)>& parse, const std::function<void(size_t part)>& take,
            const ByteProgress& progress, bool in_parallel = true) const;
  /// On this thread.
  void for_each_row(const std::function<void(const Rows&)>& visit, const ByteProgress& progress) const;

 private:
  [[nodiscard]] std::optional<size_t> column_named(std::string_view name) const;
  void require_text(std::string_view text, int64_t first_line) const;
  [[noreturn]] void reject_long_line(int64_t line) const;

  File file_;
  bool names_;
  bool is_converted_;
  TableLayout layout_;
  std::string first_line_;
  size_t least_width_;
  size_t most_width_;
};

}  // namespace featcache
