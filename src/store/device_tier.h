#pragma once

#include <optional>

#include "core/deferred.h"
#include "core/promise.h"
#include "store/tier.h"

namespace featcache {

/// A tier whose results lie on one device.
class DeviceTier : public Tier {
 public:
  using Tier::read;
  [[nodiscard]] Array read(const ArrayView& ids, Stream stream = {}) final;
  void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) final;
  Future<Array> read_async(Array ids, Stream stream = {}) final;
  [[nodiscard]] RowLease acquire(const ArrayView& ids, Stream stream = {}) final;
  Future<RowLease> acquire_async(Array ids, Stream stream = {}) final;

 protected:
  /// Ids that kernels can read.
  struct DeviceIds {
    Array array;
    /// The host has seen that they are in range, so kernels have nothing to report.
    bool checked = false;
  };

  using Tier::Tier;

  /// These two run with the device current, and with ids of a valid type that lie on the host or on the device, ready
  /// in the order of `stream`. An `out` is on the device, and no queued work uses it.
  virtual std::shared_ptr<Promise<Array>> start_read(const Array& ids, const std::optional<Array>& out,
                                                     Stream stream) = 0;
  virtual std::shared_ptr<Promise<RowLease>> start_lease(const Array& ids, Stream stream) = 0;

  [[nodiscard]] int device() const { return placement().device; }
  /// Makes the ids ready in the order of `work`. Throws for a bad id on the host.
  [[nodiscard]] DeviceIds bring_ids(const Array& ids, Stream stream, Stream work) const;
  /// Keeps the caller's ids alive until the work now queued on `work` is done.
  void keep_until_done(const DeviceIds& ids, Stream work);
  /// The work now queued on `work`. Waiting for it raises what kernels have reported to `bad_id`, if that is not null.
  [[nodiscard]] DeviceWork queued_work(const BadId* bad_id, Stream work) const;

 private:
  void require_own_process() const final { mark_.require_own("feature on a GPU"); }
  void require_usable_place(Placement where, const char* what) const final;

  ProcessMark mark_;
  Deferred<Array> ids_in_use_;
};

}  // namespace featcache
