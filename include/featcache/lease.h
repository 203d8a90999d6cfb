#pragma once

#include <cstdint>
#include <memory>

#include "featcache/array.h"
#include "featcache/codec.h"

namespace featcache {

namespace detail {
class LeaseState;
}

/// The addresses of rows, which stay where they are and unchanged until the last copy of the lease is dropped.
/// A lease may outlive its feature.
class RowLease {
 public:
  /// No rows.
  RowLease();

  [[nodiscard]] int64_t num_rows() const;
  /// Of the rows as `gather` and the operations see them.
  [[nodiscard]] const Shape& row_shape() const;
  [[nodiscard]] DType dtype() const;
  /// What the addresses point at. Unless it is kNone, that is quantised rows and not elements of `dtype`.
  [[nodiscard]] Codec codec() const;
  /// Where the rows and the table of addresses lie.
  [[nodiscard]] Placement placement() const;

  /// One address per requested id. Each row is packed, and aligned to the largest power of two, up to 16, that divides
  /// its size in bytes.
  [[nodiscard]] const void* const* addresses() const;

  /// Call this after queueing a kernel of your own that reads the rows: they then stay valid until that kernel is done,
  /// even if the lease is dropped first. featcache's operations do so themselves.
  void record(Stream stream) const;

  /// A packed and decoded copy of the rows, where they lie, ready in the order of `stream`.
  [[nodiscard]] Array gather(Stream stream = {}) const;

 private:
  friend class detail::LeaseState;
  explicit RowLease(std::shared_ptr<detail::LeaseState> state);

  std::shared_ptr<detail::LeaseState> state_;
};

}  // namespace featcache
