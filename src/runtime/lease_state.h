#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/process.h"
#include "featcache/lease.h"
#include "runtime/cuda.h"
#include "runtime/row_format.h"
#include "runtime/row_map.h"
#include "runtime/stream_ends.h"

namespace featcache {

struct LeasedRows {
  RowFormat format;
  /// One pointer per row. Its placement is the lease's.
  Array addresses;
  /// The rows that are in no cache.
  Array overflow;
};

namespace detail {

class LeaseState {
 public:
  /// Gives cache slots back. They may be reused once all the events are reached. It must not throw.
  using Release = std::function<void(std::vector<cuda::Event>)>;

  static RowLease make(LeasedRows rows, Release release = {});
  static const LeasedRows& rows_of(const RowLease& lease) { return lease.state_->rows_; }
  /// Points positions[i] of `lease`, which no one else may hold yet, at row fresh_rows[i] of `fresh`. On a device,
  /// which must be current, both must be ready in the order of `stream`, and the result is.
  static void amend(const RowLease& lease, std::span<const int64_t> positions, const RowLease& fresh,
                    std::span<const int64_t> fresh_rows, Stream stream);
  /// A lease whose row i is row places[i] of `lease`, which it keeps. The places are packed, in range, and lie with
  /// the lease. On a device, which must be current, both must be ready in the order of `stream`, and the result is.
  static RowLease select(const RowLease& lease, const Array& places, Stream stream);
  /// Frees the addresses and the overflow of a lease that no one else holds. It then only keeps its slots pinned.
  static void keep_only_pins(const RowLease& lease) { lease.state_->rows_ = {}; }
  /// `RowLease::gather` of the first rows alone, such as a block's destinations.
  static Array gather_first(const RowLease& lease, int64_t count, Stream stream);
  /// The same into the caller's rows, which are evenly spaced and lie where the result would. On a device, which must
  /// be current, it is queued.
  static void gather_into(const RowLease& lease, int64_t count, const RowMap& out, Stream stream);

  LeaseState(LeasedRows rows, Release release) : rows_(std::move(rows)), release_(std::move(release)) {}
  LeaseState(const LeaseState&) = delete;
  LeaseState& operator=(const LeaseState&) = delete;
  ~LeaseState();

 private:
  friend class featcache::RowLease;

  LeasedRows rows_;
  Release release_;
  /// Leases that some of the addresses point into.
  std::vector<RowLease> amendments_;
  ProcessMark mark_;
  StreamEnds consumers_;
};

}  // namespace detail

inline RowMap rows_of(const RowLease& lease) { return RowMap::listed(lease.addresses()); }

/// A lease's consumers announce themselves, through `record`, once their work is queued.
inline void note_use(const RowLease& /*lease*/, Stream /*stream*/) {}

}  // namespace featcache
