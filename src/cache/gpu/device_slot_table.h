// The GPU cache's slots, and the order in which they change.
//
// Calls take turns: the kernels of each wait for those of the one before, through an event if that used another stream.
// So a turn on a user's stream, which may have a long queue, holds up all later turns. A read can ask whether it would
// be held up, and `peek` instead, which needs no turn.
//
// A slot is *empty* or *tagged*, and has a count of pins either way. Invariants, between turns:
//  - A tagged slot holds the current row of its key, and no other tagged slot has that key.
//  - The row of a pinned slot never changes. An update empties such a slot, and puts the new row in another.
//  - A slot is taken only when its row is at hand, so none is ever waiting to be filled.
//  - Under write-back, a changed slot is tagged. It is written to the table before it goes to another key.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "cache/ageing.h"
#include "cache/gpu/gpu_cache_kernels.h"
#include "cache/plan/window.h"
#include "featcache/array.h"
#include "runtime/deferred.h"
#include "runtime/memory_account.h"
#include "storage/update.h"
#include "table/hint_errors.h"

namespace featcache {

/// Any thread may call any method, with the device current. Only `totals`, `cached_ids`, `wait`, `write_back`, the
/// destructor and some updates wait for the device. Methods that return an event return the end of their work.
class DeviceSlotTable {
 public:
  DeviceSlotTable(const CacheLayout& layout, Policy policy, int device, std::shared_ptr<HintErrors> hint_errors);
  DeviceSlotTable(const DeviceSlotTable&) = delete;
  DeviceSlotTable& operator=(const DeviceSlotTable&) = delete;
  ~DeviceSlotTable() { wait(); }

  [[nodiscard]] const CacheLayout& layout() const { return cache_; }
  /// The cache's own, on which all work runs that is given no stream.
  [[nodiscard]] Stream stream() const { return stream_; }

  /// Ids on the device must be complete.
  void announce(const AnnouncedBatch& batch, const Array& ids);
  /// Says that the look-up of this batch is next.
  void arrive(const AnnouncedBatch& batch);
  [[nodiscard]] int64_t announced_ids();

  /// Whether a turn would wait for a user's stream, other than the one with this id.
  [[nodiscard]] bool is_held_up(std::optional<uint64_t> awaited_stream);
  /// Whether the last `read_in_place` that has run had no miss. It does not wait, so its answer may be out of date.
  [[nodiscard]] bool is_hitting() const;

  /// Serves a batch from the slots and a pinned table, on `work`, once `inputs` is reached. The caller must `release`
  /// a lease's slots.
  cuda::Event read_in_place(const DeviceBatch& batch, const RowMap& table, Stream work, const cuda::Event& inputs);
  /// The same in two steps, for misses that the host must get in between.
  cuda::Event look_up(const DeviceBatch& batch, const MissList& list, const cuda::Event& inputs);
  cuda::Event fetch_misses(const DeviceBatch& batch, const MissList& list, const MissSource& source);
  /// As `read_in_place`, but out of turn, so it caches nothing and pins nothing. `work` may be capturing.
  cuda::Event peek(const DeviceBatch& batch, const RowMap& table, Stream work);

  /// Gives the cached rows their new values; only those cross the bus. The update is used only during the call, unless
  /// its values stay. For a large one, this waits for all but its last parts.
  void update(const Update& update);
  /// Starts write-back to a table in pinned memory, with no optimiser state. Before any other call.
  void allow_changes(const RowMap& table);
  /// Writes back, and then gives each slot room for the state of its row, whose table lies in pinned memory.
  void set_state(const RowMap& state_table, int64_t state_bytes);
  /// Calls `queue` in a turn on `work`, once released slots are unpinned. It may queue kernels that change slots.
  cuda::Event change(Stream work, const std::function<void(const DeviceCache&)>& queue);
  /// Returns once the tables have all that was changed.
  void write_back();

  /// Writes back, and retires every slot.
  void clear();
  /// Unpins the slots, once the events are reached. It needs no device to be current.
  void release(Array slots, std::vector<cuda::Event> events = {});

  [[nodiscard]] CacheTotals totals();
  [[nodiscard]] Array cached_ids();
  [[nodiscard]] int64_t held_bytes();
  /// For all work so far. It needs no device to be current.
  void wait();

 private:
  class Turn;

  // These need a turn on their stream.
  void unpin_released(Stream work) REQUIRES(mutex_);
  void unpin(const Array& slots, Stream work) REQUIRES(mutex_);
  /// Brings the device's view of the window up to date, and returns it.
  DeviceUses advance_window(Stream work) REQUIRES(mutex_);
  /// Returns the look-up's counts.
  MissCounts* queue_look_up(const DeviceBatch& batch, const DeviceUses& upcoming, Stream work) REQUIRES(mutex_);

  /// It takes a turn of its own.
  void queue_write_back(Stream work) REQUIRES(mutex_);
  [[nodiscard]] DeviceUses current_uses() const REQUIRES(mutex_);
  /// Those that earlier look-ups have reported by now.
  void take_shadowed_keys() REQUIRES(mutex_);
  void update_part(const Update& part);

  int device_;
  std::shared_ptr<HintErrors> hint_errors_;
  std::shared_ptr<std::byte> metadata_;
  std::shared_ptr<std::byte> rows_;
  std::shared_ptr<std::byte> state_;
  std::shared_ptr<std::byte> report_;
  /// For `cache_.changes`, which only a holder of the lock may use.
  std::shared_ptr<std::byte> changed_keys_;
  std::shared_ptr<std::byte> state_slots_;
  DeviceCache cache_;
  cuda::OwnedStream stream_;
  Deferred<Array> released_;
  StreamEnds peeks_;
  /// Held from asking for CacheReport::totals until they are read.
  Mutex totals_mutex_;

  /// It also keeps the kernels of one turn together.
  Mutex mutex_;
  cuda::Event last_turn_ GUARDED_BY(mutex_);
  /// The last point on a user's stream that the turns wait for.
  cuda::Event user_work_ GUARDED_BY(mutex_);
  /// Before this point slots may hold rows that are out of date, which a peek must not serve.
  cuda::Event last_update_ GUARDED_BY(mutex_);
  /// A peek was captured in a CUDA graph. Its replays wait for no event, so each update must end before it returns.
  bool captured_ GUARDED_BY(mutex_) = false;
  /// A `change` has been queued since the last write-back, which ends at the event.
  bool may_have_changes_ GUARDED_BY(mutex_) = false;
  cuda::Event last_write_back_ GUARDED_BY(mutex_);
  Ageing ageing_ GUARDED_BY(mutex_);
  uint32_t next_shadowed_key_ GUARDED_BY(mutex_) = 0;
  /// The last read to arrive was announced.
  bool was_announced_ GUARDED_BY(mutex_) = false;
  Window window_ GUARDED_BY(mutex_);
  /// Made at the first announcement: the uses, and then the next use of each slot.
  std::shared_ptr<std::byte> upcoming_ GUARDED_BY(mutex_);
  /// The entries of the RepeatFinder. It grows with the batches.
  Array repeat_table_ GUARDED_BY(mutex_);
  uint32_t look_ups_ GUARDED_BY(mutex_) = 0;
  MemoryCharge charge_ GUARDED_BY(mutex_);
};

}  // namespace featcache
