// The host cache's slots: which row is where, who uses it, and whose read it waits for.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/completion.h"
#include "cache/host/host_slots.h"
#include "runtime/deferred.h"
#include "runtime/pooled_list.h"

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
  /// Ids whose row is there only because a sweep fetched it.
  int64_t swept = 0;
  /// Whether the batch was announced.
  bool announced = false;
};

/// Any thread may call any method.
class SlotTable {
 public:
  /// Says of an id that it is not to be waited for if another claim is fetching it, nor fetched in advance.
  using FetchAlone = std::function<bool(int64_t)>;
  /// A read has memory of its own for every row, and a lease only for those that get no slot.
  enum class Purpose { kRead, kLease };

  SlotTable(const CacheLayout& layout, Policy policy, Placement where);

  [[nodiscard]] const CacheLayout& layout() const { return view_; }
  [[nodiscard]] std::byte* address(int32_t row) const { return pool_.address(row); }

  /// Whether a call would have had to wait just now.
  [[nodiscard]] bool is_busy() { return !std::unique_lock(mutex_, std::try_to_lock); }

  /// Pins the rows that are cached, then finds slots for those of the others that the policy admits.
  /// The caller must go on to call `filled`, and then `release`.
  std::shared_ptr<Claim> claim(const Array& ids, Purpose purpose, const FetchAlone& fetch_alone);
  /// Copies the rows that are at hand, and returns the positions of the other ids. That spares the pins, but holds up
  /// all other calls. It copies nothing while batches are announced or being fetched.
  Array copy_ready_rows(const Array& ids, const RowMap& out);
  /// Finds a slot for the new row of each of the distinct ids that is cached: its own, or if that is in use another,
  /// for which the old one is retired. The caller must fill those and go on as after `claim`.
  std::shared_ptr<Claim> claim_for_update(const Array& ids);
  /// Finds slots for the missing rows of the next announced batch, unless about `budget_rows` are waiting for their
  /// batches already. Returns null, or a claim on those rows alone, to go on with as after `claim`.
  std::shared_ptr<Claim> claim_ahead(int64_t budget_rows, const FetchAlone& fetch_alone);
  /// Retires every slot.
  void clear() noexcept;
  /// Says that the claim's fetch has ended; after an error its slots are emptied. `ready` is called once the awaited
  /// rows are filled too, with the first error of any fetch that the claim depends on. It may destroy the table.
  void filled(const std::shared_ptr<Claim>& claim, const std::exception_ptr& error, Completion ready);
  /// Unpins the rows, once the events are reached.
  void release(const Array& rows, std::vector<cuda::Event> events = {});

  void announce(const AnnouncementToken& token, const Array& ids);
  /// The next claim is for that announcement, though its ids may be fewer, unless there is to be `no_claim`. Returns
  /// the rows that were swept for it.
  int64_t arrive(const AnnouncementToken& token, bool no_claim);
  [[nodiscard]] int64_t announced_ids();
  [[nodiscard]] Array cached_ids();

 private:
  class Homes;
  /// A claim that is not ready.
  struct Waiter {
    std::shared_ptr<Claim> claim;
    std::exception_ptr error;
    /// Empty until the claim's own fetch has ended.
    Completion ready;
  };

  /// Finds and pins the hits in a range of positions. It and `pin` may run on several threads.
  void pin_hits(const Homes& homes, const FetchAlone& fetch_alone, Claim& claim, int64_t begin, int64_t end);
  void place_misses(const Homes& homes, Purpose purpose, Claim& claim);
  /// Whether a sweep is filling the row for a batch that is still to come. That may take a whole round of the disk.
  [[nodiscard]] bool is_for_a_later_batch(uint32_t state) const;
  /// Returns the slot's row, or kNoSlot if that cannot count another pin. Adds one to `swept` for a swept row.
  int32_t pin(int32_t slot, const Home& home, Claim& claim, int64_t& swept);
  int32_t place(uint64_t key, const Home& home, int64_t position, Claim& claim);
  void halve_scores();
  void unpin_released();
  /// If the batch was announced, grows the pool until it has a spare for each id.
  void provide_spares(const Array& ids, Purpose purpose);
  void note_uses(const Window::Batch& batch);
  /// Call it after each change to the window.
  void advance_window() noexcept;
  [[nodiscard]] Window::Batch* next_to_sweep(int64_t budget_rows);

  std::shared_ptr<std::byte> metadata_;
  CacheView view_;
  RowPool pool_;
  std::mutex mutex_;
  HostSlots slots_;
  std::list<Waiter> waiters_;
  Window window_;
  /// Claims whose `filled` is still to come.
  int64_t unfilled_ = 0;
  bool sweeping_ = false;
  bool has_swept_ = false;
  /// `arrive` was called, and no claim has followed yet.
  bool arrived_ = false;
  /// Last, so that the rows stay until no device reads them.
  Deferred<Array> released_;
};

}  // namespace featcache
