#pragma once

#include "featcache/tiers.h"

namespace featcache {

/// `HostCache::create` with write-back in batches of this size, and not of one that follows from the capacity.
std::shared_ptr<Feature> create_write_back_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                                 HostCacheOptions options, int64_t batch_bytes);

}  // namespace featcache
