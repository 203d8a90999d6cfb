#include "store/device_tier.h"

#include "core/arrays.h"
#include "core/fail.h"

namespace featcache {

void DeviceTier::require_usable_place(Placement where, const char* what) const {
  if (where.on_device() && where.device != device()) {
    fail<PlacementError>("the feature is on cuda:{0}, but {1} on {2}; use cuda:{0} or the host", device(), what,
                         where.name());
  }
}

Array DeviceTier::read(const ArrayView& ids, Stream stream) { return read_async(Array::borrow(ids), stream).wait(); }

void DeviceTier::read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream) {
  check_read_into(ids, out);
  require_usable_place(out.placement(), "the output is");
  if (!out.placement().on_device()) {
    copy_array(read(ids, stream), out, stream);
    return;
  }
  const cuda::DeviceScope scope(device(), stream);
  cuda::synchronize(stream);
  note_use(out, stream);
  start_read(Array::borrow(ids), Array::borrow(out), stream)->wait();
}

Future<Array> DeviceTier::read_async(Array ids, Stream stream) {
  check_ids(ids);
  const cuda::DeviceScope scope(device(), stream);
  return Promise<Array>::future(start_read(ids, std::nullopt, stream), shared_from_this());
}

RowLease DeviceTier::acquire(const ArrayView& ids, Stream stream) {
  return acquire_async(Array::borrow(ids), stream).wait();
}

Future<RowLease> DeviceTier::acquire_async(Array ids, Stream stream) {
  check_ids(ids);
  const cuda::DeviceScope scope(device(), stream);
  return Promise<RowLease>::future(start_lease(ids, stream), shared_from_this());
}

DeviceTier::DeviceIds DeviceTier::bring_ids(const Array& ids, Stream stream, Stream work) const {
  if (!ids.placement().on_device()) return {upload_ids(ids, id_range(), ids.dtype(), device(), work), true};
  note_use(ids, stream);
  if (stream.handle() != work.handle()) cuda::Event(stream).precede(work);
  return {ids, false};
}

void DeviceTier::keep_until_done(const DeviceIds& ids, Stream work) {
  ids_in_use_.take_finished();
  if (!ids.checked) ids_in_use_.add(ids.array, {cuda::Event(work)});
}

DeviceWork DeviceTier::queued_work(const BadId* bad_id, Stream work) const {
  if (bad_id == nullptr) return {device(), cuda::Event(work), {}};
  const Array report = make_records<BadId>(1, Placement::pinned());
  cuda::copy(elements<BadId>(report), bad_id, sizeof(BadId), work);
  note_use(report, work);
  return {device(), cuda::Event(work), [report, range = id_range()] {
            if (const BadId& bad = *elements<BadId>(report); bad.found != 0) range.reject(bad.id);
          }};
}

}  // namespace featcache
