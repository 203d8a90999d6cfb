#pragma once

#include <functional>
#include <memory>

#include "cache/gpu/gpu_cache_kernels.h"

namespace featcache {

class HostTier;

/// A GpuCache as an optimiser sees it. Only one with write-back takes steps.
class SteppedCache {
 public:
  /// In the place of an update of the table, and of its `state`, with the device current: calls `queue`, which queues
  /// kernels on the stream that change rows and state as DeviceChanges describes. The state is null, or a MemoryFeature
  /// in pinned memory, of which this becomes the only cache.
  virtual void step(const std::shared_ptr<HostTier>& state, Stream stream,
                    const std::function<void(const DeviceCache&)>& queue) = 0;

 protected:
  ~SteppedCache() = default;
};

}  // namespace featcache
