#include "formats/text/records.h"

#include <algorithm>

namespace featcache {
namespace {

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

}  // namespace

inline void RecordReader::skip_blanks() {
  while (at_ != end_ && is_blank(*at_) && (*at_ != '\t' || separator_ != '\t')) ++at_;
}

inline void RecordReader::skip_line() {
  while (!at_line_end()) ++at_;
}

inline bool RecordReader::at_comment() const {
  // What spreadsheets write for a failed formula is a bad value, and no comment.
  constexpr std::string_view kErrors[] = {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"};
  if (at_ == end_ || (*at_ != '#' && *at_ != '%')) return false;
  // A column of row numbers may be called "#".
  if (end_ - at_ > 1 && at_[1] == separator_ && (separator_ == ',' || separator_ == ';')) return false;
  return std::ranges::none_of(kErrors, [&](auto error) { return std::string_view(at_, end_).starts_with(error); });
}

inline std::string_view RecordReader::plain_cell() {
  const char* begin = at_;
  // networkx writes an edge's attributes as a dict, with spaces.
  if (separator_ == kWhiteSpace && at_ != end_ && *at_ == '{') skip_line();
  const char* at = at_;
  const char other = separator_ == kWhiteSpace ? '\t' : separator_;
  while (at != end_ && *at != separator_ && *at != other && *at != '\n' && *at != '\r') ++at;
  at_ = at;
  while (at != begin && is_blank(at[-1])) --at;
  return {begin, at};
}

std::string_view RecordReader::quoted_cell(Record& record) {
  const char* begin = ++at_;
  for (at_ = std::find(at_, end_, '"'); end_ - at_ > 1 && at_[1] == '"';) at_ = std::find(at_ + 2, end_, '"');
  std::string_view cell(begin, at_);
  line_ += count_line_ends(cell);
  if (at_ == end_) {
    record.fault = Record::Fault::kOpenQuote;
    return cell;
  }
  ++at_;
  if (!plain_cell().empty()) record.fault = Record::Fault::kTextAfterQuote;
  while (!cell.empty() && is_blank(cell.front())) cell.remove_prefix(1);
  while (!cell.empty() && is_blank(cell.back())) cell.remove_suffix(1);
  return cell;
}

inline void RecordReader::read_record(Record& record) {
  for (;;) {
    const std::string_view cell = at_ != end_ && *at_ == '"' ? quoted_cell(record) : plain_cell();
    if (record.cells.size() == kMaxColumns) {
      record.fault = Record::Fault::kTooManyColumns;
      return skip_line();
    }
    record.cells.push_back(cell);
    if (!cell.empty()) record.filled = record.cells.size();
    if (at_line_end()) return;
    ++at_;
    skip_blanks();
    if (separator_ != kWhiteSpace) continue;
    if (end_ - at_ > 1 && at_[0] == '#' && is_blank(at_[1])) skip_line();
    if (at_line_end()) return;
  }
}

bool RecordReader::next(Record& record) {
  while (at_ != end_) {
    const char* begin = at_;
    record.cells.clear();
    record.filled = 0;
    record.line = line_++;
    record.fault = Record::Fault::kNone;
    skip_blanks();
    record.is_comment = at_comment();
    record.is_comment ? skip_line() : read_record(record);
    record.text = {begin, at_};
    if (at_ != end_) at_ += end_ - at_ > 1 && at_[0] == '\r' && at_[1] == '\n' ? 2 : 1;
    // That is how pandas writes a missing value in a single column.
    if (record.text == "\"\"") record.filled = 1;
    if (record.filled > 0 || record.is_comment || record.fault != Record::Fault::kNone) return true;
    if (record.cells.size() > 1 && first_bare_line_ == 0) first_bare_line_ = record.line;
  }
  return false;
}

int64_t count_line_ends(std::string_view text) {
  int64_t count = 0;
  // Counting in bytes lets the compiler use whole vectors.
  constexpr size_t kRun = 240;
  for (size_t at = 0; at < text.size(); at += kRun) {
    uint8_t in_run = 0;
    for (const char letter : text.substr(at, kRun)) in_run += letter == '\n' ? 1 : 0;
    count += in_run;
  }
  for (size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r', at + 1))
    count += at + 1 < text.size() && text[at + 1] == '\n' ? 0 : 1;
  return count;
}

size_t whole_records(std::string_view text, char separator) {
  if (text.ends_with('\r')) text.remove_suffix(1);  // An LF may follow.
  text = text.substr(0, text.find_last_of("\r\n") + 1);
  if (text.find('"') == std::string_view::npos) return text.size();
  RecordReader reader(text, separator);
  for (Record record; reader.next(record);) {
    if (record.fault == Record::Fault::kOpenQuote) return record.text.data() - text.data();
  }
  return text.size();
}

}  // namespace featcache
