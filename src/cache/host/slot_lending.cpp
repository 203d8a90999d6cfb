// The part of the slot table that serves a scan: lending ways, reserving the rows that stay, and adopting new ones.
#include <algorithm>

#include "cache/host/slot_search.h"
#include "cache/host/slot_table.h"
#include "runtime/ids.h"

namespace featcache {

void SlotTable::keep_at_most_ways(int32_t ways) {
  const Lock lock(mutex_);
  if (ways < slots_.ways()) slots_.lend_ways_from(ways);
  wanted_ways_ = std::min(wanted_ways_, ways);
  charge_.set(allocated_bytes());
}

void SlotTable::take_back_ways(int32_t ways) noexcept {
  const Lock lock(mutex_);
  if (ways <= wanted_ways_) return;
  wanted_ways_ = ways;
  place_free_rows();
}

void SlotTable::place_free_rows() noexcept {
  while (slots_.ways() < wanted_ways_ && pool_.free_rows() >= view_.sets) slots_.take_back_a_way();
  // While batches keep coming, the free rows rise and fall by about one batch, and none are given back for that.
  if (slots_.ways() == wanted_ways_) pool_.give_back_spares(unreleased_ > 0 ? 2 * last_batch_ids_ : 0, view_.all_slots);
}

void SlotTable::set_members(MemberNumbers members) noexcept {
  const Lock lock(mutex_);
  slots_.set_members(members);
}

Array SlotTable::reserve_cached(const Array& ids, uint16_t member) {
  constexpr int64_t kIdsAtOnce = 8 * kGroup;
  const Array uncached = make_records<uint32_t>(ids.size());
  auto* next = elements<uint32_t>(uncached);
  const IdSpan given = id_span(ids);
  const Lock lock(mutex_);
  for (int64_t first = 0; first < ids.size(); first += kIdsAtOnce) {
    int64_t keys[kIdsAtOnce];
    Home homes[kIdsAtOnce];
    int32_t slots[kIdsAtOnce];
    const int64_t count = std::min(kIdsAtOnce, ids.size() - first);
    for (int64_t i = 0; i < count; ++i) keys[i] = given[first + i];
    find_slots(view_, slots_.uses_second_sets(), keys, count, homes, slots);
    int64_t hits = 0;
    for (int64_t i = 0; i < count; ++i) {
      *next = static_cast<uint32_t>(keys[i]);
      next += slots[i] == kNoSlot ? 1 : 0;
      slots[hits] = slots[i];
      hits += slots[i] != kNoSlot ? 1 : 0;
    }
    for (const int32_t slot : std::span(slots, hits)) slots_.reserve(slot, member);
  }
  return slice(uncached, 0, next - elements<uint32_t>(uncached));
}

void SlotTable::open_scanned_batch() noexcept {
  const Lock lock(mutex_);
  ++unreleased_;
}

void SlotTable::take_free_rows(std::span<const std::span<int32_t>> lists) {
  int64_t count = 0;
  for (const std::span<int32_t> list : lists) count += std::ssize(list);
  unpin_released();
  const Lock lock(mutex_);
  provide_spares(count, Purpose::kLease);
  for (const std::span<int32_t> list : lists) {
    for (int32_t& row : list) row = pool_.has_free_row() ? pool_.take_free_row(1, kNoSlot) : kNoSlot;
  }
}

void SlotTable::adopt(std::span<const ScannedRow> rows, const std::function<bool(int64_t)>& is_updated) {
  const Lock lock(mutex_);
  slots_.start_batch(std::ssize(rows), /*looks_ahead=*/true);
  if (slots_.has_residents()) return;
  for (size_t first = 0; first < rows.size(); first += kGroup) {
    const std::span group = rows.subspan(first, std::min<size_t>(kGroup, rows.size() - first));
    Home homes[kGroup];
    for (size_t i = 0; i < group.size(); ++i) slots_.prefetch_for_offer(homes[i] = view_.home(group[i].id));
    for (size_t i = 0; i < group.size(); ++i)
      slots_.offer(group[i].id, homes[i], group[i].row, [&] { return !is_updated(group[i].id); });
  }
}

}  // namespace featcache
