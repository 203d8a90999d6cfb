// What one thread does with one set of a GPU cache: find a key, find its next use, or take a slot for it.
#pragma once

#include "cache/gpu/gpu_cache_kernels.h"
#include "runtime/warp_rows.cuh"

namespace featcache::device_sets {

using cuda::load_volatile;
using cuda::store_volatile;

/// A slot's score and pins as one word, the score in its low half, so that one atomic changes both.
__device__ inline unsigned long long* score_and_pins(Slot& slot) {
  return reinterpret_cast<unsigned long long*>(&slot.score);
}
inline constexpr unsigned long long kOnePin = 1ULL << 32;

/// A writer calls the first before it changes which row a slot holds, and the second once its slots are whole again.
__device__ inline void begin_writing(const DeviceCache& cache) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&cache.state->writers), 1ULL);
}
__device__ inline void end_writing(const DeviceCache& cache) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&cache.state->writers), (1ULL << 32) - 1);
}

/// A bit for each of the word's four bytes that equals `tag`.
__device__ inline uint32_t matching_bytes(uint32_t word, uint32_t tag) {
  const uint32_t difference = word ^ (tag * 0x01010101U);
  const uint32_t zero_bytes = ~(((difference & 0x7f7f7f7fU) + 0x7f7f7f7fU) | difference) & 0x80808080U;
  return ((zero_bytes >> 7) * 0x10204080U) >> 28;
}

/// A bit for each way with this tag. A set's 32 tags are one memory sector, so one thread compares them all.
__device__ inline uint32_t ways_with_tag(const CacheView& cache, int32_t set, uint32_t tag) {
  const auto* halves = reinterpret_cast<const uint4*>(cache.tags(set));
  const uint4 tags[] = {load_volatile(halves), load_volatile(halves + 1)};
  uint32_t ways = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    ways |= (matching_bytes(tags[half].x, tag) | matching_bytes(tags[half].y, tag) << 4 |
             matching_bytes(tags[half].z, tag) << 8 | matching_bytes(tags[half].w, tag) << 12)
            << (16 * half);
  }
  return ways;
}

/// The cache must have a set.
__device__ inline int32_t find_slot(const CacheView& cache, const Home& home, uint64_t key) {
  for (uint32_t ways = ways_with_tag(cache, home.set, home.tag); ways != 0; ways &= ways - 1) {
    const int32_t slot = home.set * cache.ways + __ffs(static_cast<int>(ways)) - 1;
    if (load_volatile(&cache.all_slots[slot].key) == key) return slot;
  }
  return kNoSlot;
}

/// A slot's next use is the low 15 bits of a sequence number, and this bit.
inline constexpr uint32_t kHasUse = 0x8000;

/// `distance` if the batch that far ahead is still to come, and otherwise kMaxWindow.
__device__ inline uint32_t if_live(const DeviceUses& upcoming, uint32_t distance) {
  return distance < kMaxWindow && (upcoming.live[distance / 32] >> distance % 32 & 1) != 0 ? distance : kMaxWindow;
}
__device__ inline uint32_t distance_of_use(const DeviceUses& upcoming, uint32_t use) {
  return use != 0 ? if_live(upcoming, static_cast<uint16_t>(use - upcoming.first_sequence)) : kMaxWindow;
}
__device__ inline uint32_t distance_of_next_use(const DeviceUses& upcoming, uint32_t next_use) {
  return next_use != 0 ? if_live(upcoming, (next_use - upcoming.first_sequence) % kHasUse) : kMaxWindow;
}
__device__ inline uint16_t next_use_at(const DeviceUses& upcoming, uint32_t distance) {
  return distance < kMaxWindow ? static_cast<uint16_t>((upcoming.first_sequence + distance) | kHasUse) : 0;
}

