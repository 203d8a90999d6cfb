// A short measurement of a disk, and the merge gap that follows from it.
#pragma once

#include <cstdint>

#include "io/reader.h"

namespace featcache {

struct DiskSpeed {
  /// Of small reads at random offsets.
  double reads_per_second = 0;
  /// Of large reads.
  double bytes_per_second = 0;
};

/// Reads up to 80 MiB of the file, for about 0.1 s at most. Nothing else may use the reader meanwhile.
/// The file must have at least kMinMeasuredBytes. Zeros mean that reads failed.
DiskSpeed measure_disk(Reader& reader, int64_t file_bytes, int64_t alignment);
inline constexpr int64_t kMinMeasuredBytes = int64_t{64} << 20;

inline constexpr int64_t kSmallReadBytes = 4096;

/// The unwanted bytes that, with a row, take the disk as long as one more read.
int64_t merge_gap_for(const DiskSpeed& speed, int64_t row_bytes);
/// For files that are too small to measure, where the choice matters little.
inline constexpr int64_t kDefaultMergeGap = int64_t{16} << 10;

}  // namespace featcache
