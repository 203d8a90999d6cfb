#pragma once

#include "store/cache_layout.h"

namespace featcache {

/// One 16-byte compare covers a set's tags.
inline constexpr int32_t kHostWays = 16;

/// slots[i] becomes the slot that holds keys[i], whose home is homes[i], or kNoSlot.
void find_slots(const CacheView& cache, const int64_t* keys, const Home* homes, int64_t count, int32_t* slots);

}  // namespace featcache
