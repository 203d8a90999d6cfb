#include <cub/block/block_scan.cuh>

#include "core/launch.cuh"
#include "store/gpu_cache_kernels.h"

namespace featcache {
namespace {

using cuda::kAllLanes;
using cuda::kBlockSize;
using cuda::kWarpSize;

/// Turns a position into its code in DeviceBatch::slots, and back.
__device__ int32_t repeat_code(int32_t value) { return -2 - value; }

/// A bit for each of the word's four bytes that equals `tag`.
__device__ uint32_t matching_bytes(uint32_t word, uint32_t tag) {
  const uint32_t difference = word ^ (tag * 0x01010101U);
  const uint32_t zero_bytes = ~(((difference & 0x7f7f7f7fU) + 0x7f7f7f7fU) | difference) & 0x80808080U;
  return ((zero_bytes >> 7) * 0x10204080U) >> 28;
}

/// A set's 32 tags are one memory sector, so one thread compares them all, and reads only the keys that match.
__device__ int32_t find_slot(const CacheView& cache, uint64_t key) {
  if (cache.sets == 0) return kNoSlot;
  const Home home = cache.home(key);
  const auto* halves = reinterpret_cast<const uint4*>(cache.tags(home.set));
  uint32_t ways = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint4 tags = halves[half];
    ways |= (matching_bytes(tags.x, home.tag) | matching_bytes(tags.y, home.tag) << 4 |
             matching_bytes(tags.z, home.tag) << 8 | matching_bytes(tags.w, home.tag) << 12)
            << (16 * half);
  }
  for (; ways != 0; ways &= ways - 1) {
    const int32_t slot = home.set * cache.ways + __ffs(static_cast<int>(ways)) - 1;
    if (cache.all_slots[slot].key == key) return slot;
  }
  return kNoSlot;
}

__device__ void pin(Slot& slot, Scoring scoring) {
  atomicAdd(&slot.pins, 1U);
  if (!scoring.by_frequency) {
    atomicMax(&slot.score, scoring.now);
  } else if (*static_cast<volatile uint32_t*>(&slot.score) < kMaxScore) {
    atomicAdd(&slot.score, 1U);
  }
}

/// The position that stands for all misses of this id in the batch.
__device__ int32_t representative(const DeviceBatch& batch, int64_t id, int32_t position) {
  for (auto at = static_cast<uint32_t>(mix(id));; ++at) {
    const int32_t earlier = atomicCAS(&batch.first_seen[at & batch.first_seen_mask], 0, position + 1) - 1;
    if (earlier < 0) return position;
    if (batch.ids[earlier] == id) return earlier;
  }
}

/// Returns whether the position is a miss that must be fetched.
__device__ bool look_up(const CacheView& cache, Scoring scoring, const DeviceBatch& batch, int64_t id,
                        int32_t position) {
  if (batch.num_rows >= 0 && !in_range(id, batch.num_rows)) {
    batch.summary->bad_id.report(id);
    std::byte* row = batch.overflow[position];
    for (int64_t at = 0; at < batch.row_bytes; ++at) row[at] = std::byte{0};
    batch.slots[position] = kNoSlot;
    batch.addresses[position] = row;
    return false;
  }
  if (const int32_t slot = find_slot(cache, id); slot != kNoSlot) {
    pin(cache.all_slots[slot], scoring);
    batch.slots[position] = slot;
    batch.addresses[position] = cache.row(slot);
    return false;
  }
  const int32_t first = representative(batch, id, position);
  batch.slots[position] = first == position ? kNoSlot : repeat_code(first);
  return first == position;
}

__global__ void FEATCACHE_KERNEL_BOUNDS look_up_kernel(CacheView cache, Scoring scoring, DeviceBatch batch,
                                                       int64_t* total_misses) {
  using Scan = cub::BlockScan<int32_t, kBlockSize, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan_storage;
  __shared__ int32_t block_start;

  for (int64_t first = int64_t{blockIdx.x} * kBlockSize; first < batch.count; first += cuda::thread_count()) {
    const auto position = static_cast<int32_t>(first + threadIdx.x);
    const int64_t id = position < batch.count ? batch.ids[position] : 0;
    const bool missed = position < batch.count && look_up(cache, scoring, batch, id, position);

    int32_t rank = 0;
    int32_t block_misses = 0;
    Scan(scan_storage).ExclusiveSum(missed ? 1 : 0, rank, block_misses);
    if (threadIdx.x == 0 && block_misses > 0) {
      block_start = atomicAdd(&batch.summary->misses, block_misses);
      atomicAdd(reinterpret_cast<unsigned long long*>(total_misses), static_cast<unsigned long long>(block_misses));
    }
    __syncthreads();
    if (missed) {
      batch.miss_ids[block_start + rank] = id;
      batch.miss_positions[block_start + rank] = position;
      if (batch.host_miss_ids != nullptr) batch.host_miss_ids[block_start + rank] = id;
    }
    __syncthreads();
  }
}

/// Run by one lane. Keys that share a counter may lose an update to each other, which only blurs their frequency.
__device__ uint32_t count_miss(const CacheView& cache, Scoring scoring, const Home& home) {
  if (cache.counters_per_set == 0) return scoring.by_frequency ? 1 : scoring.now;
  volatile uint8_t* counter = cache.counter(home);
  const uint32_t count = min(*counter + 1U, kMaxCount);
  *counter = count;
  return count;
}

/// Run by the lane that has pinned the slot.
__device__ void replace(const CacheView& cache, const Home& home, int way, uint64_t key, uint32_t score) {
  volatile Slot& slot = cache.all_slots[home.set * cache.ways + way];
  volatile uint8_t& tag = cache.tags(home.set)[way];
  if (cache.counters_per_set > 0) {
    *static_cast<volatile uint8_t*>(cache.counter(home)) = 0;
    if (tag != kEmptyTag)
      *static_cast<volatile uint8_t*>(cache.counter(cache.home(slot.key))) = min(slot.score, kMaxCount);
  }
  slot.key = key;
  slot.score = score;
  tag = home.tag;
}

/// One lane's view of its way of a set.
struct Way {
  __device__ Way(const CacheView& cache, const Home& home, uint64_t key, int way) : lane(way) {
    if (lane >= cache.ways) return;
    const volatile Slot& seen = cache.all_slots[home.set * cache.ways + lane];
    const bool occupied = static_cast<volatile uint8_t*>(cache.tags(home.set))[lane] != kEmptyTag;
    held = seen.key;
    holds_key = occupied && held == key;
    if (seen.pins == 0) rank = occupied ? seen.score + 1 : 0;
  }

