#pragma once

#include <optional>

#include "runtime/deferred.h"
#include "runtime/promise.h"
#include "table/tier.h"

namespace featcache {

/// A tier whose results lie on one device.
class DeviceTier : public Tier {
 public:
  /// Ids that kernels can read.
  struct DeviceIds {
    Array array;
    /// A BadId in pinned memory. It is empty if the host has seen that the ids are in range, and during a capture.
    Array report;

    [[nodiscard]] BadId* bad_id() const { return elements<BadId>(report); }
  };

  using Tier::read;
  [[nodiscard]] Array read(const ArrayView& ids, Stream stream = {}) final;
  void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) final;

 protected:
  using Tier::Tier;

  /// These two run with the device current, and with ids of a valid type that lie on the host or on the device, ready
  /// in the order of `stream`. An `out` is on the device, and free in that order. If the stream is capturing, the
  /// ids are on the device and no update is pending.
  virtual std::shared_ptr<Promise<Array>> queue_read(const Request& request, const std::optional<Array>& out,
                                                     Stream stream) = 0;
  virtual std::shared_ptr<Promise<RowLease>> queue_lease(const Request& request, Stream stream) = 0;

  [[nodiscard]] int device() const { return placement().device; }
  /// Ids on the host are checked, and uploaded on `work`. Those on the device stay ready in the order of `stream`.
  [[nodiscard]] DeviceIds bring_ids(const Array& ids, Stream stream, Stream work) const;
  /// Keeps the caller's ids, and their report, alive until the last kernel that touches them is done.
  void keep_until(const DeviceIds& ids, const cuda::Event& done);
  /// A request's work, which ends at `done`. Waiting for it raises what kernels have reported of the ids.
  [[nodiscard]] DeviceWork queued_work(const DeviceIds& ids, const cuda::Event& done, Stream work) const;

 private:
  Future<Array> start_read(Request request, Stream stream) final;
  Future<RowLease> start_lease(Request request, Stream stream) final;

  /// Throws unless a read of the ids can be captured, if the stream is capturing.
  void prepare_capture(const ArrayView& ids, Stream stream);

  Deferred<Array> ids_in_use_;
};

}  // namespace featcache
