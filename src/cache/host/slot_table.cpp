#include "cache/host/slot_table.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstring>
#include <unordered_set>

#include "base/fail.h"
#include "base/threads.h"
#include "cache/host/slot_homes.h"
#include "runtime/buffer.h"
#include "runtime/ids.h"
#include "runtime/rows.h"

namespace featcache {
namespace {

/// In Claim::rows while it is made: the key has a slot that this claim cannot use, and is fetched again.
constexpr int32_t kUnshared = -2;
constexpr int64_t kAhead = 8;

Array widened(const Array& ids) {
  return checked_ids(ids, {Feature::kNoRowCount, "id", "rows"}, kInt64, Placement::cpu(), {});
}

}  // namespace

SlotTable::SlotTable(const CacheLayout& layout, Policy policy, Placement where, std::shared_ptr<HintErrors> hint_errors)
    : hint_errors_(std::move(hint_errors)),
      metadata_(allocate_exact(layout.metadata_bytes(), Placement::cpu())),
      view_(layout, metadata_.get(), nullptr),
      pool_(layout, where),
      slots_(view_, pool_, policy),
      window_(layout.window_ids()),
      charge_(MemoryUse::kCache, where),
      wanted_ways_(layout.ways) {
  std::memset(metadata_.get(), 0, layout.metadata_bytes());
  for (int32_t slot = 0; slot < layout.slots(); ++slot) view_.all_slots[slot].row = slot;
  const Lock lock(mutex_);
  charge_.set(allocated_bytes());
}

bool SlotTable::is_busy() {
  if (!mutex_.try_lock()) return true;
  mutex_.unlock();
  return false;
}

std::shared_ptr<Claim> SlotTable::claim(const Request& request, Purpose purpose, const FetchAlone& fetch_alone) {
  const Array& ids = request.ids;
  const int64_t count = ids.size();
  // All memory is taken first, so that nothing throws while slots are half claimed.
  auto claim = std::make_shared<Claim>(ids);
  auto* rows = elements<int32_t>(claim->rows);
  if (view_.sets == 0) {
    std::fill_n(rows, count, kNoSlot);
    for (int64_t i = 0; i < count; ++i) claim->misses.push_back(i);
    return claim;
  }
  std::list<Waiter> waiter(1, {claim, nullptr, nullptr});
  const Homes homes(ids);
  unpin_released();

  const Lock lock(mutex_);
  if (request.announced && wanted_ways_ == view_.ways) provide_spares(count, purpose);
  window_.arrive(request.announced);
  advance_window();
  slots_.start_batch(count, request.announced || !window_.empty());
  // Hits come first, so that no miss evicts a row that this batch needs.
  parallel_for(count, slots_.notes_hits_in_parallel() ? kIdsPerTask : count, [&](int64_t begin, int64_t end) {
    mutex_.assume_held();
    pin_hits(homes, fetch_alone, *claim, begin, end);
  });
  if (request.admit) homes.note_shadowed(slots_.ageing(), [](int64_t /*position*/) { return true; });
  place_misses(homes, purpose, request.admit, *claim);
  ++unfilled_;
  ++unreleased_;
  if (!claim->awaited.empty()) waiters_.splice(waiters_.end(), waiter);
  return claim;
}

Array SlotTable::copy_ready_rows(const Array& ids, const RowMap& out) {
  constexpr int64_t kRowsAtOnce = 16 * kGroup;
  const Array found = Array::empty({ids.size()}, kInt32);
  auto* slots = elements<int32_t>(found);
  const Homes homes(ids);
  {
    const Lock lock(mutex_);
    advance_window();
    // Only its state would tell that a row is still to arrive.
    if (view_.sets == 0 || unfilled_ > 0 || !window_.empty()) return all_ids(ids.size(), kInt64);
    slots_.start_batch(ids.size(), /*looks_ahead=*/false);
    parallel_for(ids.size(), kRowsAtOnce, [&](int64_t begin, int64_t end) {
      mutex_.assume_held();
      std::byte* from[kRowsAtOnce];
      std::byte* to[kRowsAtOnce];
      int64_t count = 0;
      homes.find(*this, slots, begin, end);
      for (int64_t i = begin; i < end; ++i) {
        if (slots[i] == kNoSlot) continue;
        slots_.note_hit(slots[i], homes[i]);
        from[count] = pool_.address(view_.all_slots[slots[i]].row);
        to[count++] = out[i];
      }
      copy_rows({.from = RowMap::listed(from), .to = RowMap::listed(to), .count = count, .row_bytes = view_.row_bytes});
    });
    // The misses are noted when they are claimed.
    homes.note_shadowed(slots_.ageing(), [&](int64_t position) { return slots[position] != kNoSlot; });
  }
  Array left = Array::empty({std::count(slots, slots + ids.size(), kNoSlot)}, kInt64);
  for (int64_t i = 0, count = 0, wanted = left.size(); count < wanted; ++i) {
    if (slots[i] == kNoSlot) elements<int64_t>(left)[count++] = i;
  }
  return left;
}

inline int32_t SlotTable::pin(int32_t slot, const Home& home, Claim& claim) {
  const int32_t row = view_.all_slots[slot].row;
  const std::atomic_ref shared(pool_.state(row));
  uint32_t state = shared.load(std::memory_order_relaxed);
  do {
    if ((state & RowPool::kPins) == RowPool::kPins) return kNoSlot;
  } while (!shared.compare_exchange_weak(state, state + 1, std::memory_order_relaxed));
  if ((state & RowPool::kFilling) != 0) claim.awaited.push_back_shared(row);
  slots_.note_hit(slot, home);
  return row;
}

void SlotTable::pin_hits(const Homes& homes, const FetchAlone& fetch_alone, Claim& claim, int64_t begin, int64_t end) {
  auto* rows = elements<int32_t>(claim.rows);
  for (int64_t first = begin; first < end; first += kGroup) {
    const int64_t last = std::min(end, first + kGroup);
    homes.find(*this, rows, first, last);
    int64_t hits[kGroup];
    int64_t count = 0;
    for (int64_t i = first; i < last; ++i) {
      hits[count] = i;
      count += rows[i] != kNoSlot ? 1 : 0;
    }
    for (const int64_t i : std::span(hits, count)) {
      prefetch(&slots_.state_of(rows[i]));
      slots_.prefetch_next_use(homes[i]);
    }
    for (const int64_t i : std::span(hits, count)) {
      const uint32_t state = std::atomic_ref(slots_.state_of(rows[i])).load(std::memory_order_relaxed);
      const bool unshared = (state & RowPool::kFilling) != 0 && fetch_alone(elements<int64_t>(claim.ids)[i]);
      if (unshared) slots_.note_hit(rows[i], homes[i]);
      const int32_t row = unshared ? kNoSlot : pin(rows[i], homes[i], claim);
      rows[i] = row != kNoSlot ? row : kUnshared;
    }
  }
}

inline int32_t SlotTable::place(uint64_t key, const Home& home, int64_t position, Claim& claim) {
  const int32_t own_slot = slots_.slot_of(key, home);  // An earlier position may have brought it in.
  if (const int32_t row = own_slot != kNoSlot ? pin(own_slot, home, claim) : kNoSlot; row != kNoSlot) return row;
  claim.misses.push_back(position);
  if (own_slot != kNoSlot) return kNoSlot;
  const uint32_t score = slots_.note_miss(home);
  const uint32_t distance = slots_.next_use(home);
  return slots_.admit({key, home, score, distance, retention_of(score, distance)});
}

void SlotTable::place_misses(const Homes& homes, Purpose purpose, bool admit, Claim& claim) {
  const int64_t count = claim.ids.size();
  const int64_t* keys = elements<int64_t>(claim.ids);
  auto* rows = elements<int32_t>(claim.rows);
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count && rows[i + kAhead] == kNoSlot) {
      slots_.prefetch_next_use(homes[i + kAhead]);
      slots_.prefetch_for_admission(keys[i + kAhead], homes[i + kAhead]);
    }
    if (rows[i] >= 0) continue;
    const bool may_get_a_slot = admit && rows[i] != kUnshared;
    if (!may_get_a_slot) claim.misses.push_back(i);
    rows[i] = may_get_a_slot ? place(keys[i], homes[i], i, claim) : kNoSlot;
    // Then the spares are all the memory that announced batches need, however many of their rows are admitted.
    if (rows[i] == kNoSlot && purpose == Purpose::kLease && pool_.has_free_row())
      rows[i] = pool_.take_free_row(RowPool::kFilling | 1, kNoSlot);
  }
}

