#pragma once

#include <memory>
#include <span>
#include <vector>

#include "featcache/tiers.h"
#include "runtime/lease_state.h"
#include "table/hint_errors.h"
#include "table/request.h"
#include "table/table.h"

namespace featcache {

struct CacheLayout;

/// What a cache offers its stack beyond rows.
class Cache : public UpdateListener {
 public:
  /// Called once, when the table has accepted the cache.
  virtual void start() = 0;
  [[nodiscard]] virtual const CacheLayout& layout() const = 0;
  [[nodiscard]] virtual int64_t slots() const = 0;
  [[nodiscard]] virtual Policy policy() const = 0;
  /// The most ids of upcoming batches that this cache can track. It may grow, but not from 0, with which
  /// the cache is told of none.
  [[nodiscard]] virtual int64_t window_ids() const = 0;
  /// Whether it is scanning its file for announced batches. It takes no lock.
  [[nodiscard]] virtual bool is_scanning() const { return false; }
  /// The ids of the announced batches that are still to come.
  [[nodiscard]] virtual int64_t announced_ids() = 0;
  /// The ids are packed and checked, will not change, and lie on the host or, complete, on the cache's device.
  virtual void expect(const AnnouncedBatch& batch, const Array& ids) = 0;
  /// Those of some upcoming ids, which are on the host, that the caches under this one need to hear of. They
  /// keep their type. Only a cache that never evicts can leave any out.
  [[nodiscard]] virtual Array left_to_fallback(const Array& ids) { return ids; }
  /// Whether it chooses its rows once and for all. Reads then put no rows into it, and `fill_once` does.
  [[nodiscard]] virtual bool is_filled_once() const { return false; }
  /// Returns when the cache is filled: with the first of these rows, unless it has chosen others before.
  virtual void fill_once(std::span<const int64_t> /*wanted*/) {}
  /// Precedes leases that are kept for many batches, whose rows are called *residents*. It empties the cache for them,
  /// unless it has residents already. Hold the result for as long as the leases.
  [[nodiscard]] virtual std::shared_ptr<const void> make_room_for_residents() = 0;
  [[nodiscard]] virtual bool has_residents() = 0;
  /// Adds to the stats what was served without a request.
  virtual void count_served(int64_t hits, int64_t misses) = 0;
  /// Whether it may hold rows that nothing under it has.
  [[nodiscard]] virtual bool writes_back() const = 0;
  /// As `Feature::cached_ids`.
  [[nodiscard]] virtual Array ids_by_score() = 0;
  /// Those of this cache, and then those of its fallbacks.
  [[nodiscard]] virtual std::vector<TierStats> tier_stats() = 0;

 protected:
  ~Cache() = default;
};

/// The one implementation of Feature: a way into a Table, either straight to its source or through a cache over another
/// tier. A tier and its fallbacks are a *stack*. Make one with `make_tier`.
///
/// Futures keep their tier alive, and background work never does. So a tier's destructor runs on a thread of the
/// user's, where it can cancel that work and wait for it.
class Tier : public Feature, public std::enable_shared_from_this<Tier> {
 public:
  static Tier& of(Feature& feature) { return static_cast<Tier&>(feature); }

  using Feature::read;
  [[nodiscard]] Array read() final;
  /// `read()` that does not block.
  Future<Array> read_all_async(Stream stream);
  Future<Array> read_async(Array ids, Stream stream = {}, const Announcement& announcement = {}) final;
  [[nodiscard]] RowLease acquire(const ArrayView& ids, Stream stream = {}) final;
  Future<RowLease> acquire_async(Array ids, Stream stream = {}, const Announcement& announcement = {}) final;
  /// For one pass over much of the table, whose rows would only push out those that are worth caching.
  Future<RowLease> acquire_without_admitting(Array ids);
  /// This tier or, for a cache on a device, the first under it whose results lie on the host.
  [[nodiscard]] Tier& without_device_caches() {
    return is_cache() && placement_.on_device() ? fallback_->without_device_caches() : *this;
  }

  [[nodiscard]] Announcement announce(const ArrayView& ids, Stream stream = {}) final;
  /// For ids that will not change, such as a sample's, which are copied only where a cache needs them in another form.
  /// On a device they must be complete, and in range.
  [[nodiscard]] Announcement announce_shared(const Array& ids, Stream stream, Announcer announcer = {});
  /// The largest `Cache::window_ids` of the stack, and the largest `Cache::announced_ids`.
  [[nodiscard]] int64_t most_window_ids();
  [[nodiscard]] int64_t most_announced_ids();
  /// Whether any cache of the stack is scanning.
  [[nodiscard]] bool has_a_scan() const { return is_cache() && (cache_->is_scanning() || fallback_->has_a_scan()); }
  void warm_up(const ArrayView& ids, Stream stream = {}) final;
  [[nodiscard]] Array cached_ids() final;

