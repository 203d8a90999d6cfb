// Gathering and scattering rows.
#pragma once

#include <cstdint>

#include "core/row_map.h"
#include "featcache/device.h"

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
  /// If set, the real count, in device memory. `rows.count` is then its upper bound.
  const int32_t* device_count = nullptr;
  /// If set, an id outside [0, id_bound) is reported there, and its row is zeroed.
  BadId* bad_id = nullptr;
  int64_t id_bound = 0;
  /// The source is pinned memory. Few blocks fill the bus, so the rest of the device is left to other work.
  bool over_bus = false;
};

/// Queues the copy on the current device.
void copy_rows_cuda(const DeviceRowCopy& copy, Stream stream);
/// Queues addresses[i] = rows[i] on the current device.
void list_rows_cuda(const RowMap& rows, int64_t count, std::byte** addresses, Stream stream);

}  // namespace featcache
