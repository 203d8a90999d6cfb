#include "cache/host/slot_search.h"

#include <algorithm>
#include <bit>

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cache/host/slot_search.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// A bit for each way that has the tag.
HWY_INLINE uint32_t matching_ways(const uint8_t* tags, uint8_t tag) {
  const hn::CappedTag<uint8_t, kHostWays> lanes;
  uint32_t ways = 0;
  for (size_t first = 0; first < kHostWays; first += hn::Lanes(lanes)) {
    uint8_t bits[8] = {};
    hn::StoreMaskBits(lanes, hn::Eq(hn::LoadU(lanes, tags + first), hn::Set(lanes, tag)), bits);
    ways |= static_cast<uint32_t>(bits[0] | bits[1] << 8) << first;
  }
  return ways;
}

constexpr int64_t kGroup = 32;

/// In three passes over a group of keys, so that the cache misses of each pass overlap.
HWY_INLINE void probe(const CacheView& cache, const int64_t* keys, const Home* homes, int64_t count, int32_t* slots) {
  uint32_t candidates[kGroup];
  for (int64_t i = 0; i < count; ++i) __builtin_prefetch(cache.tags(homes[i].set));
  for (int64_t i = 0; i < count; ++i) {
    candidates[i] = matching_ways(cache.tags(homes[i].set), homes[i].tag);
    __builtin_prefetch(cache.all_slots + homes[i].set * cache.ways +
                       (std::countr_zero(candidates[i]) & (kHostWays - 1)));
  }
  for (int64_t i = 0; i < count; ++i) {
    slots[i] = kNoSlot;
    for (uint32_t ways = candidates[i]; ways != 0; ways &= ways - 1) {
      const int32_t slot = homes[i].set * cache.ways + std::countr_zero(ways);
      if (cache.all_slots[slot].key == static_cast<uint64_t>(keys[i])) slots[i] = slot;
    }
  }
}

HWY_INLINE void find_in_second_sets(const CacheView& cache, const int64_t* keys, const Home* homes, int64_t count,
                                    int32_t* slots) {
  int64_t missed_keys[kGroup];
  Home second_homes[kGroup];
  int32_t positions[kGroup];
  int32_t found[kGroup];
  int64_t misses = 0;
  for (int32_t i = 0; i < count; ++i) {
    missed_keys[misses] = keys[i];
    second_homes[misses] = cache.second_home(keys[i], homes[i]);
    positions[misses] = i;
    misses += slots[i] == kNoSlot ? 1 : 0;
  }
  probe(cache, missed_keys, second_homes, misses, found);
  for (int64_t miss = 0; miss < misses; ++miss) slots[positions[miss]] = found[miss];
}

void find_slots_by_tag(const CacheView cache, bool second_sets, const int64_t* keys, int64_t count, Home* homes,
                       int32_t* slots) {
  for (int64_t first = 0; first < count; first += kGroup) {
    const int64_t size = std::min(kGroup, count - first);
    for (int64_t i = first; i < first + size; ++i) homes[i] = cache.home(keys[i]);
    probe(cache, keys + first, homes + first, size, slots + first);
    if (second_sets) find_in_second_sets(cache, keys + first, homes + first, size, slots + first);
  }
}

/// With its mark cancelled by an exclusive or, a use is its distance; any other mark leaves it above kMaxWindow.
uint32_t find_next_use_by_mark(std::span<const uint32_t> uses, uint16_t first, uint16_t mark) {
  const hn::CappedTag<uint32_t, kHostWays> words;
  const auto sequence_bits = hn::Set(words, 0xffff);
  const auto wanted = hn::Set(words, uint32_t{mark} << 16);
  const auto start = hn::Set(words, first);
  auto nearest = hn::Set(words, kMaxWindow);
  for (size_t at = 0; at < uses.size(); at += hn::Lanes(words)) {
    const auto use = hn::LoadU(words, uses.data() + at);
    nearest = hn::Min(
        nearest, hn::Or(hn::AndNot(sequence_bits, hn::Xor(use, wanted)), hn::And(sequence_bits, hn::Sub(use, start))));
  }
  return hn::GetLane(hn::MinOfLanes(words, nearest));
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(find_slots_by_tag);
HWY_EXPORT(find_next_use_by_mark);

void find_slots(const CacheView& cache, bool second_sets, const int64_t* keys, int64_t count, Home* homes,
                int32_t* slots) {
  HWY_DYNAMIC_DISPATCH(find_slots_by_tag)(cache, second_sets, keys, count, homes, slots);
}

uint32_t find_next_use(std::span<const uint32_t> uses, uint16_t first, uint16_t mark) {
  return HWY_DYNAMIC_DISPATCH(find_next_use_by_mark)(uses, first, mark);
}

}  // namespace featcache
#endif
