#pragma once

#include <optional>
#include <string>

#include "featcache/tiers.h"

namespace featcache {

/// `HostCache::create` for options that name a shared cache.
std::shared_ptr<Feature> create_shared_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                             const HostCacheOptions& options);

/// Why the feature can have no shared cache. Empty if it can.
std::string why_not_shared(Feature& feature);

/// What another process needs to join a shared cache.
struct SharedName {
  std::string name;
  int64_t budget_bytes = 0;
};
/// Nothing for any other tier.
std::optional<SharedName> shared_name_of(Feature& feature);

}  // namespace featcache
