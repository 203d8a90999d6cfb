// The one interface of every tier. The factories are in tiers.h.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "featcache/array.h"
#include "featcache/future.h"
#include "featcache/lease.h"

namespace featcache {

/// Counts since the tier was made.
struct TierStats {
  /// "gpu_cache", "host_cache", "memory" or "disk".
  std::string name;
  Placement placement;
  /// Requested ids that the tier served itself, and those that it had to ask its fallback for.
  int64_t hits = 0;
  int64_t misses = 0;
  /// The rows that the tier can hold, and the bytes that it takes for them, a cache's metadata included.
  int64_t capacity_rows = 0;
  int64_t capacity_bytes = 0;

  /// The disk only: reads issued and the bytes that they returned, padding and merged gaps included.
  int64_t disk_reads = 0;
  int64_t disk_bytes = 0;
  /// The disk only: rows at most this far apart share a read.
  int64_t merge_gap_bytes = 0;
  /// The disk only: "io_uring" or "pread", whether O_DIRECT is in use, and why a faster way is not.
  std::string io_backend;
  bool direct_io = false;
  std::string io_fallback_reason;
};

struct Stats {
  /// The feature that was asked, then each fallback in turn.
  std::vector<TierStats> tiers;
};

/// A table of fixed-size rows. Any thread may call any method.
///
/// Ids are int32 or int64, in one dimension with any stride, and may repeat or be empty. They lie on the host or, ready
/// in the order of `stream`, on a device; a feature on a device accepts no other device. Results lie on the feature's
/// device if it has one, otherwise on the host. An id out of range is an IndexError.
class Feature {
 public:
  Feature(const Feature&) = delete;
  Feature& operator=(const Feature&) = delete;
  virtual ~Feature() = default;

  /// The rows of `ids`, in that order. Blocks until they are complete.
  [[nodiscard]] virtual Array read(const ArrayView& ids, Stream stream = {}) = 0;
  /// The whole table.
  [[nodiscard]] virtual Array read() = 0;
  /// `read` into the caller's array, whose rows must each be packed. After an I/O error its contents are unspecified.
  virtual void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) = 0;
  /// Returns before the I/O is done. Leave the ids unchanged until the future is ready.
  virtual Future<Array> read_async(Array ids, Stream stream = {}) = 0;

  /// The addresses of the rows, with no copy of those that are cached. Blocks until they are complete.
  [[nodiscard]] virtual RowLease acquire(const ArrayView& ids, Stream stream = {}) = 0;
  virtual Future<RowLease> acquire_async(Array ids, Stream stream = {}) = 0;

  [[nodiscard]] virtual int64_t num_rows() const = 0;
  [[nodiscard]] virtual const Shape& row_shape() const = 0;
  [[nodiscard]] virtual DType dtype() const = 0;
  [[nodiscard]] virtual Placement placement() const = 0;
  [[nodiscard]] virtual Stats stats() const = 0;

 private:
  friend class Tier;
  Feature() = default;
};

}  // namespace featcache
