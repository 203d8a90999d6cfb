// Which rows a host cache keeps.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <memory>

#include "cache/host/row_pool.h"
#include "cache/host/upcoming_uses.h"
#include "cache/plan/window.h"

namespace featcache {

/// The slots of a host cache, one key at a time. Only `note_hit` is for several threads. All of it is inline, as it
/// runs for each id.
class HostSlots {
 public:
  HostSlots(const CacheView& view, RowPool& pool, Policy policy)
      : view_(view), pool_(pool), ageing_(policy, view.slots()) {}

  [[nodiscard]] Ageing& ageing() { return ageing_; }
  [[nodiscard]] bool uses_second_sets() const { return uses_second_sets_; }
  [[nodiscard]] uint32_t& state_of(int32_t slot) const { return pool_.state(view_.all_slots[slot].row); }

  /// Before the first `follow` of a window with batches.
  void prepare_for_announcements() {
    if (!upcoming_) upcoming_ = std::make_unique<UpcomingUses>(view_);
  }
  [[nodiscard]] bool is_prepared_for_announcements() const { return upcoming_ != nullptr; }
  /// After each change to the window.
  void follow(const Window& window) {
    looking_ahead_ = !window.empty();
    live_batches_ = window.live_batches();
    gaps_ = window.has_gaps();
  }

  [[nodiscard]] int32_t slot_of(uint64_t key, const Home& home) const {
    const int32_t slot = slot_in(home, key);
    return slot == kNoSlot && uses_second_sets_ ? slot_in(view_.second_home(key, home), key) : slot;
  }

  /// The batch with this sequence number will ask for the key, which is in `slot` unless that is kNoSlot.
  void note_use(const Home& home, int32_t slot, int64_t sequence) {
    upcoming_->add(home, sequence, live_batches_, gaps_);
    if (slot != kNoSlot) keep_until(slot, live_batches_.distance(sequence));
  }
  void prefetch_for_note(const Home& home, int32_t slot) {
    upcoming_->prefetch_end(home.set);
    prefetch(upcoming_->next_uses() + std::max(slot, 0));
  }
  /// The row's next use is no later than that.
  void keep_until(int32_t slot, uint32_t distance) {
    upcoming_->set_next_use(slot, live_batches_, std::min(distance, distance_of(upcoming_->next_uses()[slot])));
  }

  [[nodiscard]] uint32_t next_use(const Home& home) {
    return looking_ahead_ ? upcoming_->distance(home, live_batches_, gaps_) : kMaxWindow;
  }
  void prefetch_next_use(const Home& home) const {
    if (looking_ahead_) upcoming_->prefetch_ring(home.set);
  }

  /// With gaps in the window, looking up a next use also tidies the ring.
  [[nodiscard]] bool notes_hits_in_parallel() const { return !gaps_; }
  void note_hit(int32_t slot, const Home& home) {
    const std::atomic_ref score(view_.all_slots[slot].score);
    uint32_t old = score.load(std::memory_order_relaxed);
    while (!score.compare_exchange_weak(old, ageing_.scoring().after_hit(old), std::memory_order_relaxed)) {
    }
    if (looking_ahead_) upcoming_->set_next_use(slot, live_batches_, next_use(home));
  }

  /// Returns the key's score.
  uint32_t note_miss(const Home& home) {
    if (view_.counters_per_set > 0) return *view_.counter(home) = std::min(*view_.counter(home) + 1U, kMaxCount);
    return ageing_.scoring().by_frequency ? 1 : ageing_.scoring().now;
  }
  [[nodiscard]] uint32_t uncached_score(const Home& home) const {
    return view_.counters_per_set > 0 ? *view_.counter(home) : 0;
  }

  /// A key that is not cached.
  struct Candidate {
    uint64_t key;
    Home home;
    uint32_t score;
    uint32_t distance;
    /// It takes only the slot of a row whose retention is lower.
    uint32_t retention;
  };
  /// Returns the key's row, pinned and filling, or kNoSlot.
  int32_t admit(const Candidate& candidate) {
    Victim victim = find_victim(candidate.home.set, candidate.retention);
    // A row with a next use would be lost, be it the candidate or the victim.
    if (candidate.distance < kMaxWindow && victim.retention > kMaxScore) {
      const Victim other = find_victim(view_.second_home(candidate.key, candidate.home).set, victim.retention);
      uses_second_sets_ |= other.slot != kNoSlot;
      if (other.slot != kNoSlot) victim = other;
    }
    return victim.slot != kNoSlot ? occupy(victim.slot, candidate) : kNoSlot;
  }
  void prefetch_for_admission(uint64_t key, const Home& home) {
    for (int way = 0; way < view_.ways; way += 4) prefetch(view_.all_slots + home.set * view_.ways + way);
    prefetch(view_.tags(home.set));
    prefetch(view_.counter(home));
    if (!looking_ahead_) return;
    const int64_t second = view_.second_home(key, home).set;
    for (int way = 0; way < kHostWays; way += 4) prefetch(view_.all_slots + second * kHostWays + way);
    prefetch(view_.tags(second));
    for (const int64_t set : {int64_t{home.set}, second}) prefetch(upcoming_->next_uses() + set * kHostWays);
  }

  /// Look-ups no longer find the slot. Its key's frequency is remembered.
  void retire(int32_t slot) {
    uint8_t& tag = tag_of(slot);
    Slot& held = view_.all_slots[slot];
    if (tag != kEmptyTag && view_.counters_per_set > 0)
      *view_.counter(view_.home(held.key)) = std::min(held.score, kMaxCount);
    tag = kEmptyTag;
    held.score = 0;
  }

