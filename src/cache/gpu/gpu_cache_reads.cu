// The kernels that serve a GPU cache's reads and leases. Each lane resolves one id, and then the warp copies the rows.
#include "cache/gpu/device_sets.cuh"

namespace featcache {
namespace {

using namespace device_sets;
using cuda::kAllLanes;
using cuda::kWarpSize;
using cuda::Racing;
using cuda::RowEnds;
using cuda::RowPlan;

__device__ bool is_valid(const DeviceBatch& batch, int64_t id) {
  if (batch.num_rows < 0 || in_range(id, batch.num_rows)) return true;
  if (batch.bad_id != nullptr) batch.bad_id->report(id);
  return false;
}

__device__ void add_to_total(uint64_t* total, int amount) {
  atomicAdd(reinterpret_cast<unsigned long long*>(total), static_cast<unsigned long long>(amount));
}

/// Scores the hit and, for a lease, pins its slot, with one atomic at most.
__device__ void count_hit(Slot& slot, Scoring scoring, bool pin) {
  if (!scoring.by_frequency) {
    slot.score = scoring.now;
    if (pin) atomicAdd(&slot.pins, 1U);
  } else {
    atomicAdd(score_and_pins(slot), (pin ? kOnePin : 0) + (slot.score < kMaxScore ? 1 : 0));
  }
}

__device__ void report_shadowed(const DeviceCache& cache, uint64_t key) {
  const uint32_t place = atomicAdd(&cache.state->shadowed_keys, 1U) % kShadowedKeysInARing;
  store_volatile(cache.report->shadowed_keys + place, key + 1);
}

/// The position that stands for all of the batch's positions with this id.
__device__ int32_t first_with_id(const DeviceBatch& batch, const RepeatFinder& finder, int64_t id, int32_t position) {
  const unsigned long long own = uint64_t{finder.look_up_number} << 32 | static_cast<uint32_t>(position);
  for (auto at = static_cast<uint32_t>(mix(id));; ++at) {
    auto* entry = reinterpret_cast<unsigned long long*>(finder.entries + (at & finder.mask));
    unsigned long long seen = load_volatile(entry);
    if (seen >> 32 != finder.look_up_number) {
      const unsigned long long stale = seen;
      seen = atomicCAS(entry, stale, own);
      if (seen == stale) return position;
    }
    if (const auto earlier = static_cast<int32_t>(seen); batch.ids[earlier] == id) return earlier;
  }
}

/// The whole warp calls it. Each lane that is `listed` gets the next number from `counter`.
__device__ int32_t take_numbers(int32_t* counter, bool listed) {
  const unsigned lanes = __ballot_sync(kAllLanes, listed);
  if (lanes == 0) return 0;
  const int lane = cuda::warp_lane();
  const int32_t first = __shfl_sync(kAllLanes, lane == 0 ? atomicAdd(counter, __popc(lanes)) : 0, 0);
  return first + __popc(lanes & ((1U << lane) - 1));
}

/// The whole warp calls it.
__device__ void list_miss(const DeviceCache& cache, const DeviceBatch& batch, const RepeatFinder& finder, bool missed,
                          int64_t id, int32_t position) {
  MissCounts& counts = cache.state->counts[finder.look_up_number % 2];
  const Miss miss{id, position, missed ? first_with_id(batch, finder, id, position) : -1};
  const bool distinct = miss.first == position;
  const int32_t from_front = take_numbers(&counts.misses, distinct);
  const int32_t from_back = take_numbers(&counts.repeats, missed && !distinct);
  if (missed) batch.misses[distinct ? from_front : batch.count - 1 - from_back] = miss;
}

__global__ void FEATCACHE_KERNEL_BOUNDS look_up_kernel(DeviceCache cache, Scoring scoring,
                                                       const __grid_constant__ DeviceUses upcoming, DeviceBatch batch,
                                                       RepeatFinder finder, RowPlan plan) {
  if (cuda::thread_index() == 0) cache.state->counts[(finder.look_up_number + 1) % 2] = {};
  const bool leases = batch.addresses != nullptr;
  cuda::for_warp_rows(plan.rows_per_warp, batch.count, [&](int64_t position, bool present) {
    const int64_t id = present ? batch.ids[position] : 0;
    const bool valid = present && is_valid(batch, id);
    int32_t slot = kNoSlot;
    if (valid && cache.sets > 0) {
      const Home home = cache.home(id);
      if (home.set < scoring.shadowed_sets) report_shadowed(cache, id);
      slot = find_slot(cache, home, id);
      if (slot != kNoSlot) count_hit(cache.all_slots[slot], scoring, leases);
      if (slot != kNoSlot && upcoming.uses != nullptr) {
        uint16_t& next_use = upcoming.next_uses[slot];
        if (next_use != 0 && distance_of_next_use(upcoming, next_use) == kMaxWindow)
          next_use = next_use_at(upcoming, find_next_use(cache, upcoming, home));
      }
    }
    const bool missed = valid && slot == kNoSlot;
    if (__any_sync(kAllLanes, missed)) list_miss(cache, batch, finder, missed, id, static_cast<int32_t>(position));

    RowEnds row;
    if (present && !missed) row = {valid ? cache.row(slot) : nullptr, batch.out[position]};
    if (present && leases) {
      batch.slots[position] = slot;
      if (!missed) batch.addresses[position] = valid ? cache.row(slot) : row.to;
      if (valid) row = {};
    }
    cuda::copy_warp_rows(plan, row);
  });
}

/// One thread of the kernel that follows a look-up calls it.
__device__ void add_up_look_up(const DeviceCache& cache, const DeviceBatch& batch, int32_t misses) {
  uint64_t* looked_up = &cache.state->totals.looked_up;
  store_volatile(looked_up, load_volatile(looked_up) + batch.count);
  if (misses > 0) add_to_total(&cache.state->totals.misses, misses);
}

/// Keys that share a counter may lose an update to each other, which only blurs their frequency.
__device__ uint32_t count_miss(const CacheView& cache, Scoring scoring, const Home& home) {
  if (!scoring.by_frequency) return scoring.now;
  if (cache.counters_per_set == 0) return 1;
  const uint32_t count = min(load_volatile(cache.counter(home)) + 1U, kMaxCount);
  store_volatile(cache.counter(home), static_cast<uint8_t>(count));
  return count;
}

/// A pinned slot for the key, or kNoSlot. `may_be_cached` if another batch has been served since this one's look-up.
__device__ int32_t admit(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming, uint64_t key,
                         bool may_be_cached) {
  const Home home = cache.home(key);
  if (may_be_cached && find_slot(cache, home, key) != kNoSlot) return kNoSlot;
  const uint32_t score = count_miss(cache, scoring, home);
  const uint32_t distance = upcoming.uses != nullptr ? find_next_use(cache, upcoming, home) : kMaxWindow;
  return claim_slot(cache, scoring, upcoming, {key, home, score, distance});
}

/// The whole warp calls it. What any of its lanes has written is visible to all threads afterwards.
__device__ void publish_writes() {
  __threadfence();
  __syncwarp();
}

/// Gives each repeat what the first position with its id has got.
__device__ void serve_repeats(const DeviceBatch& batch, int32_t repeats, const RowPlan& plan) {
  cuda::for_warp_rows(plan.rows_per_warp, repeats, [&](int64_t repeat, bool present) {
    RowEnds row;
    if (present) {
      const Miss miss = batch.misses[batch.count - 1 - repeat];
      if (batch.addresses != nullptr) {
        batch.addresses[miss.position] = load_volatile(batch.addresses + miss.first);
      } else {
        row = {batch.out[miss.first], batch.out[miss.position]};
      }
    }
    cuda::copy_warp_rows<Racing::kSource>(plan, row);
  });
}

// Warps take shares of the misses as they become free. So every share that is taken belongs to a warp that is running,
// and waiting for all of them cannot deadlock, however few blocks the device holds.
__global__ void __launch_bounds__(cuda::kBlockSize, 2)
    fetch_misses_kernel(DeviceCache cache, Scoring scoring, const __grid_constant__ DeviceUses upcoming,
                        DeviceBatch batch, MissCounts* counts, MissSource source, RowPlan plan) {
  const int32_t misses = counts->misses;
  if (cuda::thread_index() == 0 && source.by_id) {
    const uint32_t was_missing = cache.state->missing;
    add_up_look_up(cache, batch, misses);
    if (const uint32_t missing = misses > 0 ? 1 : 0; missing != was_missing)
      cache.report->missing = cache.state->missing = missing;
  }
  if (misses == 0) return;

  const int lane = cuda::warp_lane();
  const int32_t repeats = counts->repeats;
  const int32_t shares = (misses + plan.rows_per_warp - 1) / plan.rows_per_warp;
  const bool leases = batch.addresses != nullptr;
  bool writing = false;
#pragma unroll 1
  for (;;) {
    const int32_t share = __shfl_sync(kAllLanes, lane == 0 ? atomicAdd(&counts->shares_taken, 1) : 0, 0);
    if (share >= shares) break;
    if (!writing) {
      if (lane == 0) begin_writing(cache);
      publish_writes();
      writing = true;
    }
    int32_t slot = kNoSlot;
    RowEnds row;
    if (const int32_t number = share * plan.rows_per_warp + lane; lane < plan.rows_per_warp && number < misses) {
      const Miss miss = batch.misses[number];
      row.from = source.rows[source.by_id ? miss.id : number];
      if (cache.sets > 0 && (source.not_admitted == nullptr || source.not_admitted[number] == 0))
        slot = admit(cache, scoring, upcoming, miss.id, !source.by_id);
      if (slot != kNoSlot) row.watched_to = cache.row(slot);
      if (slot == kNoSlot || !leases) row.to = batch.out[miss.position];
      if (leases) {
        batch.slots[miss.position] = slot;
        batch.addresses[miss.position] = slot != kNoSlot ? row.watched_to : row.to;
      }
    }
    // An evicted key was a hit for this batch's look-up or not in the batch, so no warp is fetching its row.
    if (cache.changes.keys != nullptr) write_back_slots(cache, slot);
    cuda::copy_warp_rows<Racing::kWatchedTarget>(plan, row);
    publish_writes();
    if (slot != kNoSlot && !leases) atomicSub(&cache.all_slots[slot].pins, 1U);
    if (lane == 0 && repeats > 0) atomicAdd(&counts->shares_fetched, 1);
  }
  if (writing && lane == 0) end_writing(cache);

  if (cuda::warp_index() * plan.rows_per_warp >= repeats) return;
  while (load_volatile(&counts->shares_fetched) < shares) __nanosleep(500);
  publish_writes();
  serve_repeats(batch, repeats, plan);
}

__global__ void list_misses_kernel(DeviceCache cache, DeviceBatch batch, const MissCounts* counts, MissList list) {
  const int32_t misses = counts->misses;
  if (cuda::thread_index() == 0) {
    *list.kept = *counts;
    list.on_host[0] = misses;
    add_up_look_up(cache, batch, misses);
  }
  for (int64_t i = cuda::thread_index(); i < misses; i += cuda::thread_count())
    list.on_host[1 + i] = batch.misses[i].id;
}

__global__ void FEATCACHE_KERNEL_BOUNDS peek_kernel(DeviceCache cache, DeviceBatch batch, RowMap table, RowPlan plan) {
  if (cuda::thread_index() == 0) add_to_total(&cache.state->totals.peeked, batch.count);
  cuda::for_warp_rows(plan.rows_per_warp, batch.count, [&](int64_t position, bool present) {
    const uint64_t writers = load_volatile(&cache.state->writers);
    const int64_t id = present ? batch.ids[position] : 0;
    const bool valid = present && is_valid(batch, id);
    __threadfence();
    const bool may_hit = valid && cache.sets > 0 && static_cast<uint32_t>(writers) == 0;
    const int32_t slot = may_hit ? find_slot(cache, cache.home(id), id) : kNoSlot;
    bool hit = slot != kNoSlot;
    RowEnds row{hit ? cache.row(slot) : valid ? table[id] : nullptr, present ? batch.out[position] : nullptr};
    if (present && batch.addresses != nullptr) batch.addresses[position] = row.to;
#pragma unroll 1
    for (bool overtaken = true; __any_sync(kAllLanes, overtaken);) {
      cuda::copy_warp_rows<Racing::kSource>(plan, row);
      publish_writes();
      // If a writer has started meanwhile, the slot may have changed under the copy, and the table serves the row.
      overtaken = hit && load_volatile(&cache.state->writers) != writers;
      row = overtaken ? RowEnds{table[id], batch.out[position]} : RowEnds();
      hit = hit && !overtaken;
    }
    const int misses = __popc(__ballot_sync(kAllLanes, valid && !hit));
    if (misses > 0 && cuda::warp_lane() == 0) add_to_total(&cache.state->totals.misses, misses);
  });
}

}  // namespace

void look_up_cuda(const DeviceCache& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                  const RepeatFinder& repeats, Stream stream) {
  RowPlan plan(batch.row_bytes, {}, batch.out, false);
  if (batch.addresses != nullptr) plan.rows_per_warp = kWarpSize;  // A lease copies no hit.
  cuda::launch_at_most(cuda::kMaxBlocks, look_up_kernel, plan.threads_for(batch.count), stream, cache, scoring,
                       upcoming, batch, repeats, plan);
}

void fetch_misses_cuda(const DeviceCache& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                       MissCounts* counts, const MissSource& source, Stream stream) {
  // Admission keeps a lane busy for each row, so a warp takes all 32 unless they are very wide.
  constexpr int64_t kMostBytesPerWarp = int64_t{128} << 10;
  RowPlan plan(batch.row_bytes, source.rows, batch.out, true);
  plan.rows_per_warp = cuda::rows_in(kMostBytesPerWarp, batch.row_bytes);
  cuda::launch_at_most(tuning().blocks_over_bus, fetch_misses_kernel, plan.threads_for(batch.count), stream, cache,
                       scoring, upcoming, batch, counts, source, plan);
}

void list_misses_cuda(const DeviceCache& cache, const DeviceBatch& batch, const MissCounts* counts,
                      const MissList& list, Stream stream) {
  cuda::launch_at_most(tuning().blocks_over_bus, list_misses_kernel, batch.count, stream, cache, batch, counts, list);
}

void peek_cuda(const DeviceCache& cache, const DeviceBatch& batch, const RowMap& table, Stream stream) {
  const RowPlan plan(batch.row_bytes, table, batch.out, true);
  cuda::launch_at_most(cuda::kMaxBlocks, peek_kernel, plan.threads_for(batch.count), stream, cache, batch, table, plan);
}

}  // namespace featcache
