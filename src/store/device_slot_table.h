// The GPU cache's slots, and the one stream on which they change.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/deferred.h"
#include "featcache/array.h"
#include "store/gpu_cache_kernels.h"
#include "store/update.h"
#include "store/window.h"

namespace featcache {

/// Where the rows of a batch's misses come from: pinned memory.
struct MissSource {
  RowMap rows;
  /// If so, the rows are a whole table. Otherwise they are the misses, in order.
  bool by_id = false;
  /// At least the number of misses.
  int64_t max_misses = 0;
};

/// Any thread may call any method, with the device current. Only `misses`, `cached_ids`, a large `update` and the
/// destructor wait for the device.
class DeviceSlotTable {
 public:
  DeviceSlotTable(const CacheLayout& layout, Policy policy, int device);

  [[nodiscard]] const CacheLayout& layout() const { return view_; }
  [[nodiscard]] Stream stream() const { return stream_; }

  void announce(const AnnouncementToken& token, const Array& ids);
  /// Says that the look-up of these ids is next, and returns their announcement if they have one.
  AnnouncementToken arrive(const ArrayView& ids);
  [[nodiscard]] int64_t announced_ids();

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
  [[nodiscard]] Array cached_ids();

 private:
  void unpin_released();
  /// Brings the device's view of the window up to date, and returns it.
  DeviceUses advance_window();
  void update_part(const Update& part);

  std::shared_ptr<std::byte> metadata_;
  std::shared_ptr<std::byte> rows_;
  std::shared_ptr<std::byte> total_misses_;
  /// Made at the first announcement: kMaxWindow bytes for `Tickets::live`, then the uses.
  std::shared_ptr<std::byte> upcoming_;
  CacheView view_;
  /// Keeps the kernels of one call together on the stream.
  std::mutex mutex_;
  Ageing ageing_;
  Window window_;
  /// What the device has of `Tickets::live`.
  std::array<uint8_t, kMaxWindow> sent_live_ = {};
  Deferred<Array> released_;
  cuda::OwnedStream stream_;
};

}  // namespace featcache