std::shared_ptr<Claim> SlotTable::claim_for_update(const Array& ids) {
  auto claim = std::make_shared<Claim>(view_.sets > 0 ? ids : slice(ids, 0, 0));
  const int64_t count = claim->ids.size();
  auto* rows = elements<int32_t>(claim->rows);
  if (view_.sets == 0) return claim;
  PooledList<int64_t> moving(count);
  const Homes homes(ids);
  unpin_released();

  const Lock lock(mutex_);
  homes.find(*this, rows);
  ++unfilled_;
  ++unreleased_;
  // Rows that stay where they are come first, so that none of them is evicted by one that moves.
  for (int64_t i = 0; i < count; ++i) {
    if (rows[i] == kNoSlot) continue;
    if (uint32_t& state = slots_.state_of(rows[i]); (state & RowPool::kPins) == 0) {
      state |= RowPool::kFilling | 1;
      rows[i] = view_.all_slots[rows[i]].row;
      claim->misses.push_back(i);
    } else {
      moving.push_back(i);
    }
  }
  for (const int64_t i : moving) {
    rows[i] = move_to_new_row(elements<int64_t>(ids)[i], homes[i]);
    if (rows[i] != kNoSlot) claim->misses.push_back(i);
  }
  return claim;
}

int32_t SlotTable::move_to_new_row(uint64_t key, const Home& home) {
  // With spares, one that moved before it may have taken its slot.
  const int32_t old_slot = slots_.slot_of(key, home);
  if (old_slot == kNoSlot) return kNoSlot;
  const uint32_t score = view_.all_slots[old_slot].score;
  slots_.retire(old_slot);
  return slots_.admit({key, home, score, slots_.next_use(home), kUnavailable});
}

