// Encoding and decoding quantised rows.
#pragma once

#include "featcache/array.h"
#include "featcache/codec.h"
#include "runtime/row_map.h"

namespace featcache {

/// Row i of `from`, which is aligned as a lease's rows are, becomes `width` float32 at row i of `to`.
struct RowDecoding {
  RowMap from;
  RowMap to;
  int64_t count = 0;
  int64_t width = 0;
  Codec codec = Codec::kNone;
};

/// On the CPU's threads.
void decode_rows(const RowDecoding& decoding);
/// Queues it on the current device. The targets must be evenly spaced.
void decode_rows_cuda(const RowDecoding& decoding, Stream stream);

/// How the decoded elements of some rows differ from the originals.
struct CodingError {
  double largest = 0;
  /// The sums of the squares of the differences, and of the originals.
  double squared = 0;
  double squared_originals = 0;

  void add(const CodingError& other);
};

/// Encodes host rows of any float type into `out`, on the CPU's threads. A value that the codec cannot hold is a
/// ValueError, which calls row i "row `first_number` + numbers[i]".
CodingError encode_rows(const ArrayView& rows, Codec codec, const RowMap& out, int64_t first_number,
                        const IdSpan& numbers = {});

}  // namespace featcache
