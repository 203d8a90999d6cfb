#pragma once

#include <span>

#include "cache/cache_layout.h"

namespace featcache {

/// Writes the home of each key, and the slot that holds it or kNoSlot. With `second_sets` that may be in its second
/// set.
void find_slots(const CacheView& cache, bool second_sets, const int64_t* keys, int64_t count, Home* homes,
                int32_t* slots);

/// The distance from sequence number `first` to the nearest of the uses that has the mark, or kMaxWindow. Their number
/// is a multiple of kHostWays.
uint32_t find_next_use(std::span<const uint32_t> uses, uint16_t first, uint16_t mark);

}  // namespace featcache