  int lane;
  /// 0 for an empty slot, otherwise its worth plus one.
  uint32_t rank = kUnavailable;
  uint64_t held = 0;
  bool holds_key = false;
};

/// Run by a whole warp, one lane per way. Gives the key the lowest slot that `scoring` lets it have, pinned.
///
/// Warps that share a set compete only through the pins: those never fall during a kernel that calls this, so a slot
/// whose pins go from 0 to 1 is still as the warp saw it. All keys of one launch are distinct.
__device__ int32_t take_slot(const CacheView& cache, Scoring scoring, const Home& home, uint64_t key, uint32_t score,
                             uint32_t worth, Way way) {
  for (;;) {
    uint32_t lowest = way.rank;
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      lowest = min(lowest, __shfl_xor_sync(kAllLanes, lowest, distance));
    if (lowest == kUnavailable || (lowest > 0 && !scoring.admits(worth, lowest - 1))) return kNoSlot;
    const int victim = __ffs(static_cast<int>(__ballot_sync(kAllLanes, way.rank == lowest))) - 1;
    const int32_t slot = home.set * cache.ways + victim;
    bool won = false;
    if (way.lane == victim) {
      won = atomicCAS(&cache.all_slots[slot].pins, 0U, 1U) == 0;
      if (won) replace(cache, home, victim, key, score);
      way.rank = kUnavailable;
    }
    if (__any_sync(kAllLanes, won)) return slot;
  }
}

/// Run by a whole warp. Raises the rank of each way whose row has a next use, and returns the distance to the key's.
__device__ uint32_t rank_by_next_use(const CacheView& cache, const DeviceUses& upcoming, const Home& home, Way& way) {
  const uint32_t* uses = upcoming.uses + int64_t{home.set} * cache.uses_per_set;
  // With its mark cancelled by an exclusive or, a use is its distance; any other mark leaves it above kMaxWindow.
  const uint32_t held_mark = uint32_t{cache.home(way.held).mark} << 16;
  uint32_t of_held = kMaxWindow;
  uint32_t of_key = kMaxWindow;
  for (int32_t first = 0; first < cache.uses_per_set; first += kWarpSize) {
    const uint32_t use = uses[first + way.lane];
    const uint32_t relative = upcoming.tickets.is_live(use) ? (use & 0xffff0000U) | upcoming.tickets.distance(use) : 0;
    of_key = min(of_key, relative ^ (uint32_t{home.mark} << 16));
#pragma unroll
    for (int source = 0; source < kWarpSize; ++source)
      of_held = min(of_held, __shfl_sync(kAllLanes, relative, source) ^ held_mark);
  }
  if (way.rank != 0 && way.rank != kUnavailable) way.rank = worth_of(way.rank - 1, of_held) + 1;
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    of_key = min(of_key, __shfl_xor_sync(kAllLanes, of_key, distance));
  return of_key;
}

/// Run by a whole warp.
__device__ int32_t admit(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming, uint64_t key, int lane) {
  if (cache.sets == 0) return kNoSlot;
  const Home home = cache.home(key);
  Way way(cache, home, key, lane);
  // Another batch can have brought the row in since this one's look-up.
  if (__any_sync(kAllLanes, way.holds_key)) return kNoSlot;
  const uint32_t score = __shfl_sync(kAllLanes, lane == 0 ? count_miss(cache, scoring, home) : 0, 0);
  const uint32_t distance = upcoming.uses != nullptr ? rank_by_next_use(cache, upcoming, home, way) : kMaxWindow;
  return take_slot(cache, scoring, home, key, score, worth_of(score, distance), way);
}

__global__ void FEATCACHE_KERNEL_BOUNDS admit_kernel(CacheView cache, Scoring scoring, DeviceUses upcoming,
                                                     DeviceBatch batch) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int64_t misses = batch.summary->misses;
  for (int64_t miss = cuda::thread_index() / kWarpSize; miss < misses; miss += cuda::thread_count() / kWarpSize) {
    const bool outdated = batch.outdated != nullptr && batch.outdated[miss] != 0;
    const int32_t slot = outdated ? kNoSlot : admit(cache, scoring, upcoming, batch.miss_ids[miss], lane);
    if (lane != 0) continue;
    const int32_t position = batch.miss_positions[miss];
    std::byte* target = slot != kNoSlot ? cache.row(slot) : batch.overflow[position];
    batch.slots[position] = slot;
    batch.addresses[position] = target;
    batch.miss_targets[miss] = target;
  }
}

