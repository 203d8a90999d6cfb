#include "cache/gpu/device_slot_table.h"

#include <atomic>
#include <bit>

#include "base/completion.h"
#include "runtime/arrays.h"
#include "runtime/buffer.h"
#include "runtime/ids.h"
#include "runtime/rows.h"

namespace featcache {

/// While it lives, work that is queued on its stream follows that of all earlier turns, and precedes that of later
/// ones. The table's lock must be held for as long.
class DeviceSlotTable::Turn {
 public:
  Turn(DeviceSlotTable& table, Stream work, const cuda::Event& inputs = {}) REQUIRES(table.mutex_)
      : table_(table), work_(work) {
    table.last_turn_.precede(work);
    inputs.precede(work);
    if (inputs.is_on_users_stream()) table.user_work_ = inputs;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  // If the end cannot be recorded then the device has failed, and runs nothing more.
  ~Turn() {
    if (!ended_) static_cast<void>(error_of([this] { end(); }));
  }

  /// Nothing more may be queued in this turn.
  cuda::Event end() {
    table_.mutex_.assume_held();
    ended_ = true;
    table_.last_turn_ = cuda::Event(work_);
    if (table_.last_turn_.is_on_users_stream()) table_.user_work_ = table_.last_turn_;
    return table_.last_turn_;
  }

 private:
  DeviceSlotTable& table_;
  Stream work_;
  bool ended_ = false;
};

DeviceSlotTable::DeviceSlotTable(const CacheLayout& layout, Policy policy, int device,
                                 std::shared_ptr<HintErrors> hint_errors)
    : device_(device),
      hint_errors_(std::move(hint_errors)),
      metadata_(allocate_exact(layout.metadata_bytes(), Placement::cuda(device))),
      rows_(allocate_exact(layout.slots() * layout.row_bytes, Placement::cuda(device))),
      state_(allocate_exact(sizeof(CacheState), Placement::cuda(device))),
      report_(allocate_exact(sizeof(CacheReport), Placement::pinned())),
      cache_{CacheView(layout, metadata_.get(), rows_.get()), reinterpret_cast<CacheState*>(state_.get()),
             reinterpret_cast<CacheReport*>(report_.get())},
      stream_(device),
      ageing_(policy, layout),
      window_(layout.window_ids()),
      charge_(MemoryUse::kCache, Placement::cuda(device), layout.metadata_bytes() + layout.slots() * layout.row_bytes) {
  *cache_.report = {};
  cuda::fill(metadata_.get(), 0, layout.metadata_bytes(), stream_);
  cuda::fill(state_.get(), 0, sizeof(CacheState), stream_);
  last_update_ = last_turn_ = cuda::Event(stream_);
}

bool DeviceSlotTable::is_held_up(std::optional<uint64_t> awaited_stream) {
  const Lock lock(mutex_);
  return user_work_.stream_id() != awaited_stream && !user_work_.reached();
}

bool DeviceSlotTable::is_hitting() const { return __atomic_load_n(&cache_.report->missing, __ATOMIC_RELAXED) == 0; }

void DeviceSlotTable::unpin_released(Stream work) {
  for (const Array& slots : released_.take_finished()) unpin(slots, work);
}

void DeviceSlotTable::unpin(const Array& slots, Stream work) {
  note_use(slots, work);
  unpin_cuda(cache_, elements<int32_t>(slots), slots.size(), work);
}

DeviceUses DeviceSlotTable::current_uses() const {
  if (window_.empty()) return {};
  const LiveBatches live_batches = window_.live_batches();
  auto* uses = reinterpret_cast<uint32_t*>(upcoming_.get());
  DeviceUses upcoming{uses, reinterpret_cast<uint16_t*>(uses + cache_.sets * cache_.uses_per_set), live_batches.first};
  for (uint32_t distance = 0; distance < kMaxWindow; ++distance)
    upcoming.live[distance / 32] |= uint32_t{live_batches.live[(live_batches.first + distance) % kMaxWindow]}
                                    << distance % 32;
  return upcoming;
}

DeviceUses DeviceSlotTable::advance_window(Stream work) {
  hint_errors_->attempt([&] {
    mutex_.assume_held();
    window_.advance([&](Window::Batch& batch) {
      mutex_.assume_held();
      Array ids = std::exchange(batch.ids, {});
      if (!ids.placement().on_device()) ids = queue_copy(ids, device_, work);
      note_use(ids, work);
      add_uses_cuda(cache_, current_uses(), id_span(ids), batch.count, batch.sequence, work);
    });
  });
  return current_uses();
}

void DeviceSlotTable::announce(const AnnouncedBatch& batch, const Array& ids) {
  const Lock lock(mutex_);
  const Turn turn(*this, stream_);
  if (!upcoming_) {
    const int64_t bytes =
        cache_.sets * cache_.uses_per_set * int64_t{sizeof(uint32_t)} + cache_.slots() * int64_t{sizeof(uint16_t)};
    const std::shared_ptr<std::byte> memory = allocate_exact(bytes, Placement::cuda(device_));
    cuda::fill(memory.get(), 0, bytes, stream_);
    upcoming_ = memory;
    charge_.set(charge_.bytes() + bytes);
  }
  window_.add(batch, ids);
  advance_window(stream_);
}

void DeviceSlotTable::arrive(const AnnouncedBatch& batch) {
  const Lock lock(mutex_);
  window_.arrive(batch);
  was_announced_ = static_cast<bool>(batch);
}

int64_t DeviceSlotTable::held_bytes() {
  const Lock lock(mutex_);
  return charge_.bytes() + repeat_table_.size() * int64_t{sizeof(uint64_t)};
}

int64_t DeviceSlotTable::announced_ids() {
  const Lock lock(mutex_);
  window_.forget_withdrawn();
  return window_.announced_ids();
}

void DeviceSlotTable::take_shadowed_keys() {
  for (uint32_t taken = 0; taken < kShadowedKeysInARing; ++taken, ++next_shadowed_key_) {
    const std::atomic_ref entry(cache_.report->shadowed_keys[next_shadowed_key_ % kShadowedKeysInARing]);
    const uint64_t key_plus_one = entry.load(std::memory_order_relaxed);
    if (key_plus_one == 0) return;
    entry.store(0, std::memory_order_relaxed);
    ageing_.note_shadowed(key_plus_one - 1);
  }
}

MissCounts* DeviceSlotTable::queue_look_up(const DeviceBatch& batch, const DeviceUses& upcoming, Stream work) {
  const int64_t entries = std::bit_ceil(2 * static_cast<uint32_t>(batch.count));
  // Before the numbers wrap around, the old entries must go. The next number stays odd or even as it would have been.
  if (look_ups_ == UINT32_MAX) {
    repeat_table_ = {};
    look_ups_ = 1;
  }
  if (repeat_table_.size() < entries) {
    const Array larger = Array::empty({entries}, kUInt64, Placement::cuda(device_), work);
    cuda::fill(elements<void>(larger), 0, byte_size(larger.shape(), kUInt64), work);
    repeat_table_ = larger;
  }
  note_use(repeat_table_, work);
  unpin_released(work);
  take_shadowed_keys();
  if (const int bits = ageing_.start_batch(batch.count, std::exchange(was_announced_, false) || !window_.empty()))
    shrink_scores_cuda(cache_, bits, work);
  look_up_cuda(cache_, ageing_.scoring(), upcoming, batch,
               {elements<uint64_t>(repeat_table_), static_cast<uint32_t>(entries - 1), look_ups_ + 1}, work);
  return &cache_.state->counts[++look_ups_ % 2];
}

cuda::Event DeviceSlotTable::read_in_place(const DeviceBatch& batch, const RowMap& table, Stream work,
                                           const cuda::Event& inputs) {
  const Lock lock(mutex_);
  Turn turn(*this, work, inputs);
  if (batch.count == 0) return turn.end();
  const DeviceUses upcoming = advance_window(work);
  MissCounts* counts = queue_look_up(batch, upcoming, work);
  fetch_misses_cuda(cache_, ageing_.scoring(), upcoming, batch, counts, {.rows = table, .by_id = true}, work);
  return turn.end();
}

cuda::Event DeviceSlotTable::look_up(const DeviceBatch& batch, const MissList& list, const cuda::Event& inputs) {
  const Lock lock(mutex_);
  Turn turn(*this, stream_, inputs);
  list.on_host[0] = 0;
  if (batch.count > 0)
    list_misses_cuda(cache_, batch, queue_look_up(batch, advance_window(stream_), stream_), list, stream_);
  return turn.end();
}

cuda::Event DeviceSlotTable::fetch_misses(const DeviceBatch& batch, const MissList& list, const MissSource& source) {
  const Lock lock(mutex_);
  Turn turn(*this, stream_);
  fetch_misses_cuda(cache_, ageing_.scoring(), advance_window(stream_), batch, list.kept, source, stream_);
  return turn.end();
}

cuda::Event DeviceSlotTable::peek(const DeviceBatch& batch, const RowMap& table, Stream work) {
  const Lock lock(mutex_);
  captured_ |= cuda::stream_info(work).capturing;
  // A peek may take a cached row from the table, which must then be up to date until the peek has ended.
  if (may_have_changes_) queue_write_back(stream_);
  const cuda::Event must_precede[] = {last_update_, last_write_back_};
  const DeviceCache cache = cache_;
  const Unlock unlock(mutex_);
  for (const cuda::Event& event : must_precede) event.precede(work);
  peek_cuda(cache, batch, table, work);
  cuda::Event end(work);
  peeks_.add(end);
  return end;
}

void DeviceSlotTable::allow_changes(const RowMap& table) {
  const int64_t bytes = (cache_.slots() + 1) * int64_t{sizeof(uint64_t)};
  const Lock lock(mutex_);
  const Turn turn(*this, stream_);
  changed_keys_ = allocate_exact(bytes, Placement::cuda(device_));
  cuda::fill(changed_keys_.get(), 0, bytes, stream_);
  charge_.set(charge_.bytes() + bytes);
  cache_.changes = {.keys = reinterpret_cast<uint64_t*>(changed_keys_.get()), .table = table, .state_table = {}};
}

void DeviceSlotTable::set_state(const RowMap& state_table, int64_t state_bytes) {
  write_back();
  const Lock lock(mutex_);
  DeviceChanges& changes = cache_.changes;
  state_slots_ = allocate_exact(cache_.slots() * state_bytes, Placement::cuda(device_));
  charge_.set(charge_.bytes() + cache_.slots() * (state_bytes - changes.state_bytes));
  changes = {changes.keys, changes.table, state_table, state_slots_.get(), state_bytes};
}

cuda::Event DeviceSlotTable::change(Stream work, const std::function<void(const DeviceCache&)>& queue) {
  const Lock lock(mutex_);
  Turn turn(*this, work);
  peeks_.precede(work);
  // A pinned row cannot change in its slot. The host runs ahead of the device, so the leases of this very step's
  // forward pass are seldom seen to be finished yet.
  for (const Array& slots : released_.take_all_behind(work)) unpin(slots, work);
  may_have_changes_ = true;
  queue(cache_);
  return turn.end();
}

void DeviceSlotTable::queue_write_back(Stream work) {
  Turn turn(*this, work);
  write_back_cuda(cache_, work);
  last_write_back_ = turn.end();
  may_have_changes_ = false;
}

void DeviceSlotTable::write_back() {
  const cuda::DeviceScope scope(device_);
  const Lock lock(mutex_);
  if (may_have_changes_) queue_write_back(stream_);
  const cuda::Event written = last_write_back_;
  const Unlock unlock(mutex_);
  written.wait();
}

void DeviceSlotTable::update(const Update& update) {
  constexpr int64_t kPinnedBytesPerPart = int64_t{64} << 20;
  if (cache_.sets == 0) return;
  const int64_t step = ceil_div(kPinnedBytesPerPart, cache_.row_bytes + 16);
  cuda::Event before_last;
  for (int64_t begin = 0; begin < update.size(); begin += step) {
    const int64_t end = std::min(begin + step, update.size());
    if (begin > 0) std::exchange(before_last, cuda::Event(stream_)).wait();
    update_part(update.part(begin, end));
  }
  const Lock lock(mutex_);
  const cuda::Event must_end = captured_ ? last_update_ : cuda::Event();
  const Unlock unlock(mutex_);
  must_end.wait();
}

void DeviceSlotTable::update_part(const Update& part) {
  const int64_t count = part.size();
  const Array slots = Array::empty({count}, kInt32, Placement::cuda(device_), stream_);
  const Array must_move = Array::empty({count}, kUInt8, Placement::cuda(device_), stream_);
  const Array ids = queue_copy(part.ids, device_, stream_);
  Array values = part.values;
  Array positions;
  if (part.values_stay) {
    positions = Array::copy_of(part.positions, Placement::pinned());
  } else {
    values = Array::empty({count, cache_.row_bytes}, kUInt8, Placement::pinned());
    copy_rows(part.copy_to(rows_of(values)));
  }

  const Lock lock(mutex_);
  Turn turn(*this, stream_);
  unpin_released(stream_);
  update_cuda(cache_, current_uses(),
              {elements<int64_t>(ids), static_cast<int32_t>(count), rows_of(values), id_span(positions),
               elements<int32_t>(slots), elements<uint8_t>(must_move)},
              stream_);
  last_update_ = turn.end();
  note_use(values, last_update_);
  note_use(positions, last_update_);
}

void DeviceSlotTable::clear() {
  const Lock lock(mutex_);
  if (may_have_changes_) queue_write_back(stream_);
  Turn turn(*this, stream_);
  peeks_.precede(stream_);
  cuda::fill(cache_.all_tags, kEmptyTag, cache_.sets * cache_.tag_stride, stream_);
  last_update_ = turn.end();
  if (captured_) last_update_.wait();
}

void DeviceSlotTable::release(Array slots, std::vector<cuda::Event> events) {
  released_.add(std::move(slots), std::move(events));
}

CacheTotals DeviceSlotTable::totals() {
  peeks_.wait();
  const Lock reporting(totals_mutex_);
  const auto queue_report = [this] {
    const Lock lock(mutex_);
    Turn turn(*this, stream_);
    report_totals_cuda(cache_, stream_);
    return turn.end();
  };
  queue_report().wait();
  return cache_.report->totals;
}

Array DeviceSlotTable::cached_ids() {
  const Array metadata = Array::empty({cache_.metadata_bytes()}, kUInt8);
  {
    const Lock lock(mutex_);
    const Turn turn(*this, stream_);
    cuda::copy(elements<void>(metadata), metadata_.get(), metadata.size(), stream_);
  }
  cuda::synchronize(stream_);
  return keys_by_score(CacheView(cache_, elements<std::byte>(metadata), nullptr));
}

void DeviceSlotTable::wait() {
  const Lock lock(mutex_);
  const cuda::Event last = last_turn_;
  const Unlock unlock(mutex_);
  last.wait_quietly();
  peeks_.wait();
}

}  // namespace featcache