/// Searches all of the set's uses for the key's earliest. Returns its distance, or kMaxWindow.
__device__ inline uint32_t find_next_use(const CacheView& cache, const DeviceUses& upcoming, const Home& home) {
  constexpr int kLoadsAtOnce = kDeviceWays / 4;
  const auto* words = reinterpret_cast<const uint4*>(upcoming.uses + int64_t{home.set} * cache.uses_per_set);
  const uint32_t marked = uint32_t{home.mark} << 16;
  uint32_t earliest = kMaxWindow;
#pragma unroll 1
  for (const uint4* end = words + cache.uses_per_set / 4; words < end; words += kLoadsAtOnce) {
    uint4 loaded[kLoadsAtOnce];
#pragma unroll
    for (int k = 0; k < kLoadsAtOnce; ++k) loaded[k] = words[k];
#pragma unroll
    for (int k = 0; k < kLoadsAtOnce; ++k) {
      // With the key's mark cancelled, only the key's own uses fit 16 bits. They are rare, so four are tested at once.
      const uint32_t uses[] = {loaded[k].x ^ marked, loaded[k].y ^ marked, loaded[k].z ^ marked, loaded[k].w ^ marked};
      if (min(min(uses[0], uses[1]), min(uses[2], uses[3])) > UINT16_MAX) continue;
#pragma unroll
      for (const uint32_t use : uses) {
        if (use <= UINT16_MAX) earliest = min(earliest, distance_of_use(upcoming, use | marked));
      }
    }
  }
  return earliest;
}

/// A row that asks for a slot.
struct Candidate {
  uint64_t key;
  Home home;
  uint32_t score;
  /// To its next use, or kMaxWindow.
  uint32_t distance;
};

struct Victim {
  int32_t way = 0;
  /// 0 for an empty slot, otherwise its retention plus one.
  uint32_t rank = kUnavailable;
  unsigned long long score_and_pins = 0;
};

/// The lowest slot of the set that may be replaced. Under LRU, those of the current batch may not.
__device__ inline Victim find_victim(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming, int32_t set) {
  constexpr int kWaysAtOnce = 8;
  Slot* slots = cache.all_slots + set * cache.ways;
  const uint32_t empty_ways = ways_with_tag(cache, set, kEmptyTag);
  // Threads that share a set break ties differently, so that they do not all go for one slot.
  const auto tie_breaker = static_cast<uint32_t>(cuda::warp_lane());
  uint64_t lowest = ~uint64_t{0};
  Victim victim;
#pragma unroll 1
  for (int first = 0; first < cache.ways; first += kWaysAtOnce) {
    unsigned long long states[kWaysAtOnce];
#pragma unroll
    for (int k = 0; k < kWaysAtOnce; ++k)
      states[k] = load_volatile(score_and_pins(slots[min(first + k, cache.ways - 1)]));
    // Only a set of kDeviceWays has uses.
    const uint4 packed = upcoming.uses != nullptr
                             ? load_volatile(reinterpret_cast<uint4*>(upcoming.next_uses + set * kDeviceWays + first))
                             : uint4();
    const uint32_t pairs[] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int k = 0; k < kWaysAtOnce; ++k) {
      const int way = first + k;
      const auto score = static_cast<uint32_t>(states[k]);
      const bool empty = (empty_ways >> way & 1) != 0;
      if (way >= cache.ways || states[k] >= kOnePin || (!empty && !scoring.by_frequency && score == scoring.now))
        continue;
      const uint32_t distance = distance_of_next_use(upcoming, pairs[k / 2] >> (k % 2 * 16) & UINT16_MAX);
      const uint32_t rank = empty ? 0 : retention_of(score, distance) + 1;
      if (const uint64_t order = uint64_t{rank} << 32 | (way ^ tie_breaker); order < lowest) {
        lowest = order;
        victim = {way, rank, states[k]};
      }
    }
  }
  return victim;
}

