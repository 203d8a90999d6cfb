#pragma once

#include <memory>
#include <string>

#include "cache/plan/window.h"
#include "featcache/tiers.h"
#include "runtime/ids.h"
#include "runtime/lease_state.h"
#include "table/update_queue.h"

namespace featcache {

struct TableShape {
  /// May be Feature::kNoRowCount.
  int64_t num_rows = 0;
  Shape row_shape;
  DType dtype;
  /// Why the table accepts no updates. Empty if it does.
  std::string read_only_reason = {};

  [[nodiscard]] bool updatable() const { return read_only_reason.empty(); }
  /// Negative if there is no row count.
  [[nodiscard]] int64_t bytes() const;
};

/// The base of every Feature. Make one with `make_tier`.
///
/// Futures keep their tier alive, and background work never does. So a tier's destructor runs on a thread of the
/// user's, where it can cancel that work and wait for it.
class Tier : public Feature, public std::enable_shared_from_this<Tier> {
 public:
  using Feature::read;
  [[nodiscard]] Array read() final;

  [[nodiscard]] Announcement announce(const ArrayView& ids, Stream stream = {}) final;
  /// For packed ids that are in range and will not change, such as a sample's. They are not copied, unless they lie on
  /// a device, where they must be complete, and a cache on the host needs them.
  [[nodiscard]] Announcement announce_checked(const Array& ids, Stream stream);
  void warm_up(const ArrayView& ids, Stream stream = {}) final;
  [[nodiscard]] Array cached_ids() final;

  void update(const ArrayView& ids, const ArrayView& values, Stream stream = {}) final;
  void update(const ArrayView& values, Stream stream = {}) final;
  Future<void> update_async(Array ids, Array values, Stream stream = {}) final;
  void flush() final;
  void close() final;

  [[nodiscard]] int64_t num_rows() const final { return table_.num_rows; }
  [[nodiscard]] const Shape& row_shape() const final { return table_.row_shape; }
  [[nodiscard]] DType dtype() const final { return table_.dtype; }
  [[nodiscard]] Placement placement() const final { return placement_; }

  [[nodiscard]] const TableShape& table() const { return table_; }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] IdRange id_range() const { return {num_rows(), num_rows() == kNoRowCount ? "key" : "id", "rows"}; }
  /// Whether the table at the bottom of the stack is a MemoryFeature.
  [[nodiscard]] bool is_in_memory() const { return updates_->table_place().kind != Placement::Kind::kDisk; }
  /// The same for all tiers of a table.
  [[nodiscard]] UpdateQueue& updates() const { return *updates_; }

  /// What a cache offers beyond rows.
  struct CacheRole {
    /// Null unless this is a cache.
    Tier* fallback = nullptr;
    int64_t slots = 0;
    /// How many ids it would have announced.
    int64_t window_ids = 0;
    Policy policy = Policy::kLfu;
  };
  [[nodiscard]] virtual CacheRole cache_role() const { return {}; }
  /// The most ids that a cache of the stack would have announced.
  [[nodiscard]] int64_t window_ids() const;
  /// Those that are announced to that cache and still to come.
  [[nodiscard]] int64_t announced_ids();

  /// The first thing after construction.
  void attach();
  /// Ends the background work that calls the tier's virtual methods, and then deletes it.
  static void destroy(Tier* tier) noexcept;

 protected:
  /// The bottom of a stack.
  Tier(TableShape table, Placement where, UpdateTarget& target);
  /// A cache, which must keep its fallback alive.
  Tier(const Tier& fallback, Placement where, UpdateListener& listener);

  /// For a cache with a window. The ids are packed and checked, and lie on the host or on the cache's device.
  virtual void expect(const AnnouncementToken& /*token*/, const Array& /*ids*/) {}
  [[nodiscard]] virtual int64_t own_announced_ids() { return 0; }
  /// For a cache.
  [[nodiscard]] virtual Array own_cached_ids() { return {}; }

  /// Throws if the tier cannot be used in this process.
  virtual void require_own_process() const {}
  /// Throws unless the tier can use an array that lies there. `what` is like "the ids are".
  virtual void require_usable_place(Placement /*where*/, const char* /*what*/) const {}
  void require_usable() const;
  void check_ids(const ArrayView& ids) const;

  /// Runs `start` now if no update is pending, and otherwise after those that are. `fail` then gets what it throws.
  template <class Start, class Fail>
  void start_after_updates(Start start, Fail fail) {
    updates().has_pending() ? updates().start_later(this, std::move(start), std::move(fail)) : start();
  }

  [[nodiscard]] Array empty_rows(int64_t count, Placement where, Stream stream = {}) const;
  [[nodiscard]] RowLease make_lease(Array addresses, Array overflow, detail::LeaseState::Release release = {}) const;
  /// Checks the ids, and that `out` fits their rows.
  void check_read_into(const ArrayView& ids, const ArrayView& out) const;

 private:
  [[nodiscard]] Array every_id() const;
  [[nodiscard]] DType narrowest_id_type() const;
  /// The stack's caches, from the top.
  [[nodiscard]] std::vector<Tier*> caches() const;
  /// Those of them that hear of announcements: a GpuCache, and the first HostCache. One below that would not learn
  /// which batch its misses are from.
  [[nodiscard]] std::vector<Tier*> foreseeing_caches() const;
  void check_update(const ArrayView& ids, const ArrayView& values) const;

  TableShape table_;
  int64_t row_bytes_;
  Placement placement_;
  /// Null in a cache, which has a listener.
  std::unique_ptr<UpdateQueue> own_updates_;
  UpdateQueue* updates_;
  UpdateListener* listener_ = nullptr;
};

/// What dropping a tier does in a forked child, where a destructor could wait for ever.
enum class IfInherited { kDestroy, kAbandon };

template <class T, class... Args>
std::shared_ptr<T> make_tier(IfInherited policy, Args&&... args) {
  std::shared_ptr<T> tier(new T(std::forward<Args>(args)...), [policy, mark = ProcessMark()](T* object) {
    if (policy == IfInherited::kDestroy || !mark.inherited()) Tier::destroy(object);
  });
  tier->attach();
  return tier;
}

}  // namespace featcache
