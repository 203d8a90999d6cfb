#include "store/slot_table.h"

#include <algorithm>
#include <cstring>

#include "core/arrays.h"
#include "core/buffer.h"
#include "store/slot_search.h"

namespace featcache {
namespace {

/// The top bit of a slot's pins: its row has not arrived yet.
constexpr uint32_t kFilling = uint32_t{1} << 31;
/// In Claim::slots while it is made: the row has a slot that this claim cannot use, and is fetched again.
constexpr int32_t kUnshared = -2;

std::shared_ptr<Claim> make_claim(int64_t count) {
  auto claim = std::make_shared<Claim>();
  claim->slots = Array::empty({count}, kInt32);
  claim->misses.reserve(count);
  return claim;
}

}  // namespace

SlotTable::SlotTable(const CacheLayout& layout, Policy policy, Placement where)
    : metadata_(allocate_exact(layout.metadata_bytes(), Placement::cpu())),
      rows_(allocate_exact(layout.slots() * layout.row_bytes, where)),
      view_(layout, metadata_.get(), rows_.get()),
      ageing_(policy, layout.slots()) {
  std::memset(metadata_.get(), 0, layout.metadata_bytes());
}

Array SlotTable::homes_of(std::span<const int64_t> ids) const {
  Array storage = make_records<Home>(std::ssize(ids));
  std::ranges::transform(ids, elements<Home>(storage), [this](int64_t id) { return view_.home(id); });
  return storage;
}

std::shared_ptr<Claim> SlotTable::claim(std::span<const int64_t> ids, const std::function<bool(int64_t)>& fetch_alone) {
  constexpr int64_t kAhead = 8;
  const int64_t count = std::ssize(ids);
  // All memory is taken first, so that nothing throws while slots are half claimed.
  std::shared_ptr<Claim> claim = make_claim(count);
  auto* slots = elements<int32_t>(claim->slots);
  if (view_.sets == 0) {
    std::fill_n(slots, count, kNoSlot);
    for (int64_t i = 0; i < count; ++i) claim->misses.push_back(i);
    return claim;
  }
  claim->awaited.reserve(count);
  std::list<Waiter> waiter(1, {claim, nullptr, nullptr});
  const Array home_storage = homes_of(ids);
  const Home* homes = elements<Home>(home_storage);
  const std::vector<Array> released = released_.take_finished();

  const std::lock_guard lock(mutex_);
  for (const Array& earlier : released) unpin(earlier);
  if (ageing_.start_batch(count)) halve_scores();
  find_slots(view_, ids.data(), homes, count, slots);
  // Hits come first, so that no miss evicts a row that this batch needs.
  for (int64_t i = 0; i < count; ++i) {
    if (slots[i] == kNoSlot) continue;
    const bool unshared = (view_.all_slots[slots[i]].pins & kFilling) != 0 && fetch_alone(ids[i]);
    if (unshared || !pin(slots[i], *claim)) slots[i] = kUnshared;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count && slots[i + kAhead] == kNoSlot) {
      const Home& ahead = homes[i + kAhead];
      for (int way = 0; way < view_.ways; way += 4) __builtin_prefetch(view_.all_slots + ahead.set * view_.ways + way);
      __builtin_prefetch(view_.counter(ahead));
    }
    if (slots[i] == kNoSlot) {
      slots[i] = place(ids[i], homes[i], i, *claim);
    } else if (slots[i] == kUnshared) {
      slots[i] = kNoSlot;
      claim->misses.push_back(i);
    }
  }
  if (!claim->awaited.empty()) waiters_.splice(waiters_.end(), waiter);
  return claim;
}

bool SlotTable::pin(int32_t slot, Claim& claim) {
  Slot& held = view_.all_slots[slot];
  if ((held.pins & ~kFilling) == ~kFilling) return false;
  ++held.pins;
  const Scoring scoring = ageing_.scoring();
  held.score = scoring.by_frequency ? std::min(held.score + 1, kMaxScore) : scoring.now;
  if ((held.pins & kFilling) != 0) claim.awaited.push_back(slot);
  return true;
}

inline SlotTable::SetSurvey SlotTable::survey(uint64_t key, const Home& home) const {
  const uint8_t* tags = view_.tags(home.set);
  const int32_t first = home.set * view_.ways;
  const Slot* ways = view_.all_slots + first;
  // The score in the high bits and the way in the low ones, so that one minimum finds the victim. Empty slots score 0.
  constexpr uint64_t kNone = ~uint64_t{0};
  uint64_t lowest = kNone;
  for (int way = 0; way < view_.ways; ++way) {
    if (ways[way].key == key && tags[way] != kEmptyTag) return {.own_slot = first + way};
    const uint64_t rank = uint64_t{ways[way].score} << 16 | uint64_t{tags[way] != kEmptyTag} << 8 | way;
    lowest = std::min(lowest, ways[way].pins == 0 ? rank : kNone);
  }
  return {.victim = lowest == kNone ? kNoSlot : first + static_cast<int32_t>(lowest & 0xff)};
}

