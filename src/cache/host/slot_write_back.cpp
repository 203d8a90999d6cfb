// The part of the slot table that keeps changed rows. All of it runs under the lock, copies included, so that no
// eviction meets a row that is half written.
#include <algorithm>

#include "cache/host/slot_homes.h"
#include "runtime/rows.h"

namespace featcache {

void SlotTable::allow_changes() {
  const Lock lock(mutex_);
  slots_.allow_changes();
}

void SlotTable::evict_to(EvictedRows* evicted) noexcept {
  const Lock lock(mutex_);
  slots_.evict_to(evicted);
}

void SlotTable::keep(const Update& update) {
  const int64_t count = update.size();
  const int64_t* keys = elements<int64_t>(update.ids);
  const auto new_row = [rows = rows_of(update.values), positions = elements<int64_t>(update.positions)](int64_t i) {
    return rows[positions[i]];
  };
  const Array found = Array::empty({count}, kInt32);
  auto* slots = elements<int32_t>(found);
  const Array targets = make_records<std::byte*>(count);
  auto** in_place = elements<std::byte*>(targets);
  PooledList<int64_t> others(count);
  const Homes homes(update.ids);
  unpin_released();

  const Lock lock(mutex_);
  view_.sets > 0 ? homes.find(*this, slots) : static_cast<void>(std::fill_n(slots, count, kNoSlot));
  for (int64_t i = 0; i < count; ++i) {
    const bool stays = slots[i] != kNoSlot && (slots_.state_of(slots[i]) & RowPool::kPins) == 0;
    in_place[i] = stays ? pool_.address(view_.all_slots[slots[i]].row) : nullptr;
    if (!stays) others.push_back(i);
  }
  slots_.evicted().accept(update, others.size());

  // Nothing may fail from here on, and sharing the copy among threads can.
  if (error_of([&] { copy_rows(update.copy_to(RowMap::listed(in_place))); })) {
    for (int64_t i = 0; i < count; ++i) {
      if (in_place[i] != nullptr) std::copy_n(new_row(i), view_.row_bytes, in_place[i]);
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    if (slots[i] != kNoSlot) slots_.set_changed(slots[i], in_place[i] != nullptr);
  }
  // These come before any eviction, which would take the room that was made for them.
  for (const int64_t i : others) slots_.evicted().put(keys[i], new_row(i));
  for (const int64_t i : others) {
    const int32_t row = slots[i] != kNoSlot ? move_to_new_row(keys[i], homes[i]) : kNoSlot;
    if (row == kNoSlot) continue;
    std::copy_n(new_row(i), view_.row_bytes, pool_.address(row));
    pool_.state(row) &= ~RowPool::kFilling;
    pool_.unpin(row);
  }
}

void SlotTable::serve_changed(WantedRows& wanted) {
  if (view_.sets == 0) return;
  const Array ids = wanted.ids();
  const Array found = Array::empty({ids.size()}, kInt32);
  auto* next_slot = elements<int32_t>(found);
  const Homes homes(ids);
  const Lock lock(mutex_);
  homes.find(*this, next_slot);
  wanted.offer_to([&](int64_t /*id*/, std::byte* place) {
    mutex_.assume_held();
    const int32_t slot = *next_slot++;
    if (slot == kNoSlot || !slots_.is_changed(slot)) return false;
    std::copy_n(pool_.address(view_.all_slots[slot].row), view_.row_bytes, place);
    return true;
  });
}

bool SlotTable::hand_over(int64_t& position) noexcept {
  const Lock lock(mutex_);
  while (position < view_.slots() && slots_.try_to_clean(static_cast<int32_t>(position))) ++position;
  return position == view_.slots();
}

void SlotTable::drop_changed() noexcept {
  const Lock lock(mutex_);
  for (int32_t slot = 0; slot < view_.slots(); ++slot) {
    if (!slots_.is_changed(slot)) continue;
    slots_.set_changed(slot, false);
    slots_.retire(slot);
  }
}

}  // namespace featcache
