// The GPU cache's slots, and the one stream on which they change.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/deferred.h"
#include "featcache/array.h"
#include "store/gpu_cache_kernels.h"
#include "store/update.h"

namespace featcache {

/// Where the rows of a batch's misses come from: pinned memory.
struct MissSource {
  RowMap rows;
  /// If so, the rows are a whole table. Otherwise they are the misses, in order.
  bool by_id = false;
  /// At least the number of misses.
  int64_t max_misses = 0;
};

/// Any thread may call any method, with the device current. Only `misses`, a large `update` and the
/// destructor wait for the device.
class DeviceSlotTable {
 public:
  DeviceSlotTable(const CacheLayout& layout, Policy policy, int device);

  [[nodiscard]] const CacheLayout& layout() const { return view_; }
  [[nodiscard]] Stream stream() const { return stream_; }

  /// Pins the hits and lists the misses.
  void look_up(const DeviceBatch& batch);
  /// Brings the misses in, after which all addresses are valid. With `gather`, all rows are then copied to the batch's
  /// overflow and the slots are unpinned. Otherwise the caller must `release` them.
  void complete(const DeviceBatch& batch, const MissSource& source, bool gather);
  /// Gives the cached rows their new values; only those cross the bus. The update is used only during the call, unless
  /// its values stay. For a large one, this waits for all but its last parts.
  void update(const Update& update);
  /// Retires every slot.
  void clear();
  /// Unpins the slots, once the events are reached. It needs no device to be current.
  void release(Array slots, std::vector<cuda::Event> events = {});

  /// The distinct misses of all look-ups so far.
  [[nodiscard]] int64_t misses() const;

 private:
  void unpin_released();
  void update_part(const Update& part);

  std::shared_ptr<std::byte> metadata_;
  std::shared_ptr<std::byte> rows_;
  std::shared_ptr<std::byte> total_misses_;
  CacheView view_;
  /// Keeps the kernels of one call together on the stream.
  std::mutex mutex_;
  Ageing ageing_;
  Deferred<Array> released_;
  cuda::OwnedStream stream_;
};

}  // namespace featcache
