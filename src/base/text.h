// Text for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace featcache {

/// "1,234,567".
std::string count_text(int64_t count);
/// "1.5 GiB".
std::string bytes_text(double bytes);
/// With control characters escaped, so that a file's name or contents cannot break the line or drive the terminal.
std::string printable(std::string_view text);

/// Aligned columns: the first to the left, the others to the right.
std::string table_text(const std::vector<std::vector<std::string>>& rows);

}  // namespace featcache
