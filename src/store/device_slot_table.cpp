#include "store/device_slot_table.h"

#include "core/arrays.h"
#include "core/buffer.h"
#include "core/completion.h"
#include "core/ids.h"
#include "core/rows.h"

namespace featcache {

DeviceSlotTable::DeviceSlotTable(const CacheLayout& layout, Policy policy, int device)
    : metadata_(allocate_exact(layout.metadata_bytes(), Placement::cuda(device))),
      rows_(allocate_exact(layout.slots() * layout.row_bytes, Placement::cuda(device))),
      total_misses_(allocate_exact(sizeof(int64_t), Placement::cuda(device))),
      view_(layout, metadata_.get(), rows_.get()),
      ageing_(policy, layout.slots()),
      window_(layout.window_ids()),
      stream_(device) {
  cuda::fill(metadata_.get(), 0, layout.metadata_bytes(), stream_);
  cuda::fill(total_misses_.get(), 0, sizeof(int64_t), stream_);
}

void DeviceSlotTable::unpin_released() {
  for (const Array& slots : released_.take_finished())
    unpin_cuda(view_, elements<int32_t>(slots), slots.size(), stream_);
}

DeviceUses DeviceSlotTable::advance_window() {
  if (!upcoming_) return {};
  const auto send_tickets = [this] {
    const Tickets tickets = window_.tickets();
    if (!std::equal(sent_live_.begin(), sent_live_.end(), tickets.live)) {
      const Array staged = Array::empty({kMaxWindow}, kUInt8, Placement::pinned());
      std::copy_n(tickets.live, kMaxWindow, elements<uint8_t>(staged));
      cuda::copy(upcoming_.get(), staged.data(), kMaxWindow, stream_);
      note_use(staged, stream_);
      std::copy_n(tickets.live, kMaxWindow, sent_live_.begin());
    }
    return DeviceUses{reinterpret_cast<uint32_t*>(upcoming_.get() + kMaxWindow),
                      {reinterpret_cast<const uint8_t*>(upcoming_.get()), tickets.first}};
  };
  // A hint that cannot be passed on, for lack of memory, is only lost.
  DeviceUses upcoming;
  error_of([&] {
    window_.advance([&](Window::Batch& batch) {
      const Array host_ids = std::exchange(batch.ids, {});
      const Array ids = upload_ids(host_ids, {Feature::kNoRowCount, "id", "rows"}, host_ids.dtype(),
                                   cuda::device_of(stream_), stream_);
      add_uses_cuda(view_, send_tickets(), id_span(ids), batch.count, batch.ticket, stream_);
    });
    if (!window_.empty()) upcoming = send_tickets();
  });
  return upcoming;
}

void DeviceSlotTable::announce(const AnnouncementToken& token, const Array& ids) {
  const std::lock_guard lock(mutex_);
  if (!upcoming_) {
    const int64_t bytes = kMaxWindow + view_.sets * view_.uses_per_set * int64_t{sizeof(uint32_t)};
    const std::shared_ptr<std::byte> memory = allocate_exact(bytes, Placement::cuda(cuda::device_of(stream_)));
    cuda::fill(memory.get(), 0, bytes, stream_);
    upcoming_ = memory;
  }
  window_.add(token, ids);
  advance_window();
}

AnnouncementToken DeviceSlotTable::arrive(const ArrayView& ids) {
  const std::lock_guard lock(mutex_);
  return window_.arrive(ids);
}

int64_t DeviceSlotTable::announced_ids() {
  const std::lock_guard lock(mutex_);
  advance_window();
  return window_.announced_ids();
}

Array DeviceSlotTable::cached_ids() {
  const Array metadata = Array::empty({view_.metadata_bytes()}, kUInt8);
  {
    const std::lock_guard lock(mutex_);
    cuda::copy(elements<void>(metadata), metadata_.get(), metadata.size(), stream_);
  }
  cuda::synchronize(stream_);
  return keys_by_score(CacheView(view_, elements<std::byte>(metadata), nullptr));
}

void DeviceSlotTable::look_up(const DeviceBatch& batch) {
  const std::lock_guard lock(mutex_);
  unpin_released();
  if (ageing_.start_batch(batch.count)) halve_scores_cuda(view_, stream_);
  look_up_cuda(view_, ageing_.scoring(), batch, reinterpret_cast<int64_t*>(total_misses_.get()), stream_);
}

void DeviceSlotTable::complete(const DeviceBatch& batch, const MissSource& source, bool gather) {
  const std::lock_guard lock(mutex_);
  admit_cuda(view_, ageing_.scoring(), advance_window(), batch, source.max_misses, stream_);
  copy_rows_cuda(
      {.rows = {source.rows, source.by_id ? IdSpan::of(batch.miss_ids) : IdSpan(),
                RowMap::listed_among(batch.miss_targets, batch.overflow), source.max_misses, batch.row_bytes},
       .device_count = &batch.summary->misses,
       .over_bus = true},
      stream_);
  // Unpinning may come before the gather, as the lock keeps other admissions out until both are queued.
  finish_batch_cuda(view_, batch, gather, stream_);
  if (!gather) return;
  copy_rows_cuda({{.from = RowMap::listed(batch.addresses),
                   .to = batch.overflow,
                   .count = batch.count,
                   .row_bytes = batch.row_bytes}},
                 stream_);
}

void DeviceSlotTable::update(const Update& update) {
  constexpr int64_t kPinnedBytesPerPart = int64_t{64} << 20;
  if (view_.sets == 0) return;
  const int64_t step = ceil_div(kPinnedBytesPerPart, view_.row_bytes + 16);
  cuda::Event before_last;
  for (int64_t begin = 0; begin < update.size(); begin += step) {
    const int64_t end = std::min(begin + step, update.size());
    if (begin > 0) std::exchange(before_last, cuda::Event(stream_)).wait();
    update_part(
        {slice(update.ids, begin, end), slice(update.positions, begin, end), update.values, update.values_stay});
  }
}

void DeviceSlotTable::update_part(const Update& part) {
  const int64_t count = part.size();
  const Placement device = Placement::cuda(cuda::device_of(stream_));
  const Array slots = Array::empty({count}, kInt32, device, stream_);
  const Array targets = make_records<std::byte*>(count, device, stream_);
  const Array ids = upload_ids(part.ids, {Feature::kNoRowCount, "id", "rows"}, kInt64, device.device, stream_);
  Array values = part.values;
  Array positions;
  RowCopy rows{{}, {}, RowMap::listed(targets.data()), count, view_.row_bytes};
  if (part.values_stay) {
    positions = Array::copy_of(part.positions, Placement::pinned());
    rows.ids = id_span(positions);
  } else {
    values = Array::empty({count, view_.row_bytes}, kUInt8, Placement::pinned());
    copy_rows(part.copy_to(rows_of(values)));
  }
  rows.from = rows_of(values);

  const DeviceUpdate update{elements<int64_t>(ids), static_cast<int32_t>(count), elements<int32_t>(slots),
                            elements<std::byte*>(targets)};
  const std::lock_guard lock(mutex_);
  unpin_released();
  claim_for_update_cuda(view_, update, stream_);
  copy_rows_cuda({.rows = rows, .over_bus = true}, stream_);
  note_use(values, stream_);
  note_use(positions, stream_);
  unpin_cuda(view_, update.slots, count, stream_);
}

void DeviceSlotTable::clear() {
  const std::lock_guard lock(mutex_);
  cuda::fill(view_.all_tags, kEmptyTag, view_.sets * view_.tag_stride, stream_);
}

void DeviceSlotTable::release(Array slots, std::vector<cuda::Event> events) {
  released_.add(std::move(slots), std::move(events));
}

int64_t DeviceSlotTable::misses() const {
  int64_t misses = 0;
  cuda::copy(&misses, total_misses_.get(), sizeof misses, stream_);
  cuda::synchronize(stream_);
  return misses;
}

}  // namespace featcache