/// Gives the row the lowest slot that `scoring` lets it have, with one pin, or returns kNoSlot. The slot counts as
/// cached from here on, so its row must be written before any look-up. The keys of one launch must be distinct.
///
/// Threads that share a set compete through the pins: only the one that raises them from 0 may change the slot.
__device__ inline int32_t claim_slot(const CacheView& cache, Scoring scoring, const DeviceUses& upcoming,
                                     const Candidate& row) {
  for (;;) {
    const Victim victim = find_victim(cache, scoring, upcoming, row.home.set);
    if (victim.rank == kUnavailable) return kNoSlot;
    if (victim.rank > 0 && !scoring.admits(retention_of(row.score, row.distance), victim.rank - 1)) return kNoSlot;
    const int32_t number = row.home.set * cache.ways + victim.way;
    Slot& slot = cache.all_slots[number];
    if (atomicCAS(score_and_pins(slot), victim.score_and_pins, victim.score_and_pins + kOnePin) !=
        victim.score_and_pins)
      continue;
    uint8_t* tag = cache.tags(row.home.set) + victim.way;
    const bool occupied = load_volatile(tag) != kEmptyTag;
    if (occupied && victim.rank == 0) {  // Another thread has filled and unpinned it since its tag was read.
      atomicSub(&slot.pins, 1U);
      continue;
    }
    if (cache.counters_per_set > 0) {
      store_volatile(cache.counter(row.home), uint8_t{0});
      const auto old_count = static_cast<uint8_t>(min(static_cast<uint32_t>(victim.score_and_pins), kMaxCount));
      if (occupied) store_volatile(cache.counter(cache.home(load_volatile(&slot.key))), old_count);
    }
    store_volatile(&slot.key, row.key);
    store_volatile(&slot.score, row.score);
    if (upcoming.uses != nullptr) store_volatile(upcoming.next_uses + number, next_use_at(upcoming, row.distance));
    store_volatile(tag, row.home.tag);
    return number;
  }
}

/// The whole warp calls it. The source is a slot, which other warps of the kernel may have written.
__device__ inline void store_over_bus(const std::byte* from, std::byte* to, int64_t bytes) {
  const auto copy_as = [&](auto word) {
    using Word = decltype(word);
#pragma unroll 1
    for (int64_t at = cuda::warp_lane(); at < bytes / int64_t{sizeof(Word)}; at += cuda::kWarpSize)
      reinterpret_cast<Word*>(to)[at] = load_volatile(reinterpret_cast<const Word*>(from) + at);
  };
  // Only rows of floats are ever changed, so they are at least aligned to two bytes.
  const uintptr_t offsets = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | bytes;
  offsets % 16 == 0 ? copy_as(uint4()) : offsets % 4 == 0 ? copy_as(uint32_t()) : copy_as(uint16_t());
}

/// The whole warp calls it, each lane with a slot that no other warp uses, or kNoSlot. The changed ones are written to
/// the tables, after which their memory may be overwritten.
__device__ inline void write_back_slots(const DeviceCache& cache, int32_t own_slot) {
  const DeviceChanges& changes = cache.changes;
  const uint64_t own_key = own_slot != kNoSlot ? load_volatile(changes.keys + own_slot) : 0;
#pragma unroll 1
  for (unsigned lanes = __ballot_sync(cuda::kAllLanes, own_key != 0); lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(static_cast<int>(lanes)) - 1;
    const int64_t slot = __shfl_sync(cuda::kAllLanes, own_slot, lane);
    const auto id = static_cast<int64_t>(__shfl_sync(cuda::kAllLanes, own_key, lane) - 1);
    store_over_bus(cache.row(slot), changes.table[id], cache.row_bytes);
    store_over_bus(changes.state_slots + slot * changes.state_bytes, changes.state_table[id], changes.state_bytes);
  }
  if (own_key != 0) store_volatile(changes.keys + own_slot, uint64_t{0});
  __syncwarp();
}

}  // namespace featcache::device_sets
