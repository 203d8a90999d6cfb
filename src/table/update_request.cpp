#include "table/update_request.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/coding.h"
#include "runtime/row_format.h"
#include "runtime/sorted_ids.h"

namespace featcache {
namespace {

/// The ids are a copy of ours, and are overwritten. The positions take the place of the sorted entries, which are twice
/// their size and are read first, so that a huge update needs no further memory.
Update last_of_each_id(const Array& ids) {
  const SortedIds sorted(ids.values<int64_t>());
  auto* distinct = elements<uint64_t>(ids);
  auto* last = elements<int64_t>(sorted.storage());
  int64_t count = 0;
  for (const IdAt entry : sorted.entries()) {
    if (count > 0 && distinct[count - 1] == entry.id) {
      last[count - 1] = std::max(last[count - 1], entry.position);
    } else {
      distinct[count] = entry.id;
      last[count++] = entry.position;
    }
  }
  return {slice(ids, 0, count), relaid(sorted.storage(), 0, kInt64, {count}, {}), {}};
}

Array encoded(const Array& values, Codec codec, const Array& ids, Stream stream) {
  const bool usable = !values.placement().on_device() && has_packed_rows(values) &&
                      common_alignment(rows_of(values), {}, 0) >= values.dtype().bytes;
  Array stored = RowFormat{row_shape_of(values.shape()), values.dtype(), codec}.stored_rows(ids.size());
  encode_rows(usable ? values : Array::copy_of(values, Placement::cpu(), stream), codec, rows_of(stored), 0,
              id_span(ids));
  return stored;
}

int device_of_inputs(Placement ids, Placement values) {
  if (ids.on_device() && values.on_device() && ids.device != values.device) {
    fail<PlacementError>("the ids are on {}, but the values on {}; use one device, or the host", ids.name(),
                         values.name());
  }
  return std::max(ids.device, values.device);
}

}  // namespace

UpdateRequest::UpdateRequest(const Array& ids, Array values, const UpdatedTable& table, Stream stream,
                             int replaying_device)
    : range_(table.range),
      ids_(ids.placement().on_device() ? ids : checked_ids(ids, table.range, kInt64, Placement::cpu(), stream)),
      values_(std::move(values)),
      table_on_device_(table.place.on_device()),
      codec_(table.codec),
      device_(
          std::max({table.place.device, replaying_device, device_of_inputs(ids.placement(), values_.placement())})) {
  if (device_ < 0) return;
  const cuda::DeviceScope scope(device_, stream);
  ready_ = cuda::Event(stream);
}

int64_t UpdateRequest::bytes() const { return byte_size(values_.shape(), values_.dtype()) + 8 * ids_.size(); }

Update UpdateRequest::resolve() const {
  std::optional<cuda::DeviceScope> scope;
  std::optional<cuda::OwnedStream> own_stream;
  Stream stream;
  if (device_ >= 0) {
    scope.emplace(device_);
    stream = own_stream.emplace(device_);
    // Not a wait on the device: the table's kernels use another stream, and the host may use the values as they lie.
    ready_.wait();
  }
  const Array ids = ids_.placement().on_device() ? checked_ids(ids_, range_, kInt64, Placement::cpu(), stream) : ids_;
  const Array quantized = codec_ != Codec::kNone ? encoded(values_, codec_, ids, stream) : Array();
  Update update = last_of_each_id(ids);

  const bool from_device = values_.placement().on_device();
  if (codec_ != Codec::kNone) {
    update.values = quantized;
  } else if (from_device == table_on_device_ && has_packed_rows(values_)) {
    update.values = values_;
  } else if (table_on_device_) {
    update.values = Array::copy_of(values_, Placement::cuda(device_), stream);
  } else {
    update.values = Array::copy_of(values_, from_device ? Placement::pinned() : Placement::cpu(), stream);
    update.values_stay = from_device;
  }
  return update;
}

}  // namespace featcache
