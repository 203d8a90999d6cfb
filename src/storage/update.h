// An update, from the caller's arrays to the form that tiers apply.
#pragma once

#include <span>

#include "runtime/cuda.h"
#include "runtime/ids.h"
#include "runtime/rows.h"

namespace featcache {

/// Distinct rows of a table, and what they become.
struct Update {
  /// int64 on the host, ascending as unsigned numbers.
  Array ids;
  /// int64 on the host: for each id, its row of `values`.
  Array positions;
  /// Packed rows, on the table's device if it has one and otherwise on the host.
  Array values;
  /// The values are a pinned copy of ours, which a device may go on reading after the update's future is ready.
  bool values_stay = false;

  [[nodiscard]] int64_t size() const { return ids.size(); }
  /// Copies the new row of ids[i] to to[i].
  [[nodiscard]] RowCopy copy_to(const RowMap& to) const;
};

/// An update as it was given, with its shapes checked.
class UpdateRequest {
 public:
  /// Throws for a bad id on the host. The inputs, and a table on a device, must be ready in the order of `stream`, and
  /// are not waited for.
  UpdateRequest(const Array& ids, Array values, const IdRange& range, Placement table_place, Stream stream);

  [[nodiscard]] int64_t bytes() const;
  /// Waits for the inputs, and brings them to where the table needs them. Throws for a bad id.
  [[nodiscard]] Update resolve() const;

 private:
  IdRange range_;
  Array ids_;
  Array values_;
  bool table_on_device_;
  /// The one device of the inputs and the table, or -1.
  int device_;
  cuda::Event ready_;
};

}  // namespace featcache
