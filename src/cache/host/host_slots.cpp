#include "cache/host/host_slots.h"

#include <span>

namespace featcache {

void HostSlots::lend_ways_from(int32_t first_lent) {
  reserved_for_.resize(view_.slots());
  entry_bars_.assign(view_.sets, 0);
  upcoming_ = nullptr;
  looking_ahead_ = gaps_ = false;
  for (int32_t set = 0; set < view_.sets; ++set) {
    const int32_t first = set * view_.ways;
    // Without rows in second sets, a look-up that misses is half the work.
    for (int32_t slot = first; slot < first + ways_ && uses_second_sets_; ++slot) {
      if (view_.home(view_.all_slots[slot].key).set != set) retire(slot);
    }
    const auto worth = [&](const Slot& held) {
      return std::pair(tag_of(static_cast<int32_t>(&held - view_.all_slots)) != kEmptyTag, held.score);
    };
    for (int32_t lent = first + first_lent; lent < first + ways_; ++lent) {
      Slot& leaving = view_.all_slots[lent];
      Slot& lowest = *std::ranges::min_element(std::span(view_.all_slots + first, first_lent), {}, worth);
      if (worth(lowest) < worth(leaving)) {
        const auto kept = static_cast<int32_t>(&lowest - view_.all_slots);
        std::swap(lowest, leaving);
        std::swap(tag_of(kept), tag_of(lent));
        std::swap(reserved_for_[kept], reserved_for_[lent]);
        pool_.enter_slot(lowest.row, kept);
      }
      retire(lent);
      pool_.leave_slot(std::exchange(leaving.row, kNoSlot));
    }
  }
  uses_second_sets_ = false;
  ways_ = first_lent;
}

void HostSlots::take_back_a_way() {
  for (int32_t slot = ways_; slot < view_.slots(); slot += view_.ways)
    view_.all_slots[slot].row = pool_.take_free_row(0, slot);
  std::ranges::fill(entry_bars_, 0);
  ++ways_;
}

void HostSlots::start_batch(int64_t ids, bool looks_ahead) {
  const int bits = ageing_.start_batch(ids, looks_ahead);
  if (bits == 0) return;
  for (Slot& slot : std::span(view_.all_slots, view_.slots())) slot.score >>= bits;
  for (uint8_t& counter : std::span(view_.all_counters, view_.sets * view_.counters_per_set)) counter >>= bits;
  std::ranges::fill(entry_bars_, 0);
}

int32_t HostSlots::slot_for_offer(uint64_t key, const Home& home, uint32_t score) {
  if (const int32_t own = slot_of(key, home); own != kNoSlot) {
    // An earlier batch brought it in after this one had joined the scan.
    if (view_.counters_per_set > 0) *view_.counter(home) = 0;
    note_hit(own, home);
    return kNoSlot;
  }
  const int32_t first = home.set * view_.ways;
  Victim victim{kNoSlot, kUnavailable};
  uint32_t lowest_score = kUnavailable;
  for (int32_t slot = first; slot < first + ways_; ++slot) {
    if (tag_of(slot) == kEmptyTag) return slot;
    const uint32_t held = view_.all_slots[slot].score;
    lowest_score = std::min(lowest_score, held);
    if (held < victim.retention && !is_reserved(slot)) victim = {slot, held};
  }
  if (!ageing_.scoring().by_frequency) return victim.slot;
  // A lead of one use is mostly chance. Scores only rise until the bars are cleared.
  entry_bars_[home.set] = std::min(lowest_score + 1, kMaxCount - 1);
  return score - 1 > victim.retention ? victim.slot : kNoSlot;
}

void HostSlots::adopt(int32_t slot, const Candidate& candidate, int32_t row) {
  pool_.leave_slot(std::exchange(view_.all_slots[slot].row, row));
  pool_.enter_slot(row, slot);
  name(slot, candidate);
}

}  // namespace featcache
