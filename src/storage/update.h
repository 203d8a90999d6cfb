#pragma once

#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "runtime/rows.h"

namespace featcache {

/// Distinct rows of a table, and what they become.
struct Update {
  /// int64 on the host, ascending as unsigned numbers.
  Array ids;
  /// int64 on the host: for each id, its row of `values`.
  Array positions;
  /// Packed rows as the table stores them, on the table's device if it has one and otherwise on the host.
  Array values;
  /// The values are a pinned copy of ours, which a device may go on reading after the update's future is ready.
  bool values_stay = false;
  /// Unless it is 0, the number of the optimiser's step that made the update. A folder stores the last one.
  uint64_t step = 0;
  /// The table's FolderSource has been prepared for it, as part of a step that must not fail half way.
  bool is_prepared = false;
  /// The write-back cache that has the new rows already, if there is one.
  const void* kept_by = nullptr;

  [[nodiscard]] int64_t size() const { return ids.size(); }
  [[nodiscard]] int64_t row_bytes() const { return byte_size(row_shape_of(values.shape()), values.dtype()); }
  /// That of the ids from `begin` to `end`.
  [[nodiscard]] Update part(int64_t begin, int64_t end) const {
    return {slice(ids, begin, end), slice(positions, begin, end), values, values_stay, step, is_prepared, kept_by};
  }
  /// Copies the new row of ids[i] to to[i].
  [[nodiscard]] RowCopy copy_to(const RowMap& to) const {
    return {rows_of(values), id_span(positions), to, size(), row_bytes()};
  }
};

/// Where a table's updates finally go. One call runs at a time.
class UpdateTarget {
 public:
  /// All or nothing. It may put a copy in place of the values.
  virtual void write(Update& update) = 0;
  /// Makes what was written survive a power cut.
  virtual void sync() {}
  /// Syncs, and frees the table's files even if that throws.
  virtual void release_files() {}

 protected:
  ~UpdateTarget() = default;
};

}  // namespace featcache
