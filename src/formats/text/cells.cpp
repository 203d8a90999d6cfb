#include "formats/text/cells.h"

#include <fast_float/fast_float.h>
#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace featcache {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_word(std::string_view cell, std::string_view word) {
  return cell.size() == word.size() && strncasecmp(cell.data(), word.data(), word.size()) == 0;
}

std::optional<int64_t> plain_integer(std::string_view cell) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  return error == std::errc() && end == cell.data() + cell.size() ? std::optional(value) : std::nullopt;
}

std::optional<double> float_in(std::string_view cell, char decimal_mark) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] =
      fast_float::from_chars_advanced(cell.data(), cell.data() + cell.size(), value,
                                      fast_float::parse_options(fast_float::chars_format::general, decimal_mark));
  if (cell.empty() || end != cell.data() + cell.size() || error == std::errc::invalid_argument) return std::nullopt;
  return std::isinf(value) && is_digit(cell.back()) ? std::nullopt : std::optional(value);
}

std::string significant_digits(std::string_view number) {
  std::string digits;
  std::ranges::copy_if(number, std::back_inserter(digits), is_digit);
  return digits.erase(digits.find_last_not_of('0') + 1).erase(0, digits.find_first_not_of('0'));
}

}  // namespace

std::optional<double> number_in(std::string_view cell, char decimal_mark) {
  if (const std::optional<double> value = float_in(cell, decimal_mark)) return value;
  if (is_word(cell, "true")) return 1;
  return is_word(cell, "false") ? std::optional(0.0) : std::nullopt;
}

bool has_lost_digits(std::string_view cell, char decimal_mark) {
  // Spreadsheets show twelve digits or more with an exponent, and save what they show.
  const size_t exponent = cell.find("E+");
  if (exponent == std::string_view::npos) return false;
  const double size = std::abs(float_in(cell, decimal_mark).value_or(0));
  return size >= 1e11 && size >= std::pow(10.0, std::ranges::count_if(cell.substr(0, exponent), is_digit));
}

std::optional<int64_t> whole_number_in(std::string_view cell, char decimal_mark) {
  if (const std::optional<int64_t> value = plain_integer(cell)) return value;
  if (const size_t last = cell.find_last_not_of('0'); last != std::string_view::npos && cell[last] == decimal_mark) {
    if (const std::optional<int64_t> value = plain_integer(cell.substr(0, last))) return value;
  }
  const double value = float_in(cell, decimal_mark).value_or(0.5);
  if (!(std::abs(value) < 0x1p53) || value != std::floor(value) || has_lost_digits(cell, decimal_mark))
    return std::nullopt;
  // A fraction may have been rounded away, unless the digits are those of the result.
  const auto whole = static_cast<int64_t>(value);
  const bool exact =
      significant_digits(cell.substr(0, cell.find_first_of("eE"))) == significant_digits(std::to_string(whole));
  return exact ? std::optional(whole) : std::nullopt;
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view kWords[] = {"",    "NA",  "N/A",  "n/a",  "#N/A",       "<NA>",
                                         "nan", "NaN", "NULL", "null", kDatabaseNull};
  return std::ranges::find(kWords, cell) != std::end(kWords);
}

std::string folded(std::string_view cell) {
  std::string result;
  for (const char letter : cell) {
    if (letter >= 'A' && letter <= 'Z') result += static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || is_digit(letter) || static_cast<uint8_t>(letter) >= 0x80) result += letter;
  }
  return result;
}

std::string column_word(std::string_view cell) {
  for (const std::string_view role : {":START_ID", ":END_ID", ":ID", ":LABEL"}) {
    if (cell.substr(0, cell.find('(')).ends_with(role)) return folded(role);
  }
  return folded(cell);
}

std::string excerpt(std::string_view cell) {
  size_t most = 60;
  while (most < cell.size() && most > 56 && (static_cast<uint8_t>(cell[most]) & 0xc0) == 0x80) --most;
  return fmt::format("\"{}{}\"", cell.substr(0, most), cell.size() > most ? "..." : "");
}

}  // namespace featcache
