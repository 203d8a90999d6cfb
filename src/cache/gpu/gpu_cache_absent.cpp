// GpuCache in a build without CUDA.
#include "featcache/tiers.h"
#include "runtime/cuda.h"

namespace featcache {

std::shared_ptr<Feature> GpuCache::create(const std::shared_ptr<Feature>&, Capacity, const GpuCacheOptions& options) {
  cuda::require_device(options.device);
  return nullptr;  // Not reached: such a build has no device.
}

}  // namespace featcache
