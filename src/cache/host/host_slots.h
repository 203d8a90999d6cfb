// Which rows a host cache keeps.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstring>
#include <memory>

#include "cache/ageing.h"
#include "cache/host/row_pool.h"
#include "cache/host/upcoming_uses.h"
#include "cache/plan/window.h"
#include "storage/write_back/row_keeper.h"

namespace featcache {

/// A run of the numbers that a scan gives its batches, which wrap around.
struct MemberNumbers {
  uint16_t first = 0;
  uint16_t count = 0;

  [[nodiscard]] bool contains(uint16_t number) const { return static_cast<uint16_t>(number - first) < count; }
};

/// The slots of a host cache, one key at a time. Only `note_hit` is for several threads. What runs for each id
/// is inline.
class HostSlots {
 public:
  HostSlots(const CacheView& view, RowPool& pool, Policy policy)
      : view_(view), pool_(pool), ageing_(policy, view), ways_(view.ways) {}

  [[nodiscard]] Ageing& ageing() { return ageing_; }
  [[nodiscard]] bool uses_second_sets() const { return uses_second_sets_; }
  [[nodiscard]] uint32_t& state_of(int32_t slot) const { return pool_.state(view_.all_slots[slot].row); }

  /// While the mark is held, no pinned row loses its slot to a newcomer: a resident would then take a spare row for
  /// good.
  std::shared_ptr<const void> mark_residents() {
    std::shared_ptr<const void> mark = residents_.lock();
    if (!mark) residents_ = mark = std::make_shared<bool>();
    return mark;
  }
  [[nodiscard]] bool has_residents() const { return !residents_.expired(); }

  /// Under write-back a slot may be *changed*: nothing under the cache has its row. Such a slot is tagged and not
  /// filling, and goes to another key only once `evicted` has taken the row. No ways may be lent.
  void allow_changes() { changed_.assign(view_.slots(), false); }
  void evict_to(EvictedRows* evicted) { evicted_ = evicted; }
  [[nodiscard]] EvictedRows& evicted() const { return *evicted_; }
  [[nodiscard]] bool is_changed(int32_t slot) const { return evicted_ != nullptr && changed_[slot]; }
  void set_changed(int32_t slot, bool changed) { changed_[slot] = changed; }
  /// Returns false if the slot is changed, and has to stay so.
  bool try_to_clean(int32_t slot) {
    if (!is_changed(slot)) return true;
    const Slot& held = view_.all_slots[slot];
    if (!evicted_->try_put(static_cast<int64_t>(held.key), pool_.address(held.row))) return false;
    changed_[slot] = false;
    return true;
  }

  /// The ways of each set that have a row. The others are *lent*: they are empty, and their rows have gone to the pool.
  [[nodiscard]] int32_t ways() const { return ways_; }
  /// Each set keeps the rows with the highest scores. Next uses are forgotten, as a scan has no need of them.
  void lend_ways_from(int32_t first_lent);
  /// The pool must have a free row for each set.
  void take_back_a_way();
  /// The scan's batch with this number counts on the slot's row. While it is among the `members`, the row is not
  /// evicted, as each batch that counts on it would have to fetch it by a read of its own.
  void reserve(int32_t slot, uint16_t member) { reserved_for_[slot] = member; }
  void set_members(MemberNumbers members) { members_ = members; }
  /// Counts the use of a row that a scan has read, and gives it a slot if the policy does. Only once ways have been
  /// lent. `is_current` is asked last.
  template <class IsCurrent>
  void offer(uint64_t key, const Home& home, int32_t row, const IsCurrent& is_current) {
    const uint32_t score = note_miss(home);
    if (score <= entry_bars_[home.set]) return;
    const int32_t slot = slot_for_offer(key, home, score);
    if (slot != kNoSlot && is_current()) adopt(slot, {key, home, score, kMaxWindow, 0}, row);
  }
  void prefetch_for_offer(const Home& home) const { prefetch(view_.counter(home)); }
  /// As the method of Ageing.
  void start_batch(int64_t ids, bool looks_ahead);

