// What a write-back cache and the storage under it ask of each other. See unflushed_rows.h.
#pragma once

#include "storage/update.h"
#include "storage/write_back/wanted_rows.h"

namespace featcache {

/// Where a cache puts changed rows that are to have no slot. It calls these under its own lock.
class EvictedRows {
 public:
  /// Notes that the update's rows are changing, and makes room to `put` so many. If it throws, nothing has changed.
  virtual void accept(const Update& update, int64_t rows_to_put) = 0;
  virtual void put(int64_t key, const std::byte* row) noexcept = 0;
  /// Returns false if there is no room, as the disk is behind or failing. The row must then keep its slot.
  [[nodiscard]] virtual bool try_put(int64_t key, const std::byte* row) noexcept = 0;

 protected:
  ~EvictedRows() = default;
};

/// A cache whose slots may hold changed rows, which nothing under it has. Any thread may call any method.
class RowKeeper {
 public:
  /// Set before the first `keep`, and to null once no row is changed.
  virtual void evict_to(EvictedRows* evicted) noexcept = 0;
  /// Changes the cached rows, and puts the others. All or nothing.
  virtual void keep(const Update& update) = 0;
  /// Copies those that are changed, and takes them off the list.
  virtual void serve_changed(WantedRows& wanted) = 0;
  /// Puts the changed rows, which stay cached, until there is no room. Returns whether all are put. `position` starts
  /// at 0, and says where the next call is to go on.
  [[nodiscard]] virtual bool hand_over(int64_t& position) noexcept = 0;
  /// Empties the slots of the changed rows, whose changes are lost.
  virtual void drop_changed() noexcept = 0;

 protected:
  ~RowKeeper() = default;
};

}  // namespace featcache