 private:
  struct Victim {
    int32_t slot;
    /// Of the row that is lost: the slot's, or without a slot the candidate's.
    uint32_t retention;
  };
  static constexpr int16_t kEmptyDistance = kMaxWindow + 1;

  [[nodiscard]] int32_t slot_in(const Home& home, uint64_t key) const {
    constexpr uint64_t kOnes = 0x0101010101010101;
    for (int half = 0; half < kHostWays; half += 8) {
      uint64_t tags = 0;
      std::memcpy(&tags, view_.tags(home.set) + half, sizeof tags);
      tags ^= kOnes * home.tag;
      // The top bit of each byte that is now zero.
      for (uint64_t equal = ~(((tags & 0x7f * kOnes) + 0x7f * kOnes) | tags) & 0x80 * kOnes; equal != 0;
           equal &= equal - 1) {
        const int32_t slot = home.set * view_.ways + half + std::countr_zero(equal) / 8;
        if (view_.all_slots[slot].key == key) return slot;
      }
    }
    return kNoSlot;
  }

  [[nodiscard]] uint32_t distance_of(uint16_t sequence) const {
    return gaps_ && live_batches_.live[sequence % kMaxWindow] == 0
               ? kMaxWindow
               : std::min(live_batches_.distance(sequence), kMaxWindow);
  }

  /// For each way, the distance to its next use, kEmptyDistance, or -1 if the set does not have it.
  void find_distances(int32_t set, int16_t* __restrict distances) {
    const uint16_t* next = looking_ahead_ ? upcoming_->next_uses() + int64_t{set} * kHostWays : nullptr;
    if (next == nullptr) {
      std::fill_n(distances, kHostWays, kMaxWindow);
    } else if (gaps_) {
      for (int way = 0; way < kHostWays; ++way) distances[way] = static_cast<int16_t>(distance_of(next[way]));
    } else {
      const uint16_t first = live_batches_.first;
#pragma GCC unroll 1
      for (int way = 0; way < kHostWays; ++way)
        distances[way] = static_cast<int16_t>(std::min<uint16_t>(next[way] - first, kMaxWindow));
    }
    const uint8_t* tags = view_.tags(set);
#pragma GCC unroll 1
    for (int way = 0; way < kHostWays; ++way) distances[way] = tags[way] == kEmptyTag ? kEmptyDistance : distances[way];
    if (view_.ways < kHostWays) std::fill(distances + view_.ways, distances + kHostWays, -1);
  }

  /// The slot with the lowest retention, among those whose row is not in use or can be exchanged for a free one.
  [[nodiscard]] Victim find_victim(int32_t set, uint32_t retention) {
    int16_t distances[kHostWays];
    find_distances(set, distances);
    const Slot* ways = view_.all_slots + int64_t{set} * view_.ways;
    for (;;) {
      int16_t farthest = -1;
#pragma GCC unroll 1
      for (const int16_t distance : distances) farthest = std::max(farthest, distance);
      const bool empty = farthest == kEmptyDistance;
      if (farthest < 0 || (!empty && !ageing_.scoring().admits(retention, retention_of(0, farthest))))
        return {kNoSlot, retention};
      // The score in the high bits and the way in the low ones, so that one minimum finds both.
      uint64_t lowest = ~uint64_t{0};
      for (int way = 0; way < view_.ways; ++way)
        lowest = std::min(lowest,
                          (uint64_t{ways[way].score} << 8 | way) | -static_cast<uint64_t>(distances[way] != farthest));
      const auto way = static_cast<int>(lowest & 0xff);
      const uint32_t lost = empty ? 0 : retention_of(lowest >> 8, farthest);
      if (!empty && !ageing_.scoring().admits(retention, lost)) return {kNoSlot, retention};
      if (pool_.has_free_row() || (pool_.state(ways[way].row) & RowPool::kPins) == 0)
        return {set * view_.ways + way, lost};
      distances[way] = -1;
    }
  }

  int32_t occupy(int32_t slot, const Candidate& candidate) {
    constexpr uint32_t kFresh = RowPool::kInSlot | RowPool::kFilling | 1;
    if (view_.counters_per_set > 0) *view_.counter(candidate.home) = 0;
    retire(slot);
    Slot& held = view_.all_slots[slot];
    if (uint32_t& state = pool_.state(held.row); (state & RowPool::kPins) == 0) {
      state = kFresh;
    } else {
      state &= ~(RowPool::kInSlot | RowPool::kSwept);
      held.row = pool_.take_free_row(kFresh, slot);
    }
    held.key = candidate.key;
    held.score = candidate.score;
    tag_of(slot) = candidate.home.tag;
    if (upcoming_) upcoming_->set_next_use(slot, live_batches_, candidate.distance);
    return held.row;
  }

  [[nodiscard]] uint8_t& tag_of(int32_t slot) const {
    return view_.ways == kHostWays ? view_.all_tags[slot] : view_.tags(slot / view_.ways)[slot % view_.ways];
  }

  CacheView view_;
  RowPool& pool_;
  Ageing ageing_;
  /// Set from the first announcement on.
  std::unique_ptr<UpcomingUses> upcoming_;
  LiveBatches live_batches_ = {};
  bool looking_ahead_ = false;
  bool gaps_ = false;
  bool uses_second_sets_ = false;
};

}  // namespace featcache
