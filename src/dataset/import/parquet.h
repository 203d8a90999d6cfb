// Parquet is read by pyarrow, in a Python process that writes the table as CSV.
#pragma once

#include "dataset/import/workspace.h"

namespace featcache {

/// A value that has no form as text, such as a struct, becomes a cell that starts like this.
inline constexpr std::string_view kUnreadableCell = "<unreadable: ";

bool is_parquet(const File& file);
/// A scratch file of that name, as `TableHints::is_converted` describes it. The Python is the one that the variable
/// FEATCACHE_PYTHON names, as it does when the program is started by the Python package.
File parquet_as_text(const Workspace& work, const std::filesystem::path& path);

}  // namespace featcache
