// An update, from the caller's arrays to the form that tiers apply.
#pragma once

#include "runtime/cuda.h"
#include "storage/update.h"

namespace featcache {

/// An update as it was given, with its shapes checked.
class UpdateRequest {
 public:
  /// Throws for a bad id on the host. The inputs, and a table on a device, must be ready in the order of `stream`, and
  /// are not waited for. With a `replaying_device`, the update also follows the work on that device's `stream`, which
  /// may be reading the table.
  UpdateRequest(const Array& ids, Array values, const IdRange& range, Placement table_place, Stream stream,
                int replaying_device = -1);

  [[nodiscard]] int64_t bytes() const;
  /// Waits for the inputs, and brings them to where the table needs them. Throws for a bad id. Call it once.
  [[nodiscard]] Update resolve() const;

 private:
  IdRange range_;
  Array ids_;
  Array values_;
  bool table_on_device_;
  /// The one device of the inputs, the table and the replays, or -1.
  int device_;
  cuda::Event ready_;
};

}  // namespace featcache
