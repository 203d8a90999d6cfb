#pragma once

#include "featcache/tiers.h"

namespace featcache {

/// For tests: `HostCache::create` with write-back in batches of this size, whatever the capacity.
std::shared_ptr<Feature> create_write_back_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                                 HostCacheOptions options, int64_t batch_bytes);

/// `HostCache::create` for a small cache that is there to scan. Its batches may be far larger than it is, so it may add
/// this many spare rows for each slot.
std::shared_ptr<Feature> create_scanning_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                               const HostCacheOptions& options, int32_t spares_per_slot);

}  // namespace featcache
