// A short measurement of a disk, and what follows from it: its number of queues, and the merge gap.
#pragma once

#include <cstdint>

#include "io/reader.h"

namespace featcache {

struct DiskSpeed {
  /// Of small reads at random offsets.
  double reads_per_second = 0;
  /// Of large reads.
  double bytes_per_second = 0;
  /// How many readers, each on a thread of its own, it takes to reach `reads_per_second`.
  int queues = 1;
};

inline constexpr int64_t kMinMeasuredBytes = int64_t{64} << 20;

struct MeasuredFile {
  int descriptor;
  /// At least kMinMeasuredBytes.
  int64_t bytes;
  int64_t alignment;
};

/// Reads up to 80 MiB of the file, for about 0.1 s at most, and for 0.05 s more with each number of queues above one
/// that it tries. Zeros mean that reads failed, or that not even one reader could be made.
DiskSpeed measure_disk(const ReaderFactory& make_reader, const MeasuredFile& file, int most_queues);

/// Doubles the queues, up to `most_queues`, for as long as that brings a quarter more reads. Leaves out the bandwidth.
DiskSpeed find_queues(const std::function<double(int queues)>& reads_per_second, int most_queues);
/// A busy queue takes a core, and at least half of those are left to the rest of the work.
int affordable_queues();

inline constexpr int64_t kSmallReadBytes = 4096;

/// The unwanted bytes that, with a row, take the disk as long as one more read.
int64_t merge_gap_for(const DiskSpeed& speed, int64_t row_bytes);
/// For files that are too small to measure, where the choice matters little.
inline constexpr int64_t kDefaultMergeGap = int64_t{16} << 10;

}  // namespace featcache