Array SlotTable::uncached(const Array& ids) {
  if (view_.sets == 0) return ids;
  const Array slots = Array::empty({ids.size()}, kInt32);
  const Homes homes(ids);
  {
    const Lock lock(mutex_);
    homes.find(*this, elements<int32_t>(slots));
  }
  const Array found = Array::empty({ids.size()}, kInt64);
  auto* next = elements<int64_t>(found);
  for (const int32_t* slot = elements<int32_t>(slots); const int64_t id : ids.values<int64_t>()) {
    *next = id;
    next += *slot++ == kNoSlot ? 1 : 0;
  }
  return slice(found, 0, next - elements<int64_t>(found));
}

std::shared_ptr<Claim> SlotTable::claim_empty_slots(const Array& ids) {
  auto claim = std::make_shared<Claim>(ids);
  auto* rows = elements<int32_t>(claim->rows);
  const Homes homes(ids);
  const Lock lock(mutex_);
  homes.find(*this, rows);
  ++unfilled_;
  ++unreleased_;
  for (int64_t i = 0; i < ids.size(); ++i) {
    rows[i] = rows[i] == kNoSlot ? slots_.admit_if_room(elements<int64_t>(ids)[i], homes[i]) : kNoSlot;
    if (rows[i] != kNoSlot) claim->misses.push_back(i);
  }
  return claim;
}

void SlotTable::provide_spares(int64_t ids, Purpose purpose) {
  last_batch_ids_ = ids;
  int64_t rows = std::min(ids - pool_.free_rows(), pool_.room());
  if (purpose == Purpose::kRead)
    rows = std::min(rows, (allowance::kSpareRowsForReads - memory_in_use(false).spare_bytes) / view_.row_bytes);
  if (rows <= 0) return;
  try {
    RowPool::Block spares;
    {
      const Unlock unlock(mutex_);
      spares = pool_.allocate_spares(rows);
    }
    pool_.add(std::move(spares));
  } catch (...) {  // Without them the cache only evicts less well.
    hint_errors_->add(std::current_exception());
  }
}

void SlotTable::note_uses(const Window::Batch& batch) {
  const Array ids = widened(batch.ids);
  const Array found = Array::empty({ids.size()}, kInt32);
  const int32_t* slots = elements<int32_t>(found);
  const Homes homes(ids);
  homes.find(*this, elements<int32_t>(found));
  slots_.follow(window_);
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (i + 2 * kAhead < ids.size()) slots_.prefetch_for_note(homes[i + 2 * kAhead], slots[i + 2 * kAhead]);
    slots_.note_use(homes[i], slots[i], batch.sequence);
  }
}

void SlotTable::advance_window() noexcept {
  hint_errors_->attempt([this] {
    mutex_.assume_held();
    window_.advance([this](Window::Batch& batch) {
      mutex_.assume_held();
      if (slots_.is_prepared_for_announcements() && batch.ids.size() > 0) note_uses(batch);
      batch.ids = {};
    });
  });
  slots_.follow(window_);
}

void SlotTable::announce(const AnnouncedBatch& batch, const Array& ids) {
  const Lock lock(mutex_);
  if (wanted_ways_ == view_.ways) slots_.prepare_for_announcements();
  charge_.set(allocated_bytes());
  window_.add(batch, slots_.is_prepared_for_announcements() ? ids : Array());
  advance_window();
}

int64_t SlotTable::allocated_bytes() const {
  const int64_t state_bytes = view_.slots() * int64_t{sizeof(uint32_t)};
  const int64_t for_announcements = slots_.is_prepared_for_announcements() ? UpcomingUses::bytes_for(view_) : 0;
  return view_.metadata_bytes() + view_.slots() * view_.row_bytes + state_bytes + for_announcements;
}

void SlotTable::report_memory(TierStats& stats) {
  unpin_released();
  const Lock lock(mutex_);
  stats.spare_bytes = pool_.spare_bytes();
  stats.held_bytes = charge_.bytes() + window_.id_bytes() + stats.spare_bytes;
}

