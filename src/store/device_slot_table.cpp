#include "store/device_slot_table.h"

#include "core/arrays.h"
#include "core/buffer.h"
#include "core/rows.h"

namespace featcache {

DeviceSlotTable::DeviceSlotTable(const CacheLayout& layout, Policy policy, int device)
    : metadata_(allocate_exact(layout.metadata_bytes(), Placement::cuda(device))),
      rows_(allocate_exact(layout.slots() * layout.row_bytes, Placement::cuda(device))),
      total_misses_(allocate_exact(sizeof(int64_t), Placement::cuda(device))),
      view_(layout, metadata_.get(), rows_.get()),
      ageing_(policy, layout.slots()),
      stream_(device) {
  cuda::fill(metadata_.get(), 0, layout.metadata_bytes(), stream_);
  cuda::fill(total_misses_.get(), 0, sizeof(int64_t), stream_);
}

void DeviceSlotTable::unpin_released() {
  for (const Array& slots : released_.take_finished())
    unpin_cuda(view_, elements<int32_t>(slots), slots.size(), stream_);
}

void DeviceSlotTable::look_up(const DeviceBatch& batch) {
  const std::lock_guard lock(mutex_);
  unpin_released();
  if (ageing_.start_batch(batch.count)) halve_scores_cuda(view_, stream_);
  look_up_cuda(view_, ageing_.scoring(), batch, reinterpret_cast<int64_t*>(total_misses_.get()), stream_);
}

void DeviceSlotTable::complete(const DeviceBatch& batch, const MissSource& source, bool gather) {
  const std::lock_guard lock(mutex_);
  admit_cuda(view_, ageing_.scoring(), batch, source.max_misses, stream_);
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
