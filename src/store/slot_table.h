// The host cache's slots: which row is where, who uses it, and whose read it waits for.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/completion.h"
#include "core/deferred.h"
#include "featcache/array.h"
#include "store/cache_layout.h"

namespace featcache {

/// The slots of one batch.
struct Claim {
  /// Per id, an int32: a pinned slot, or kNoSlot.
  Array slots;
  /// The positions of the ids that the caller must fetch: into their slot if they have one.
  std::vector<int64_t> misses;
  /// Slots that another claim's fetch, or an earlier position of this one, is to fill.
  std::vector<int32_t> awaited;
};

/// Any thread may call any method.
class SlotTable {
 public:
  SlotTable(const CacheLayout& layout, Policy policy, Placement where);

  [[nodiscard]] const CacheView& view() const { return view_; }

  /// Pins the rows that are cached, then finds slots for those of the others that the policy admits.
  /// A row that another claim is fetching is awaited, unless `fetch_alone` says otherwise of its id.
  /// The caller must go on to call `filled`, and then `release`.
  std::shared_ptr<Claim> claim(std::span<const int64_t> ids, const std::function<bool(int64_t)>& fetch_alone);
  /// Finds a slot for the new row of each of the distinct ids that is cached: its own, or if that is in use another,
  /// for which the old one is retired. The caller must fill those slots and go on as after `claim`.
  std::shared_ptr<Claim> claim_for_update(std::span<const int64_t> ids);
  /// Retires every slot.
  void clear() noexcept;
  /// Says that the claim's fetch has ended; after an error its slots are emptied. `ready` is called once the awaited
  /// slots are filled too, with the first error of any fetch that the claim depends on. It may destroy the table.
  void filled(const std::shared_ptr<Claim>& claim, const std::exception_ptr& error, Completion ready);
  /// Unpins the slots, once the events are reached.
  void release(const Array& slots, std::vector<cuda::Event> events = {});

 private:
  /// A claim that is not ready.
  struct Waiter {
    std::shared_ptr<Claim> claim;
    std::exception_ptr error;
    /// Empty until the claim's own fetch has ended.
    Completion ready;
  };

  /// What a set holds, as one key sees it.
  struct SetSurvey {
    int32_t own_slot = kNoSlot;
    /// The unpinned slot that is least worth keeping.
    int32_t victim = kNoSlot;
  };

  [[nodiscard]] Array homes_of(std::span<const int64_t> ids) const;
  [[nodiscard]] uint8_t& tag_of(int32_t slot) const { return view_.tags(slot / view_.ways)[slot % view_.ways]; }
  [[nodiscard]] SetSurvey survey(uint64_t key, const Home& home) const;
  /// Gives the slot to the key, pinned and filling.
  void occupy(int32_t slot, uint64_t key, const Home& home, uint32_t score);
  /// Look-ups no longer find the slot, and it is free once it is unpinned.
  void retire(int32_t slot);
  void halve_scores();
  void unpin(const Array& slots);
  /// Returns false if the slot cannot count another pin.
  bool pin(int32_t slot, Claim& claim);
  int32_t place(uint64_t key, const Home& home, int64_t position, Claim& claim);

  std::shared_ptr<std::byte> metadata_;
  std::shared_ptr<std::byte> rows_;
  CacheView view_;
  std::mutex mutex_;
  Ageing ageing_;
  std::list<Waiter> waiters_;
  /// Last, so that the rows stay until no device reads them.
  Deferred<Array> released_;
};

}  // namespace featcache