  void update(const ArrayView& ids, const ArrayView& values, Stream stream = {}) final;
  void update(const ArrayView& values, Stream stream = {}) final;
  Future<void> update_async(Array ids, Array values, Stream stream = {}) final;
  void flush() final;
  void close() final;

  [[nodiscard]] int64_t num_rows() const final { return table_->schema().num_rows; }
  [[nodiscard]] const Shape& row_shape() const final { return table_->format().row_shape; }
  [[nodiscard]] DType dtype() const final { return table_->format().dtype; }
  [[nodiscard]] Codec codec() const final { return table_->format().codec; }
  [[nodiscard]] Placement placement() const final { return placement_; }
  [[nodiscard]] Stats stats() const final;

  [[nodiscard]] Table& table() const { return *table_; }
  [[nodiscard]] bool is_cache() const { return cache_ != nullptr; }
  /// Only if it `is_cache`.
  [[nodiscard]] Cache& cache() const { return *cache_; }
  /// The stack's caches, from the top.
  [[nodiscard]] std::vector<Tier*> caches();
  /// As `Stats::tiers`.
  [[nodiscard]] std::vector<TierStats> stack_stats() const;
  /// Work that outlives the tier may share them.
  [[nodiscard]] const std::shared_ptr<HintErrors>& hint_errors() const { return hint_errors_; }

 protected:
  /// The bottom of a stack.
  explicit Tier(std::unique_ptr<RowSource> source);
  /// A cache, which must keep its fallback alive. `name` is for messages.
  Tier(Tier& fallback, Placement where, Cache& cache, const char* name);

  /// The request's ids are as the user gave them, ready in the order of `stream`, and have passed `check_ids`. If it
  /// names no announcement, `identify` can guess one.
  virtual Future<Array> start_read(Request request, Stream stream) = 0;
  virtual Future<RowLease> start_lease(Request request, Stream stream) = 0;

  void require_usable() const;
  /// Throws unless the tier can be used, and ids of that type and place can be.
  void check_ids(const ArrayView& ids) const;
  /// Checks the ids, and that `out` fits their rows.
  void check_read_into(const ArrayView& ids, const ArrayView& out) const;
  /// Throws if the array is on another device than the tier. `what` is like "the ids are".
  void require_usable_place(Placement where, const char* what) const;
  [[nodiscard]] Request identify(Request request);
  /// Replays of that read are queued unseen. So updates through this tier then follow the stream that they are given,
  /// even if their inputs lie on the host.
  void note_captured_read() { has_captured_read_ = true; }

  [[nodiscard]] UpdateQueue& updates() const { return table_->updates(); }
  /// Runs `start` now if no update is pending, and otherwise after those that are. `fail` then gets what it throws.
  template <class Start, class Fail>
  void start_after_updates(Start start, Fail fail) {
    updates().has_pending() ? updates().start_later(this, std::move(start), std::move(fail)) : start();
  }

  /// For rows as reads deliver them.
  [[nodiscard]] Array empty_rows(int64_t count, Placement where, Stream stream = {}) const;
  [[nodiscard]] RowLease make_lease(Array addresses, Array overflow, detail::LeaseState::Release release = {}) const;

 private:
  template <class T, class... Args>
  friend std::shared_ptr<T> make_tier(Args&&... args);

  /// The first thing after construction.
  void attach();
  /// Ends the background work that calls the tier's virtual methods, and then deletes it.
  static void destroy(Tier* tier) noexcept;
  void require_own_process() const;

  /// The ids are packed int64 on the host, and in range.
  void warm_up_stack(const Array& wanted);
  [[nodiscard]] Array every_id() const;
  [[nodiscard]] DType narrowest_id_type() const;
  /// As `cuda::refuse_capture`, if the tier or the call's input is on a device.
  void refuse_capture(Placement input, Stream stream, std::string_view what, std::string_view reason) const;
  void check_update(const ArrayView& ids, const ArrayView& values) const;
  [[nodiscard]] UpdateRequest update_request(const Array& ids, Array values, Stream stream) const;

  ProcessMark mark_;
  std::shared_ptr<Table> table_;
  Placement placement_;
  /// Null at the bottom of a stack.
  Tier* fallback_ = nullptr;
  Cache* cache_ = nullptr;
  bool is_counted_cache_ = false;
  const char* cache_name_ = nullptr;
  std::atomic<bool> has_captured_read_ = false;
  OpenAnnouncements announcements_;
  std::shared_ptr<HintErrors> hint_errors_ = std::make_shared<HintErrors>();
};

template <class T, class... Args>
std::shared_ptr<T> make_tier(Args&&... args) {
  std::shared_ptr<T> tier(new T(std::forward<Args>(args)...), &Tier::destroy);
  tier->attach();
  return tier;
}

}  // namespace featcache
