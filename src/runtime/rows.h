// Gathering and scattering rows.
#pragma once

#include <cstdint>

#include "featcache/device.h"
#include "runtime/row_map.h"

namespace featcache {

/// Row i of `to` becomes row ids[i] of `from`, or row i without ids. A row is skipped if its target is its source, or
/// null.
struct RowCopy {
  RowMap from;
  IdSpan ids = {};
  RowMap to;
  int64_t count = 0;
  int64_t row_bytes = 0;
};

/// On the CPU's threads. The ids must be in range.
void copy_rows(const RowCopy& copy);

struct DeviceRowCopy {
  RowCopy rows;
  /// Unless it is negative, an id outside [0, id_bound) gets a row of zeros, and is reported to `bad_id` if that is
  /// set.
  int64_t id_bound = -1;
  BadId* bad_id = nullptr;
  /// The source is pinned memory. Few blocks fill the bus, so the rest of the device is left to other work.
  bool over_bus = false;
};

/// A copy between two layouts of one shape.
struct StridedCopy {
  static constexpr int kMaxAxes = 8;
  struct Axis {
    int64_t size;
    int64_t from_stride;
    int64_t to_stride;
  };

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  /// From the innermost, which is a run of bytes that is packed on both sides.
  Axis axes[kMaxAxes] = {};
  int num_axes = 0;
};

/// Each queues the copy on the current device.
void copy_strided_cuda(StridedCopy copy, Stream stream);
void copy_rows_cuda(const DeviceRowCopy& copy, Stream stream);
/// Queues addresses[i] = rows[i] on the current device.
void list_rows_cuda(const RowMap& rows, int64_t count, std::byte** addresses, Stream stream);

}  // namespace featcache