/// Each id looks for a use that is over, from a random place in its set's.
__global__ void add_uses_kernel(CacheLayout cache, DeviceUses upcoming, IdSpan ids, int64_t count, int64_t ticket) {
  for (int64_t i = cuda::thread_index(); i < count; i += cuda::thread_count()) {
    const Home home = cache.home(ids[i]);
    uint32_t* uses = upcoming.uses + int64_t{home.set} * cache.uses_per_set;
    const uint32_t use = use_of(home, ticket);
    auto at = static_cast<int32_t>(scale_to(mix(use), cache.uses_per_set));
    for (int32_t tries = 0; tries < cache.uses_per_set; ++tries, at = at + 1 < cache.uses_per_set ? at + 1 : 0) {
      const uint32_t seen = *static_cast<volatile uint32_t*>(uses + at);
      if (seen == use || (!upcoming.tickets.is_live(seen) && atomicCAS(uses + at, seen, use) == seen)) break;
    }
  }
}

__global__ void finish_batch_kernel(CacheView cache, DeviceBatch batch, bool unpin) {
  for (int64_t position = cuda::thread_index(); position < batch.count; position += cuda::thread_count()) {
    const int32_t slot = batch.slots[position];
    if (slot < kNoSlot) batch.addresses[position] = batch.addresses[repeat_code(slot)];
    if (slot >= 0 && unpin) atomicSub(&cache.all_slots[slot].pins, 1U);
  }
}