inline void SlotTable::occupy(int32_t slot, uint64_t key, const Home& home, uint32_t score) {
  Slot& victim = view_.all_slots[slot];
  uint8_t& tag = view_.tags(home.set)[slot - home.set * view_.ways];
  if (view_.counters_per_set > 0) {
    *view_.counter(home) = 0;
    if (tag != kEmptyTag) *view_.counter(view_.home(victim.key)) = std::min(victim.score, kMaxCount);
  }
  victim = {key, score, kFilling | 1};
  tag = home.tag;
}

void SlotTable::retire(int32_t slot) {
  tag_of(slot) = kEmptyTag;
  view_.all_slots[slot].score = 0;
}

int32_t SlotTable::place(uint64_t key, const Home& home, int64_t position, Claim& claim) {
  const auto [own_slot, victim] = survey(key, home);
  if (own_slot != kNoSlot && pin(own_slot, claim)) return own_slot;  // An earlier position brought it in.
  claim.misses.push_back(position);
  if (own_slot != kNoSlot) return kNoSlot;

  const Scoring scoring = ageing_.scoring();
  uint32_t score = scoring.by_frequency ? 1 : scoring.now;
  if (view_.counters_per_set > 0) *view_.counter(home) = score = std::min(*view_.counter(home) + 1U, kMaxCount);
  if (victim == kNoSlot) return kNoSlot;
  const bool occupied = view_.tags(home.set)[victim - home.set * view_.ways] != kEmptyTag;
  if (occupied && !scoring.admits(score, view_.all_slots[victim].score)) return kNoSlot;
  occupy(victim, key, home, score);
  return victim;
}

std::shared_ptr<Claim> SlotTable::claim_for_update(std::span<const int64_t> ids) {
  const int64_t count = view_.sets > 0 ? std::ssize(ids) : 0;
  std::shared_ptr<Claim> claim = make_claim(count);
  auto* slots = elements<int32_t>(claim->slots);
  if (count == 0) return claim;
  std::vector<int64_t> moving;
  moving.reserve(count);
  const Array home_storage = homes_of(ids);
  const Home* homes = elements<Home>(home_storage);
  const std::vector<Array> released = released_.take_finished();

  const std::lock_guard lock(mutex_);
  for (const Array& earlier : released) unpin(earlier);
  find_slots(view_, ids.data(), homes, count, slots);
  // Rows that stay where they are come first, so that none of them is evicted by one that moves.
  for (int64_t i = 0; i < count; ++i) {
    if (slots[i] == kNoSlot) continue;
    uint32_t& pins = view_.all_slots[slots[i]].pins;
    (pins == 0 ? claim->misses : moving).push_back(i);
    if (pins == 0) pins = kFilling | 1;
  }
  for (const int64_t i : moving) {
    const uint32_t score = view_.all_slots[slots[i]].score;
    retire(slots[i]);
    slots[i] = survey(ids[i], homes[i]).victim;
    if (slots[i] != kNoSlot) {
      occupy(slots[i], ids[i], homes[i], score);
      claim->misses.push_back(i);
    } else if (view_.counters_per_set > 0) {
      *view_.counter(homes[i]) = std::min(score, kMaxCount);
    }
  }
  return claim;
}

void SlotTable::clear() noexcept {
  const std::lock_guard lock(mutex_);
  for (int32_t slot = 0; slot < view_.slots(); ++slot) retire(slot);
}

void SlotTable::filled(const std::shared_ptr<Claim>& claim, const std::exception_ptr& error, Completion ready) {
  std::list<Waiter> finished;
  {
    const std::lock_guard lock(mutex_);
    const int32_t* slots = elements<int32_t>(claim->slots);
    for (const int64_t position : claim->misses) {
      const int32_t slot = slots[position];
      if (slot == kNoSlot) continue;
      view_.all_slots[slot].pins &= ~kFilling;
      if (error) retire(slot);
    }
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      const auto waiter = next++;
      // Waiters are checked at every fill, so whatever has stopped filling belongs to this claim.
      const auto arrived = std::erase_if(waiter->claim->awaited,
                                         [&](int32_t slot) { return (view_.all_slots[slot].pins & kFilling) == 0; });
      if ((arrived > 0 || waiter->claim == claim) && !waiter->error) waiter->error = error;
      if (waiter->claim == claim) waiter->ready = std::exchange(ready, nullptr);
      if (waiter->ready && waiter->claim->awaited.empty()) finished.splice(finished.end(), waiters_, waiter);
    }
  }
  if (ready) ready(error);
  for (const Waiter& waiter : finished) waiter.ready(waiter.error);
}

void SlotTable::release(const Array& slots, std::vector<cuda::Event> events) {
  if (view_.sets == 0) return;
  if (!events.empty()) {
    released_.add(slots, std::move(events));
    return;
  }
  const std::lock_guard lock(mutex_);
  unpin(slots);
}

void SlotTable::unpin(const Array& slots) {
  for (const int32_t slot : std::span(elements<int32_t>(slots), slots.size())) {
    if (slot != kNoSlot) --view_.all_slots[slot].pins;
  }
}

void SlotTable::halve_scores() {
  for (Slot& slot : std::span(view_.all_slots, view_.slots())) slot.score /= 2;
  for (uint8_t& counter : std::span(view_.all_counters, view_.sets * view_.counters_per_set)) counter /= 2;
}

}  // namespace featcache