  /// Before the first `follow` of a window with batches.
  void prepare_for_announcements() {
    if (!upcoming_) upcoming_ = std::make_unique<UpcomingUses>(view_);
  }
  [[nodiscard]] bool is_prepared_for_announcements() const { return upcoming_ != nullptr; }
  /// After each change to the window.
  void follow(const Window& window) {
    looking_ahead_ = upcoming_ && !window.empty();
    live_batches_ = window.live_batches();
    gaps_ = looking_ahead_ && window.has_gaps();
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
    if (!ageing_.scoring().by_frequency) return ageing_.scoring().now;
    return view_.counters_per_set > 0 ? *view_.counter(home) = std::min(*view_.counter(home) + 1U, kMaxCount) : 1;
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
    return victim.slot != kNoSlot && try_to_clean(victim.slot) ? occupy(victim.slot, candidate) : kNoSlot;
  }
  /// The same for a key that is to take nothing but an empty slot.
  int32_t admit_if_room(uint64_t key, const Home& home) {
    const uint8_t* tags = view_.tags(home.set);
    const auto way = static_cast<int32_t>(std::find(tags, tags + ways_, kEmptyTag) - tags);
    const int32_t slot = home.set * view_.ways + way;
    if (way == ways_ || (state_of(slot) & RowPool::kPins) != 0) return kNoSlot;
    return occupy(slot, {key, home, view_.counters_per_set > 0 ? *view_.counter(home) : 0U, kMaxWindow, 0});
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
    assert(!is_changed(slot));
    uint8_t& tag = tag_of(slot);
    Slot& held = view_.all_slots[slot];
    if (tag != kEmptyTag && view_.counters_per_set > 0)
      *view_.counter(view_.home(held.key)) = std::min(held.score, kMaxCount);
    tag = kEmptyTag;
    held.score = 0;
    if (!entry_bars_.empty()) entry_bars_[slot / view_.ways] = 0;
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

  [[nodiscard]] bool is_reserved(int32_t slot) const { return members_.contains(reserved_for_[slot]); }

  [[nodiscard]] uint32_t distance_of(uint16_t sequence) const {
    return gaps_ && live_batches_.live[sequence % kMaxWindow] == 0
               ? kMaxWindow
               : std::min(live_batches_.distance(sequence), kMaxWindow);
  }

  /// For each way, the distance to its next use, kEmptyDistance, or -1 if it is not to be had.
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
    for (int way = 0; members_.count > 0 && way < ways_; ++way) {
      if (is_reserved(set * view_.ways + way)) distances[way] = -1;
    }
    const uint8_t* tags = view_.tags(set);
#pragma GCC unroll 1
    for (int way = 0; way < kHostWays; ++way) distances[way] = tags[way] == kEmptyTag ? kEmptyDistance : distances[way];
    if (ways_ < kHostWays) std::fill(distances + ways_, distances + kHostWays, -1);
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
      for (int way = 0; way < ways_; ++way)
        lowest = std::min(lowest,
                          (uint64_t{ways[way].score} << 8 | way) | -static_cast<uint64_t>(distances[way] != farthest));
      const auto way = static_cast<int>(lowest & 0xff);
      const uint32_t lost = empty ? 0 : retention_of(lowest >> 8, farthest);
      if (!empty && !ageing_.scoring().admits(retention, lost)) return {kNoSlot, retention};
      if ((pool_.has_free_row() && !has_residents()) || (pool_.state(ways[way].row) & RowPool::kPins) == 0)
        return {set * view_.ways + way, lost};
      distances[way] = -1;
    }
  }

  int32_t occupy(int32_t slot, const Candidate& candidate) {
    constexpr uint32_t kFresh = RowPool::kInSlot | RowPool::kFilling | 1;
    Slot& held = view_.all_slots[slot];
    if (uint32_t& state = pool_.state(held.row); (state & RowPool::kPins) == 0) {
      state = kFresh;
    } else {
      pool_.leave_slot(held.row);
      held.row = pool_.take_free_row(kFresh, slot);
    }
    name(slot, candidate);
    return held.row;
  }

  /// Makes the slot, which has the candidate's row, that of its key.
  void name(int32_t slot, const Candidate& candidate) {
    if (view_.counters_per_set > 0) *view_.counter(candidate.home) = 0;
    retire(slot);
    Slot& held = view_.all_slots[slot];
    held.key = candidate.key;
    held.score = candidate.score;
    tag_of(slot) = candidate.home.tag;
    if (upcoming_) upcoming_->set_next_use(slot, live_batches_, candidate.distance);
  }

  /// kNoSlot if the key is cached, or not frequent enough.
  int32_t slot_for_offer(uint64_t key, const Home& home, uint32_t score);
  void adopt(int32_t slot, const Candidate& candidate, int32_t row);

  [[nodiscard]] uint8_t& tag_of(int32_t slot) const {
    return view_.ways == kHostWays ? view_.all_tags[slot] : view_.tags(slot / view_.ways)[slot % view_.ways];
  }

  CacheView view_;
  RowPool& pool_;
  Ageing ageing_;
  int32_t ways_;
  /// By set, once ways have been lent: an offered row with at most this score is known not to get a slot. 0 if unknown.
  std::vector<uint8_t> entry_bars_;
  /// By slot, once ways have been lent: the last member that counts on it.
  std::vector<uint16_t> reserved_for_;
  MemberNumbers members_;
  /// Set from the first announcement on, but not while ways are lent.
  std::unique_ptr<UpcomingUses> upcoming_;
  std::weak_ptr<const void> residents_;
  /// By slot, under write-back.
  std::vector<bool> changed_;
  EvictedRows* evicted_ = nullptr;
  LiveBatches live_batches_ = {};
  bool looking_ahead_ = false;
  bool gaps_ = false;
  bool uses_second_sets_ = false;
};

}  // namespace featcache
