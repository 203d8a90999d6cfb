#include "store/slot_search.h"

#include <algorithm>
#include <bit>

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "store/slot_search.cpp"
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

/// In three passes over a group of keys, so that the cache misses of each pass overlap.
void find_slots_by_tag(const CacheView& cache, const int64_t* keys, const Home* homes, int64_t count, int32_t* slots) {
  constexpr int64_t kGroup = 32;
  for (int64_t first = 0; first < count; first += kGroup) {
    const int64_t size = std::min(kGroup, count - first);
    uint32_t candidates[kGroup];
    for (int64_t i = first; i < first + size; ++i) __builtin_prefetch(cache.tags(homes[i].set));
    for (int64_t i = first; i < first + size; ++i) {
      const uint32_t ways = matching_ways(cache.tags(homes[i].set), homes[i].tag);
      candidates[i - first] = ways;
      __builtin_prefetch(cache.all_slots + homes[i].set * cache.ways + (std::countr_zero(ways) & (kHostWays - 1)));
    }
    for (int64_t i = first; i < first + size; ++i) {
      slots[i] = kNoSlot;
      for (uint32_t ways = candidates[i - first]; ways != 0; ways &= ways - 1) {
        const int32_t slot = homes[i].set * cache.ways + std::countr_zero(ways);
        if (cache.all_slots[slot].key == static_cast<uint64_t>(keys[i])) slots[i] = slot;
      }
    }
  }
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(find_slots_by_tag);

void find_slots(const CacheView& cache, const int64_t* keys, const Home* homes, int64_t count, int32_t* slots) {
  HWY_DYNAMIC_DISPATCH(find_slots_by_tag)(cache, keys, homes, count, slots);
}

}  // namespace featcache
#endif
