#include "table/device_tier.h"

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/buffer.h"

namespace featcache {

Array DeviceTier::read(const ArrayView& ids, Stream stream) { return read_async(Array::borrow(ids), stream).wait(); }

void DeviceTier::prepare_capture(const ArrayView& ids, Stream stream) {
  if (!cuda::stream_info(stream).capturing) return;
  if (!ids.placement().on_device())
    cuda::refuse_capture(stream, "a read of ids on the host", "a replay could not check them; move them to the device");
  note_captured_read();
  updates().wait_for_pending();
}

void DeviceTier::read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream) {
  check_read_into(ids, out);
  require_usable_place(out.placement(), "the output is");
  if (!out.placement().on_device()) {
    copy_array(read(ids, stream), out, stream);
    return;
  }
  const cuda::DeviceScope scope(device(), stream);
  prepare_capture(ids, stream);
  note_use(out, stream);
  const auto rows = queue_read({Array::borrow(ids)}, Array::borrow(out), stream);
  if (!cuda::stream_info(stream).capturing) rows->wait();
}

Future<Array> DeviceTier::start_read(Request request, Stream stream) {
  const cuda::DeviceScope scope(device(), stream);
  prepare_capture(request.ids, stream);
  if (!can_allocate_in_capture()) cuda::refuse_capture(stream, "a read", "it allocates its result; use read_into");
  return Promise<Array>::future(queue_read(request, std::nullopt, stream), shared_from_this());
}

Future<RowLease> DeviceTier::start_lease(Request request, Stream stream) {
  const cuda::DeviceScope scope(device(), stream);
  cuda::refuse_capture(stream, "a lease", "the host could not release what replays hold; use a read");
  return Promise<RowLease>::future(queue_lease(request, stream), shared_from_this());
}

DeviceTier::DeviceIds DeviceTier::bring_ids(const Array& ids, Stream stream, Stream work) const {
  if (!ids.placement().on_device()) return {upload_ids(ids, table().id_range(), ids.dtype(), device(), work), {}};
  if (cuda::stream_info(stream).capturing) return {ids, {}};
  note_use(ids, stream);
  DeviceIds unchecked{ids, make_records<BadId>(1, Placement::pinned())};
  *unchecked.bad_id() = {};
  return unchecked;
}

void DeviceTier::keep_until(const DeviceIds& ids, const cuda::Event& done) {
  if (ids.bad_id() == nullptr) return;
  note_use(ids.report, done);
  ids_in_use_.take_finished();
  ids_in_use_.add(ids.array, {done});
}

DeviceWork DeviceTier::queued_work(const DeviceIds& ids, const cuda::Event& done, Stream work) const {
  if (cuda::stream_info(work).capturing) {
    return {device(), done, [] {
              fail<ValueError>(
                  "waiting for a read cannot be captured in a CUDA graph, as the rows come only in a replay; take them "
                  "with on(), or give the read an output");
            }};
  }
  if (ids.bad_id() == nullptr) return {device(), done, {}};
  return {device(), done, [report = ids.report, range = table().id_range()] {
            if (const BadId& bad = *elements<BadId>(report); bad.found != 0) range.reject(bad.id);
          }};
}

}  // namespace featcache
