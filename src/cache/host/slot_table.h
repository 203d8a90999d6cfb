// The host cache's slots: which row is where, who uses it, and whose read it waits for.
//
// A slot is *empty* or *tagged*, and look-ups find only tagged ones. Either way it names a row of the pool, whose
// states row_pool.h describes. Tags and pins are independent, so a slot can be *retired*, which empties it, under a
// lease that still reads its row.
//
// Every use of the table is a *claim*, which goes through three calls:
//   claim     pins a row for each id that has or gets one. New rows are marked as filling.
//   filled    says that the claim's own fetch has ended. The claim is ready once no row that it pinned is filling.
//   release   drops its pins.
//
// A scan borrows memory: the table *lends* the last ways of each set, whose rows become free, and the scan pins free
// rows for its batches. Each of those counts as a claim.
//
// Invariants, which `check_invariants` tests:
//  - No two slots name one row, and no two tagged slots hold one key.
//  - A row that a slot names has kInSlot, and a filling row has a pin.
//  - A pinned row that is not filling never changes. An update therefore moves its key to another row.
//  - A changed slot, under write-back, is tagged and not filling.
//  - A lent slot is empty, and has no row.
//  - Without an open claim no row is pinned, there are no spare rows, and the ways that were asked back are back.
#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "base/completion.h"
#include "base/mutex.h"
#include "cache/host/host_slots.h"
#include "runtime/deferred.h"
#include "runtime/pooled_list.h"
#include "table/hint_errors.h"

namespace featcache {

/// The rows of one batch.
struct Claim {
  /// The ids are packed int64.
  explicit Claim(const Array& wanted)
      : ids(wanted), rows(Array::empty({ids.size()}, kInt32)), misses(ids.size()), awaited(ids.size()) {}

  Array ids;
  /// Per id, an int32: a pinned row of the pool, or kNoSlot.
  Array rows;
  /// The positions of the ids that the caller must fetch: into their row if they have one.
  PooledList<int64_t> misses;
  /// Rows that another claim's fetch, or an earlier position of this one, is to fill.
  PooledList<int32_t> awaited;
};

struct ScannedRow {
  uint32_t id;
  int32_t row;
};

/// Any thread may call any method.
class SlotTable final : public RowKeeper {
 public:
  /// Says of an id that it is not to be waited for if another claim is fetching it.
  using FetchAlone = std::function<bool(int64_t)>;
  /// A read has memory of its own for every row, and a lease only for those that get no slot.
  enum class Purpose { kRead, kLease };

  SlotTable(const CacheLayout& layout, Policy policy, Placement where, std::shared_ptr<HintErrors> hint_errors);

  [[nodiscard]] const CacheLayout& layout() const { return view_; }
  [[nodiscard]] std::byte* address(int32_t row) const { return pool_.address(row); }

  /// Whether a call would have had to wait just now.
  [[nodiscard]] bool is_busy();

  /// Pins the rows that are cached, then finds slots for those of the others that the policy admits.
  /// The caller must go on to call `filled`, and then `release`.
  std::shared_ptr<Claim> claim(const Request& request, Purpose purpose, const FetchAlone& fetch_alone);
  /// Copies the rows that are at hand, and returns the positions of the other ids. That spares the pins, but holds up
  /// all other calls. It copies nothing while batches are announced or being fetched.
  Array copy_ready_rows(const Array& ids, const RowMap& out);
  /// Finds a slot for the new row of each of the distinct ids that is cached: its own, or if that is in use another,
  /// for which the old one is retired. The caller must fill those and go on as after `claim`.
  std::shared_ptr<Claim> claim_for_update(const Array& ids);
  /// Finds empty slots for those of the distinct ids that are not cached. Go on as after `claim`.
  std::shared_ptr<Claim> claim_empty_slots(const Array& ids);
  /// As the method of Cache.
  std::shared_ptr<const void> make_room_for_residents();
  [[nodiscard]] bool has_residents();
  /// Retires every slot that is not changed.
  void clear() noexcept;
  /// Says that the claim's fetch has ended; after an error its slots are emptied. `ready` is called once the awaited
  /// rows are filled too, with the first error of any fetch that the claim depends on. It may destroy the table.
  void filled(const std::shared_ptr<Claim>& claim, const std::exception_ptr& error, Completion ready);
  /// Unpins the rows, once the events are reached.
  void release(const Array& rows, std::vector<cuda::Event> events = {});

