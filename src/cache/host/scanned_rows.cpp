#include "cache/host/scanned_rows.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "base/thread_pool.h"
#include "runtime/ids.h"

namespace featcache {

void ServedAbove::set_streak(int64_t id, unsigned streak) {
  std::atomic<uint8_t>& four = streaks_[id / 4];
  const auto shift = static_cast<unsigned>(id % 4 * 2);
  four.store((four.load(std::memory_order_relaxed) & ~(3U << shift)) | streak << shift, std::memory_order_relaxed);
}

void ServedAbove::note_batch(std::span<const uint64_t> asked_keys, std::span<const uint32_t> unasked) {
  const Lock lock(mutex_);
  if (streaks_.empty() && unasked.empty()) return;
  if (streaks_.empty()) streaks_ = std::vector<std::atomic<uint8_t>>(ceil_div(num_rows_, 4));
  for (const uint64_t key : asked_keys) set_streak(static_cast<int64_t>(key >> 32), 0);
  for (const uint32_t id : unasked) set_streak(id, std::min(streak_of(streaks_.data(), id) + 1, kLongStreak));
}

ServedAbove::View ServedAbove::view() {
  const Lock lock(mutex_);
  View view;
  view.streaks_ = streaks_.empty() ? nullptr : streaks_.data();
  return view;
}

ScannedRows::ScannedRows(std::shared_ptr<SlotTable> table, const Array& ids, uint16_t member, const HostSource& source,
                         ServedAbove& above)
    : order_(source.info().schema.num_rows, source.scan_lanes()) {
  const Array uncached = table->reserve_cached(ids, member);
  auto* first = elements<uint32_t>(uncached);
  std::transform(first, first + uncached.size(), first, [&](uint32_t id) { return order_.place_of(id); });
  hwy::Sorter()(first, uncached.size(), hwy::SortAscending());
  const ServedAbove::View served = above.view();
  const bool has_updates = source.has_updated_rows();
  auto* last = std::remove_if(first, std::unique(first, first + uncached.size()), [&](uint32_t place) {
    return served.contains(place) || (has_updates && source.is_updated(order_.id_at(place)));
  });
  place_storage_ = Array::copy_of(slice(uncached, 0, last - first));
  places_ = {elements<uint32_t>(place_storage_), static_cast<size_t>(place_storage_.size())};
  rows_ = Array::empty({place_storage_.size()}, kInt32);
  std::ranges::fill(rows(), kNoSlot);
  table->open_scanned_batch();
  table_ = std::move(table);
}

ScannedRows::Others ScannedRows::serve(const Request& request, std::byte** addresses, const HostSource& source,
                                       ServedAbove& above) {
  const int64_t count = request.ids.size();
  const Array key_storage = make_records<uint64_t>(count);
  const std::span keys(elements<uint64_t>(key_storage), count);
  for (uint64_t position = 0; const int64_t id : request.ids.values<int64_t>()) {
    keys[position] = uint64_t{order_.place_of(id)} << 32 | position;
    ++position;
  }
  hwy::Sorter()(keys.data(), keys.size(), hwy::SortAscending());

  const Others others{Array::empty({count}, kInt64), Array::empty({count}, kInt64)};
  int64_t num_others = 0;
  PooledList<ScannedRow> served(std::ssize(places_));
  PooledList<uint32_t> unasked(std::ssize(places_));
  const SlotTable& table = *table_;
  const std::span<const int32_t> own_rows = rows();
  const bool has_updates = source.has_updated_rows();
  const ScanOrder order = order_;
  size_t next = 0;
  // The row of the id before, for its repeats.
  ScannedRow last{0, kNoSlot};
  for (const uint64_t key : keys) {
    const auto place = static_cast<uint32_t>(key >> 32);
    const uint32_t id = order.id_at(place);
    for (; next < places_.size() && places_[next] < place; ++next) unasked.push_back(places_[next]);
    if (next < places_.size() && places_[next] == place) {
      last = {id, has_updates && source.is_updated(id) ? kNoSlot : own_rows[next]};
      ++next;
      if (last.row != kNoSlot) served.push_back(last);
    }
    if (last.id == id && last.row != kNoSlot) {
      addresses[static_cast<uint32_t>(key)] = table.address(last.row);
    } else {
      elements<int64_t>(others.ids)[num_others] = id;
      elements<int64_t>(others.positions)[num_others++] = static_cast<uint32_t>(key);
    }
  }
  for (; next < places_.size(); ++next) unasked.push_back(places_[next]);

  above.note_batch(keys, unasked);
  if (request.admit) table_->adopt(served, [&](int64_t id) { return source.is_updated(id); });
  return {slice(others.ids, 0, num_others), slice(others.positions, 0, num_others)};
}

void ScannedRows::release(std::vector<cuda::Event> events) noexcept {
  if (table_) run_unattended([&] { std::exchange(table_, nullptr)->release(rows_, std::move(events)); });
}

}  // namespace featcache
