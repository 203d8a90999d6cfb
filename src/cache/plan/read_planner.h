// Whether a host cache should scan its file, or read each batch's misses where they lie.
//
// A scan needs memory for the rows of many batches, which the cache gives up ways of its sets for. That costs hits, but
// brings the wanted rows closer together, so that more of them share a read. Which is better depends on the disk, on
// how often rows are wanted again, and on where they lie. So the planner keeps the announced ids that fall in a sample
// of the file's *stripes*, and works out what each choice would have cost for those.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "cache/cache_layout.h"
#include "featcache/array.h"

namespace featcache {

struct PlannedTable {
  /// At most 2^32.
  int64_t num_rows = 0;
  /// From the measurement of the disk.
  int64_t merge_gap_bytes = 0;
  CacheLayout cache;
  Policy policy = Policy::kLfu;

  /// The disk's time for a small read, as the bytes that it could read meanwhile. All costs are in that unit.
  [[nodiscard]] double cost_of_a_read() const;
};

/// How the batches are asked for.
struct Demand {
  /// The batches that are announced beyond those that are being read.
  int64_t ahead = 0;
  /// How many may be waiting for their rows at once, and how many do during a scan.
  int64_t in_flight = 1;
  int64_t in_flight_during_a_scan = 1;
  /// They are leased, and not copied.
  bool leases = true;
  /// Of the laps that were to share a round, those that did. They are fewer if each batch has its rows in another
  /// place.
  double share_of_laps = 1;

  /// What the batches whose laps have not ended may hold, if each has `ids` of which `cold` are scanned for.
  [[nodiscard]] double scan_budget_rows(const CacheLayout& cache, int32_t hot_ways, double ids, double cold) const;
};

struct ReadPlan {
  /// The ways of each set that keep rows during a scan. 0 means that there is no scan.
  int32_t hot_ways = 0;
  /// For each id of a batch.
  double cost = 0;

  [[nodiscard]] bool scans() const { return hot_ways > 0; }
};

/// Not thread-safe.
class ReadPlanner {
 public:
  explicit ReadPlanner(const PlannedTable& table);

  /// The ids are packed, and on the host. They are those of a batch of `batch_ids` that a shared cache above lacks.
  void note_batch(const Array& ids, int64_t batch_ids);
  /// It stays with the `current` choice unless another is clearly better. Ids that are `never_scanned` are left out.
  [[nodiscard]] ReadPlan plan(const Demand& demand, const ReadPlan& current,
                              const std::function<bool(int64_t id)>& never_scanned) const;

 private:
  struct SampledBatch {
    std::vector<uint32_t> ids;
    int64_t all_ids = 0;
    int64_t batch_ids = 0;
  };

  [[nodiscard]] bool is_sampled(uint64_t stripe) const;

  PlannedTable table_;
  int stripe_bits_;
  /// A stripe is sampled if its hash is at most this.
  uint64_t sampled_hashes_;
  int64_t sampled_rows_ = 0;
  /// The latest batches, and their totals.
  std::deque<SampledBatch> batches_;
  int64_t sampled_ids_ = 0;
  int64_t all_ids_ = 0;
  int64_t batch_ids_ = 0;
};

}  // namespace featcache
