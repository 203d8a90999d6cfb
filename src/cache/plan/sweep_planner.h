// How much of a host cache to spend on *sweeps*: fetches of the misses of announced batches, ahead of their reads.
//
// The more misses the disk has at once, the closer together they lie, and the more share a read. But the slots that
// wait for them hold nothing else, which costs hits.
#pragma once

#include <cstdint>

#include "base/mutex.h"

namespace featcache {

struct SweptTable {
  int64_t num_rows = 0;
  int64_t row_bytes = 0;
  /// From the measurement of the disk. With none, reads gain nothing by waiting for each other.
  int64_t merge_gap_bytes = 0;
  int64_t slots = 0;
};

/// Any thread may call any method.
class SweepPlanner {
 public:
  explicit SweepPlanner(const SweptTable& table) : table_(table) {}

  /// An announced batch was looked up, while `in_flight` batches, itself included, were waiting for rows. Of its
  /// misses, `swept` had been fetched ahead.
  void note_batch(int64_t ids, int64_t misses, int64_t swept, int64_t in_flight);
  /// The next batch comes through a cache above, which may have kept some of the rows that were swept for it.
  void note_arrival(int64_t swept);
  /// How many rows may be waiting for their batches.
  [[nodiscard]] int64_t budget_rows() const;

 private:
  [[nodiscard]] double misses_at(double share) const REQUIRES(mutex_);
  /// The disk's time for a batch if sweeps had that share of the slots, as the bytes that it could read meanwhile.
  [[nodiscard]] double cost_at(double share) const REQUIRES(mutex_);

  SweptTable table_;
  mutable Mutex mutex_;
  /// Means over the last batches. The hits are an estimate for a cache without sweeps.
  double ids_ GUARDED_BY(mutex_) = 0;
  double hits_ GUARDED_BY(mutex_) = 0;
  double in_flight_ GUARDED_BY(mutex_) = 0;
  /// Rows that are swept and then not asked for.
  double wasted_ GUARDED_BY(mutex_) = 0;
  double share_ GUARDED_BY(mutex_) = 0;
};

}  // namespace featcache
