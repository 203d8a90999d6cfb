// The kernels of a GPU cache that serve no rows: announcements, updates, write-back, unpinning and ageing.
#include "cache/gpu/device_sets.cuh"

namespace featcache {
namespace {

using namespace device_sets;

/// Takes the place of a use that is over, looking from a random place among the set's.
__device__ void insert_use(const CacheView& cache, const DeviceUses& upcoming, const Home& home, uint32_t use) {
  uint32_t* uses = upcoming.uses + int64_t{home.set} * cache.uses_per_set;
  auto at = static_cast<int32_t>(scale_to(mix(use), cache.uses_per_set));
  for (int32_t tries = 0; tries < cache.uses_per_set; ++tries, at = at + 1 < cache.uses_per_set ? at + 1 : 0) {
    const uint32_t seen = load_volatile(uses + at);
    if (seen == use || (distance_of_use(upcoming, seen) == kMaxWindow && atomicCAS(uses + at, seen, use) == seen))
      return;
  }
}

__global__ void FEATCACHE_KERNEL_BOUNDS add_uses_kernel(DeviceCache cache, const __grid_constant__ DeviceUses upcoming,
                                                        IdSpan ids, int64_t count, int64_t sequence) {
  for (int64_t i = cuda::thread_index(); i < count; i += cuda::thread_count()) {
    const int64_t id = ids[i];
    const Home home = cache.home(id);
    const uint32_t use = use_of(home, sequence);
    insert_use(cache, upcoming, home, use);
    const int32_t slot = find_slot(cache, home, id);
    if (slot == kNoSlot) continue;
    // Batches are announced in order, so a next use that is still to come is earlier than this one.
    const uint16_t known = upcoming.next_uses[slot];
    if (distance_of_next_use(upcoming, known) < kMaxWindow) continue;
    const uint32_t others = known != 0 ? find_next_use(cache, upcoming, home) : kMaxWindow;
    upcoming.next_uses[slot] = next_use_at(upcoming, min(others, distance_of_use(upcoming, use)));
  }
}

/// Pins the rows that can be overwritten where they are, so that none of them is evicted by one that must move.
__global__ void find_updated_kernel(DeviceCache cache, DeviceUpdate update) {
  if (cuda::thread_index() == 0) begin_writing(cache);
  for (int64_t i = cuda::thread_index(); i < update.count; i += cuda::thread_count()) {
    const int32_t slot = find_slot(cache, cache.home(update.ids[i]), update.ids[i]);
    const bool in_use = slot != kNoSlot && cache.all_slots[slot].pins > 0;
    if (slot != kNoSlot && !in_use) cache.all_slots[slot].pins = 1;
    update.slots[i] = slot;
    update.must_move[i] = in_use ? 1 : 0;
  }
}

/// A row that moves takes the lowest free slot of its set, whatever that holds. Its old slot is pinned, so no other
/// thread touches that.
__global__ void FEATCACHE_KERNEL_BOUNDS move_updated_kernel(DeviceCache cache,
                                                            const __grid_constant__ DeviceUses upcoming,
                                                            DeviceUpdate update) {
  constexpr Scoring kAlwaysAdmits{false, kUnavailable};
  for (int64_t i = cuda::thread_index(); i < update.count; i += cuda::thread_count()) {
    if (update.must_move[i] == 0) continue;
    const int32_t old_slot = update.slots[i];
    const Home home = cache.home(update.ids[i]);
    const uint32_t score = cache.all_slots[old_slot].score;
    const uint32_t distance =
        upcoming.uses != nullptr ? distance_of_next_use(upcoming, upcoming.next_uses[old_slot]) : kMaxWindow;
    update.slots[i] =
        claim_slot(cache, kAlwaysAdmits, upcoming, {static_cast<uint64_t>(update.ids[i]), home, score, distance});
    store_volatile(cache.tags(home.set) + (old_slot - home.set * cache.ways), uint8_t{kEmptyTag});
    if (update.slots[i] == kNoSlot && cache.counters_per_set > 0)
      store_volatile(cache.counter(home), static_cast<uint8_t>(min(score, kMaxCount)));
  }
}

__global__ void FEATCACHE_KERNEL_BOUNDS write_updated_kernel(DeviceCache cache, DeviceUpdate update,
                                                             cuda::RowPlan plan) {
  cuda::for_warp_rows(plan.rows_per_warp, update.count, [&](int64_t i, bool present) {
    cuda::RowEnds row;
    if (const int32_t slot = present ? update.slots[i] : kNoSlot; slot != kNoSlot)
      row = {.from = update.values[update.positions.or_position(i)], .watched_to = cache.row(slot)};
    cuda::copy_warp_rows<cuda::Racing::kWatchedTarget>(plan, row);
  });
}

__global__ void FEATCACHE_KERNEL_BOUNDS write_back_kernel(DeviceCache cache) {
  cuda::for_warp_rows(cuda::kWarpSize, cache.slots(), [&](int64_t slot, bool present) {
    write_back_slots(cache, present ? static_cast<int32_t>(slot) : kNoSlot);
  });
}

__global__ void unpin_kernel(DeviceCache cache, const int32_t* slots, int64_t count, bool ends_update) {
  if (ends_update && cuda::thread_index() == 0) end_writing(cache);
  for (int64_t position = cuda::thread_index(); position < count; position += cuda::thread_count()) {
    if (const int32_t slot = slots[position]; slot != kNoSlot) atomicSub(&cache.all_slots[slot].pins, 1U);
  }
}

__global__ void shrink_scores_kernel(DeviceCache cache, int bits) {
  const int64_t counters = cache.sets * cache.counters_per_set;
  for (int64_t i = cuda::thread_index(); i < cache.slots(); i += cuda::thread_count())
    cache.all_slots[i].score >>= bits;
  for (int64_t i = cuda::thread_index(); i < counters; i += cuda::thread_count()) cache.all_counters[i] >>= bits;
}

__global__ void report_totals_kernel(DeviceCache cache) {
  if (cuda::thread_index() != 0) return;
  const CacheTotals& totals = cache.state->totals;
  cache.report->totals = {load_volatile(&totals.looked_up), load_volatile(&totals.peeked),
                          load_volatile(&totals.misses)};
}

}  // namespace

void add_uses_cuda(const DeviceCache& cache, const DeviceUses& upcoming, const IdSpan& ids, int64_t count,
                   int64_t sequence, Stream stream) {
  if (cache.uses_per_set > 0) cuda::launch(add_uses_kernel, count, stream, cache, upcoming, ids, count, sequence);
}

void update_cuda(const DeviceCache& cache, const DeviceUses& upcoming, const DeviceUpdate& update, Stream stream) {
  const cuda::RowPlan plan(cache.row_bytes, update.values, {}, true);
  cuda::launch(find_updated_kernel, update.count, stream, cache, update);
  cuda::launch(move_updated_kernel, update.count, stream, cache, upcoming, update);
  cuda::launch_at_most(tuning().blocks_over_bus, write_updated_kernel, plan.threads_for(update.count), stream, cache,
                       update, plan);
  cuda::launch(unpin_kernel, update.count, stream, cache, update.slots, update.count, true);
}

void write_back_cuda(const DeviceCache& cache, Stream stream) {
  cuda::launch(write_back_kernel, cache.slots(), stream, cache);
}

void unpin_cuda(const DeviceCache& cache, const int32_t* slots, int64_t count, Stream stream) {
  cuda::launch(unpin_kernel, count, stream, cache, slots, count, false);
}

void shrink_scores_cuda(const DeviceCache& cache, int bits, Stream stream) {
  cuda::launch(shrink_scores_kernel, cache.slots(), stream, cache, bits);
}

void report_totals_cuda(const DeviceCache& cache, Stream stream) {
  cuda::launch(report_totals_kernel, 1, stream, cache);
}

}  // namespace featcache
