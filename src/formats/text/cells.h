// What the text of a cell stands for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace featcache {

/// How MySQL and PostgreSQL export a missing value.
inline constexpr std::string_view kDatabaseNull = "\\N";

/// Also "nan", "inf", "true" and "false", in any case. A number beyond a double's range is none.
std::optional<double> number_in(std::string_view cell, char decimal_mark);
/// Also "12.0" and "1.2e1", but not what `has_lost_digits`.
std::optional<int64_t> whole_number_in(std::string_view cell, char decimal_mark);
/// Whether it is a long number that a spreadsheet has rounded, such as "1.23457E+11".
bool has_lost_digits(std::string_view cell, char decimal_mark);
/// Empty, or a usual word for no value, such as "NA".
bool is_missing(std::string_view cell);

/// In lower case, and with only its letters and digits, so that "Node ID" is "nodeid".
std::string folded(std::string_view cell);
/// A column's name, `folded`. Of Neo4j's "name:START_ID(space)" it is the part in capitals.
std::string column_word(std::string_view cell);
/// Quoted, and cut short if it is long: for messages.
std::string excerpt(std::string_view cell);

}  // namespace featcache