  // For a scan, in slot_lending.cpp.
  /// Lends the ways from this one on, unless they are lent already.
  void keep_at_most_ways(int32_t ways);
  /// Asks for the ways before this one back. They come as the scan's rows are released.
  void take_back_ways(int32_t ways) noexcept;
  /// Those of the packed ids that have no slot, as uint32. The slots of the others are reserved for that member.
  [[nodiscard]] Array reserve_cached(const Array& ids, uint16_t member);
  /// Ends the reservations of all other members.
  void set_members(MemberNumbers members) noexcept;
  /// Opens a claim without rows, to which `take_free_rows` adds. The caller must `release` it.
  void open_scanned_batch() noexcept;
  /// Writes a pinned row to each element, as far as the pool can grow.
  void take_free_rows(std::span<const std::span<int32_t>> lists);
  /// Counts a use of each of the rows, which are pinned and filled, and gives slots to the frequent ones. `is_updated`
  /// must hold for an id before `claim_for_update` is called with it.
  void adopt(std::span<const ScannedRow> rows, const std::function<bool(int64_t id)>& is_updated);

  // For write-back, in slot_write_back.cpp. `allow_changes` comes first.
  void allow_changes();
  void evict_to(EvictedRows* evicted) noexcept override;
  void keep(const Update& update) override;
  void serve_changed(WantedRows& wanted) override;
  [[nodiscard]] bool hand_over(int64_t& position) noexcept override;
  void drop_changed() noexcept override;

  /// Those of the packed int64 ids that have no slot.
  [[nodiscard]] Array uncached(const Array& ids);
  void announce(const AnnouncedBatch& batch, const Array& ids);
  [[nodiscard]] int64_t announced_ids();
  [[nodiscard]] Array cached_ids();
  /// Writes `held_bytes` and `spare_bytes`.
  void report_memory(TierStats& stats);
  /// Throws if an invariant is broken. It walks the whole table, and so is for tests.
  void check_invariants();

 private:
  /// Ids go through each step of a look-up in groups, so that their cache misses overlap.
  static constexpr int64_t kGroup = 32;
  static constexpr int64_t kIdsPerTask = 4096;

  class Homes;
  /// A claim that is not ready.
  struct Waiter {
    std::shared_ptr<Claim> claim;
    std::exception_ptr error;
    /// Empty until the claim's own fetch has ended.
    Completion ready;
  };

  /// Finds and pins the hits in a range of positions. It and `pin` may run on several threads, for one holder of the
  /// lock.
  void pin_hits(const Homes& homes, const FetchAlone& fetch_alone, Claim& claim, int64_t begin, int64_t end)
      REQUIRES(mutex_);
  void place_misses(const Homes& homes, Purpose purpose, bool admit, Claim& claim) REQUIRES(mutex_);
  /// Returns the slot's row, or kNoSlot if that cannot count another pin.
  int32_t pin(int32_t slot, const Home& home, Claim& claim) REQUIRES(mutex_);
  int32_t place(uint64_t key, const Home& home, int64_t position, Claim& claim) REQUIRES(mutex_);
  /// Retires the slot of a key whose row is in use and must change. Returns another row, pinned and filling, or
  /// kNoSlot.
  int32_t move_to_new_row(uint64_t key, const Home& home) REQUIRES(mutex_);
  void retire_unchanged() noexcept REQUIRES(mutex_);
  void unpin_released() EXCLUDES(mutex_);
  /// Grows the pool until it has a free row for each of a batch's ids.
  void provide_spares(int64_t ids, Purpose purpose) REQUIRES(mutex_);
  void note_uses(const Window::Batch& batch) REQUIRES(mutex_);
  /// Call it after each change to the window.
  void advance_window() noexcept REQUIRES(mutex_);
  /// Puts free rows into the ways that were asked back, and gives back the spare rows that are left over.
  void place_free_rows() noexcept REQUIRES(mutex_);
  /// What the table has allocated of its layout's `total_bytes`, but for the ids in the window.
  [[nodiscard]] int64_t allocated_bytes() const REQUIRES(mutex_);

  std::shared_ptr<HintErrors> hint_errors_;
  std::shared_ptr<std::byte> metadata_;
  /// The lock guards the memory that it points to.
  CacheView view_;
  /// The lock guards it, but for the methods that say otherwise.
  RowPool pool_;
  Mutex mutex_;
  HostSlots slots_ GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ GUARDED_BY(mutex_);
  Window window_ GUARDED_BY(mutex_);
  MemoryCharge charge_ GUARDED_BY(mutex_);
  /// Claims whose `release` is still to come, and those of them whose `filled` is.
  int64_t unreleased_ GUARDED_BY(mutex_) = 0;
  int64_t unfilled_ GUARDED_BY(mutex_) = 0;
  /// The size of the last batch that spare rows were provided for.
  int64_t last_batch_ids_ GUARDED_BY(mutex_) = 0;
  /// The ways that are to have rows. Those that have one may be fewer, until enough rows are free.
  int32_t wanted_ways_ GUARDED_BY(mutex_);
  /// Last, so that the rows stay until no device reads them.
  Deferred<Array> released_;
};

}  // namespace featcache
