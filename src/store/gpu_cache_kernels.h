// The steps of a GPU cache's reads and updates. Each queues kernels on the current device. All steps on one cache must
// be queued on one stream: that order is what lets them do without locks.
#pragma once

#include "core/row_map.h"
#include "featcache/device.h"
#include "store/cache_layout.h"

namespace featcache {

/// Positions in a batch are int32, and the table that finds repeats has up to four entries for each.
inline constexpr int64_t kMaxDeviceBatch = int64_t{1} << 29;

struct BatchSummary {
  BadId bad_id;
  /// Distinct ids that are not cached.
  int32_t misses;
};

/// One batch's device memory.
struct DeviceBatch {
  IdSpan ids;
  int32_t count;
  /// Negative if every id is valid.
  int64_t num_rows;
  int64_t row_bytes;
  /// Position i's row goes to overflow[i] if it gets no slot.
  RowMap overflow;

  /// Both start as zeros. `first_seen` is a hash table of `first_seen_mask` + 1 positions, each plus one.
  BatchSummary* summary;
  int32_t* first_seen;
  uint32_t first_seen_mask;

  /// Per position: a pinned slot, kNoSlot, or a code for the position whose miss it repeats.
  int32_t* slots;
  std::byte** addresses;

  /// Per distinct miss.
  int64_t* miss_ids;
  int32_t* miss_positions;
  std::byte** miss_targets;
  /// If set, pinned memory that gets a copy of `miss_ids`.
  int64_t* host_miss_ids;
  /// If set, pinned memory that is not zero for each miss whose row was updated since it was fetched.
  const uint8_t* outdated;
};

/// One update's device memory. Each array has an entry per id.
struct DeviceUpdate {
  /// Distinct.
  const int64_t* ids;
  int32_t count;
  /// The slot that the new row goes to, pinned, and its address; or kNoSlot and null.
  int32_t* slots;
  std::byte** targets;
};

/// What a cache knows of the batches to come, in device memory.
struct DeviceUses {
  /// `uses_per_set` for each set, in no order. Null if no batch is to come.
  uint32_t* uses = nullptr;
  Tickets tickets = {};
};

/// Notes that the batch with this ticket will ask for the ids. Uses for which their set has no room are left out.
void add_uses_cuda(const CacheLayout& cache, const DeviceUses& upcoming, const IdSpan& ids, int64_t count,
                   int64_t ticket, Stream stream);

/// Pins the hits and sets their addresses, lists the distinct misses and adds their number to `*total_misses`, and
/// gives bad ids a row of zeros.
void look_up_cuda(const CacheView& cache, Scoring scoring, const DeviceBatch& batch, int64_t* total_misses,
                  Stream stream);

/// Gives each miss a target: a pinned slot if the policy admits it and it is not outdated, otherwise its place in the
/// overflow. The slots count as cached from here on, so the copy of the rows must be queued before any other look-up.
/// `max_misses` sizes the grid.
void admit_cuda(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                int64_t max_misses, Stream stream);

/// Sets the addresses of repeated misses. With `unpin`, it also does what `unpin_cuda` does.
void finish_batch_cuda(const CacheView& cache, const DeviceBatch& batch, bool unpin, Stream stream);

/// Gives each id that is cached a target: its own slot, or if that is in use another, for which the old one is retired.
/// The copy of the rows must be queued before any look-up, and then `unpin_cuda`.
void claim_for_update_cuda(const CacheView& cache, const DeviceUpdate& update, Stream stream);

void unpin_cuda(const CacheView& cache, const int32_t* slots, int64_t count, Stream stream);
void halve_scores_cuda(const CacheView& cache, Stream stream);

}  // namespace featcache
