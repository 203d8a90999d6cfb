// Reading a few rows of a mapped file without making all of it resident.
#pragma once

#include "featcache/array.h"

namespace featcache {

/// Whether the array lies in one shared, read-only mapping of a file.
bool is_mapped_file(const ArrayView& array);

/// The rows of `ids`, which are packed int64 and in range, from an array that `is_mapped_file` and has packed rows. Its
/// pages are given back to the page cache as the copy goes.
Array copy_mapped_rows(const Array& table, const Array& ids);

}  // namespace featcache