/// Pins the rows that can be overwritten where they are, so that none of them is evicted by one that must move. Those
/// are left with their slot and no target.
__global__ void find_updated_kernel(CacheView cache, DeviceUpdate update) {
  for (int64_t i = cuda::thread_index(); i < update.count; i += cuda::thread_count()) {
    const int32_t slot = find_slot(cache, update.ids[i]);
    const bool in_place = slot != kNoSlot && cache.all_slots[slot].pins == 0;
    if (in_place) cache.all_slots[slot].pins = 1;
    update.slots[i] = slot;
    update.targets[i] = in_place ? cache.row(slot) : nullptr;
  }
}

/// Run by a whole warp. The old slot is pinned, so no other warp touches it.
__device__ int32_t move_row(const CacheView& cache, uint64_t key, int32_t old_slot, int lane) {
  constexpr Scoring kAlwaysAdmits{false, 0};
  const Home home = cache.home(key);
  const uint32_t score = cache.all_slots[old_slot].score;
  const int32_t slot = take_slot(cache, kAlwaysAdmits, home, key, score, score, Way(cache, home, key, lane));
  if (lane == 0) {
    static_cast<volatile uint8_t*>(cache.tags(home.set))[old_slot - home.set * cache.ways] = kEmptyTag;
    if (slot == kNoSlot && cache.counters_per_set > 0)
      *static_cast<volatile uint8_t*>(cache.counter(home)) = min(score, kMaxCount);
  }
  return slot;
}

__global__ void FEATCACHE_KERNEL_BOUNDS move_updated_kernel(CacheView cache, DeviceUpdate update) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  for (int64_t i = cuda::thread_index() / kWarpSize; i < update.count; i += cuda::thread_count() / kWarpSize) {
    const int32_t old_slot = update.slots[i];
    if (old_slot == kNoSlot || update.targets[i] != nullptr) continue;
    const int32_t slot = move_row(cache, update.ids[i], old_slot, lane);
    __syncwarp();  // Every lane has read the entries that lane 0 now writes.
    if (lane != 0) continue;
    update.slots[i] = slot;
    if (slot != kNoSlot) update.targets[i] = cache.row(slot);
  }
}

__global__ void unpin_kernel(CacheView cache, const int32_t* slots, int64_t count) {
  for (int64_t position = cuda::thread_index(); position < count; position += cuda::thread_count()) {
    if (const int32_t slot = slots[position]; slot >= 0) atomicSub(&cache.all_slots[slot].pins, 1U);
  }
}

__global__ void halve_scores_kernel(CacheView cache) {
  const int64_t counters = cache.sets * cache.counters_per_set;
  for (int64_t i = cuda::thread_index(); i < cache.slots(); i += cuda::thread_count()) cache.all_slots[i].score /= 2;
  for (int64_t i = cuda::thread_index(); i < counters; i += cuda::thread_count()) cache.all_counters[i] /= 2;
}

}  // namespace

void look_up_cuda(const CacheView& cache, Scoring scoring, const DeviceBatch& batch, int64_t* total_misses,
                  Stream stream) {
  cuda::launch(look_up_kernel, batch.count, stream, cache, scoring, batch, total_misses);
}

void add_uses_cuda(const CacheLayout& cache, const DeviceUses& upcoming, const IdSpan& ids, int64_t count,
                   int64_t ticket, Stream stream) {
  cuda::launch(add_uses_kernel, count, stream, cache, upcoming, ids, count, ticket);
}

void admit_cuda(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                int64_t max_misses, Stream stream) {
  cuda::launch(admit_kernel, max_misses * kWarpSize, stream, cache, scoring, upcoming, batch);
}

void finish_batch_cuda(const CacheView& cache, const DeviceBatch& batch, bool unpin, Stream stream) {
  cuda::launch(finish_batch_kernel, batch.count, stream, cache, batch, unpin);
}

void claim_for_update_cuda(const CacheView& cache, const DeviceUpdate& update, Stream stream) {
  cuda::launch(find_updated_kernel, update.count, stream, cache, update);
  cuda::launch(move_updated_kernel, int64_t{update.count} * kWarpSize, stream, cache, update);
}

void unpin_cuda(const CacheView& cache, const int32_t* slots, int64_t count, Stream stream) {
  cuda::launch(unpin_kernel, count, stream, cache, slots, count);
}

void halve_scores_cuda(const CacheView& cache, Stream stream) {
  cuda::launch(halve_scores_kernel, cache.slots(), stream, cache);
}

}  // namespace featcache
