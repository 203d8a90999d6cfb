// An update, from the caller's arrays to the form that tiers apply.
#pragma once

#include "featcache/codec.h"
#include "runtime/cuda.h"
#include "storage/update.h"

namespace featcache {

/// What an update must know of its table.
struct UpdatedTable {
  IdRange range;
  Placement place;
  Codec codec = Codec::kNone;
};

/// An update as it was given, with its shapes checked.
class UpdateRequest {
 public:
  /// Throws for a bad id on the host. The inputs, and a table on a device, must be ready in the order of `stream`, and
  /// are not waited for. With a `replaying_device`, the update also follows the work on that device's `stream`, which
  /// may be reading the table.
  UpdateRequest(const Array& ids, Array values, const UpdatedTable& table, Stream stream, int replaying_device = -1);

  [[nodiscard]] int64_t bytes() const;
  /// Waits for the inputs, and brings them to where and into the form that the table needs. Throws for a bad
  /// id, or a value that cannot be quantised. Call it once.
  [[nodiscard]] Update resolve() const;

 private:
  IdRange range_;
  Array ids_;
  Array values_;
  bool table_on_device_;
  Codec codec_;
  /// The one device of the inputs, the table and the replays, or -1.
  int device_;
  cuda::Event ready_;
};

}  // namespace featcache
