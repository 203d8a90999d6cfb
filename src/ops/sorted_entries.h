// The entries of a batch of sparse matrices, if they come row by row, as one block-diagonal CSR matrix.
#pragma once

#include <optional>

#include "featcache/array.h"
#include "runtime/row_map.h"

namespace featcache {

/// One axis of the entries' indices, and its extent.
struct EntryAxis {
  IdSpan ids;
  int64_t extent;
};

struct CompressedRows {
  /// int64, one more than the rows of all matrices.
  Array offsets;
  Array columns;
};

/// On the host, in one pass over the indices, which take more memory than the rest of a product. All axes have one id
/// type. Returns nothing if an entry is out of order or out of range.
std::optional<CompressedRows> compress_sorted_entries(EntryAxis matrices, EntryAxis rows, EntryAxis columns,
                                                      int64_t count);

}  // namespace featcache