void SlotTable::check_invariants() {
  const auto require = [](bool holds, const char* what) {
    if (!holds) fail<Error>("the slot table is broken: {}", what);
  };
  const Lock lock(mutex_);
  std::unordered_set<int32_t> rows;
  std::unordered_set<uint64_t> keys;
  for (int32_t index = 0; index < view_.slots(); ++index) {
    const Slot& slot = view_.all_slots[index];
    const bool tagged = view_.tags(index / view_.ways)[index % view_.ways] != kEmptyTag;
    if (index % view_.ways >= slots_.ways()) {
      require(!tagged && slot.row == kNoSlot, "a lent slot is in use");
      continue;
    }
    const uint32_t state = pool_.state(slot.row);
    require(rows.insert(slot.row).second, "two slots name one row");
    require(!tagged || keys.insert(slot.key).second, "two slots hold one key");
    require(!tagged || slots_.slot_of(slot.key, view_.home(slot.key)) == index, "a key is not found in its slot");
    require((state & RowPool::kInSlot) != 0, "a slot's row is not marked as in a slot");
    require((state & RowPool::kFilling) == 0 || (state & RowPool::kPins) > 0, "a filling row has no pin");
    require(!slots_.is_changed(index) || (tagged && (state & RowPool::kFilling) == 0), "a changed slot has no row");
    require(unreleased_ > 0 || (state & RowPool::kPins) == 0, "a row is pinned without a claim");
  }
  require(unreleased_ > 0 || (pool_.spare_rows() == 0 && waiters_.empty()), "spare rows or waiters without a claim");
  require(unreleased_ > 0 || slots_.ways() == wanted_ways_, "ways are still lent without a claim");
}

int64_t SlotTable::announced_ids() {
  const Lock lock(mutex_);
  advance_window();
  return window_.announced_ids();
}

Array SlotTable::cached_ids() {
  const Lock lock(mutex_);
  return keys_by_score(view_);
}

void SlotTable::retire_unchanged() noexcept {
  for (int32_t slot = 0; slot < view_.slots(); ++slot) {
    if (!slots_.is_changed(slot)) slots_.retire(slot);
  }
}

void SlotTable::clear() noexcept {
  const Lock lock(mutex_);
  retire_unchanged();
}

std::shared_ptr<const void> SlotTable::make_room_for_residents() {
  unpin_released();
  const Lock lock(mutex_);
  if (!slots_.has_residents()) retire_unchanged();
  return slots_.mark_residents();
}

bool SlotTable::has_residents() {
  const Lock lock(mutex_);
  return slots_.has_residents();
}

void SlotTable::filled(const std::shared_ptr<Claim>& claim, const std::exception_ptr& error, Completion ready) {
  std::list<Waiter> finished;
  if (view_.sets > 0) {
    const Lock lock(mutex_);
    assert(unfilled_ > 0);
    --unfilled_;
    for (const int64_t position : claim->misses) {
      const int32_t row = elements<int32_t>(claim->rows)[position];
      if (row == kNoSlot) continue;
      assert((pool_.state(row) & RowPool::kFilling) != 0);
      pool_.state(row) &= ~RowPool::kFilling;
      if (!error) continue;
      const int64_t key = elements<int64_t>(claim->ids)[position];
      if (const int32_t slot = slots_.slot_of(key, view_.home(key));
          slot != kNoSlot && view_.all_slots[slot].row == row)
        slots_.retire(slot);
    }
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      const auto waiter = next++;
      // Waiters are checked at every fill, so whatever has stopped filling belongs to this claim.
      const int64_t arrived =
          waiter->claim->awaited.erase_if([&](int32_t row) { return (pool_.state(row) & RowPool::kFilling) == 0; });
      if ((arrived > 0 || waiter->claim == claim) && !waiter->error) waiter->error = error;
      if (waiter->claim == claim) waiter->ready = std::exchange(ready, nullptr);
      if (waiter->ready && waiter->claim->awaited.empty()) finished.splice(finished.end(), waiters_, waiter);
    }
  }
  if (ready) run_unattended([&] { ready(error); });
  for (const Waiter& waiter : finished) run_unattended([&] { waiter.ready(waiter.error); });
}

void SlotTable::release(const Array& rows, std::vector<cuda::Event> events) {
  if (view_.sets == 0) return;
  if (!events.empty()) {
    released_.add(rows, std::move(events));
    return;
  }
  const Lock lock(mutex_);
  for (const int32_t row : rows.values<int32_t>()) {
    if (row != kNoSlot) pool_.unpin(row);
  }
  assert(unreleased_ > unfilled_);
  --unreleased_;
  place_free_rows();
}

void SlotTable::unpin_released() {
  for (const Array& rows : released_.take_finished()) release(rows);
}

}  // namespace featcache
