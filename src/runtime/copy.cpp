// The copies that are declared in arrays.h.
#include <cstring>

#include "runtime/arrays.h"
#include "runtime/cuda.h"
#include "runtime/rows.h"

namespace featcache {
namespace {

/// The largest pitch that every device accepts in a two-dimensional copy.
constexpr int64_t kMaxPitch = INT32_MAX;

/// Writes the elements from `axis` on to `to`, and returns the address after them.
std::byte* pack(const ArrayView& layout, size_t axis, const std::byte* from, std::byte* to) {
  if (axis == layout.shape().size()) {
    std::memcpy(to, from, layout.dtype().bytes);
    return to + layout.dtype().bytes;
  }
  for (int64_t i = 0; i < layout.shape()[axis]; ++i) to = pack(layout, axis + 1, from + i * layout.strides()[axis], to);
  return to;
}

void copy_on_host(const ArrayView& from, const MutableArrayView& to) {
  const int64_t bytes = byte_size(from.shape(), from.dtype());
  if (is_packed(from) && is_packed(to)) {
    std::memcpy(to.data(), from.data(), bytes);
  } else if (const int64_t rows = from.shape()[0]; has_packed_rows(from)) {
    copy_rows({.from = rows_of(from), .to = rows_of(to), .count = rows, .row_bytes = bytes / rows});
  } else {
    for (int64_t row = 0; row < rows; ++row) pack(from, 1, rows_of(from)[row], rows_of(to)[row]);
  }
}

/// Returns false, with nothing done, for strides that CUDA's copies cannot express.
bool copy_with_device(const ArrayView& from, const MutableArrayView& to, Stream stream) {
  const int64_t bytes = byte_size(from.shape(), from.dtype());
  if (is_packed(from) && is_packed(to)) {
    cuda::copy(to.data(), from.data(), bytes, stream);
    return true;
  }
  const int64_t rows = from.shape()[0];
  const int64_t row_bytes = bytes / rows;
  if (!has_packed_rows(from) || from.strides()[0] < row_bytes) return false;
  if (rows > 1 && from.strides()[0] <= kMaxPitch && to.strides()[0] <= kMaxPitch) {
    cuda::copy_pitched(to.data(), to.strides()[0], from.data(), from.strides()[0], row_bytes, rows, stream);
  } else {
    for (int64_t row = 0; row < rows; ++row) cuda::copy(rows_of(to)[row], rows_of(from)[row], row_bytes, stream);
  }
  return true;
}

/// Between two arrays on the current device. Returns false, with nothing done, if they have too many dimensions.
bool copy_with_kernel(const ArrayView& from, const MutableArrayView& to, Stream stream) {
  StridedCopy copy{.from = static_cast<const std::byte*>(from.data()), .to = static_cast<std::byte*>(to.data())};
  copy.axes[copy.num_axes++] = {from.dtype().bytes, 1, 1};
  for (size_t axis = from.shape().size(); axis-- > 0;) {
    const StridedCopy::Axis outer{from.shape()[axis], from.strides()[axis], to.strides()[axis]};
    StridedCopy::Axis& inner = copy.axes[copy.num_axes - 1];
    if (outer.size == 1 ||
        (outer.from_stride == inner.size * inner.from_stride && outer.to_stride == inner.size * inner.to_stride)) {
      inner.size *= outer.size;
    } else if (copy.num_axes < StridedCopy::kMaxAxes) {
      copy.axes[copy.num_axes++] = outer;
    } else {
      return false;
    }
  }
  cuda::require_device(to.placement().device);
  if constexpr (cuda::kBuilt) copy_strided_cuda(copy, stream);
  return true;
}

/// Returns false, with nothing done, if the elements must be packed on the host first.
bool try_queue_copy(const ArrayView& from, const MutableArrayView& to, Stream stream) {
  for (const ArrayView* side : {&from, static_cast<const ArrayView*>(&to)}) {
    if (side->placement().on_device()) note_use(*side, stream);
  }
  const bool within_device = from.placement().on_device() && from.placement().device == to.placement().device;
  return copy_with_device(from, to, stream) || (within_device && copy_with_kernel(from, to, stream));
}

Array pack_on_host(const ArrayView& from, Stream stream) {
  if (!from.placement().on_device()) return Array::copy_of(from);
  const auto [low, high] = address_range(from);
  const Array bytes = Array::copy_of(ArrayView(low, kUInt8, {high - low}), Placement::cpu(), stream);
  return Array::copy_of(
      relaid(bytes, static_cast<const std::byte*>(from.data()) - low, from.dtype(), from.shape(), from.strides()));
}

}  // namespace

void copy_array(const ArrayView& from, const MutableArrayView& to, Stream stream) {
  if (from.size() == 0) return;
  require_reachable(from.placement());
  const Placement device = from.placement().on_device() ? from.placement() : to.placement();
  if (!device.on_device()) {
    copy_on_host(from, to);
    return;
  }
  const cuda::DeviceScope scope(device.device, stream);
  cuda::refuse_capture(stream, "a copy of an array", "it waits for the device");
  if (try_queue_copy(from, to, stream)) {
    cuda::synchronize(stream);
  } else {
    copy_array(pack_on_host(from, stream), to, stream);
  }
}

Array queue_copy(const ArrayView& from, int device, Stream stream) {
  require_reachable(from.placement());
  const cuda::DeviceScope scope(device, stream);
  Array copy = Array::empty(from.shape(), from.dtype(), Placement::cuda(device), stream);
  if (from.size() == 0) return copy;
  if (from.placement().on_device()) {
    if (!try_queue_copy(from, copy.mutable_view(), stream)) copy_array(from, copy.mutable_view(), stream);
    return copy;
  }
  cuda::refuse_capture(stream, "an upload", "its pinned memory is reused afterwards");
  const Array staged = Array::copy_of(from, Placement::pinned());
  cuda::copy(elements<void>(copy), staged.data(), byte_size(from.shape(), from.dtype()), stream);
  note_use(staged, stream);
  return copy;
}

void scatter_rows(const ArrayView& from, std::span<const int64_t> from_rows, const ArrayView& to,
                  std::span<const int64_t> to_rows, Stream stream) {
  const int64_t count = std::ssize(to_rows);
  const bool on_device = to.placement().on_device();
  const Array addresses = make_records<std::byte*>(2 * count, on_device ? Placement::pinned() : Placement::cpu());
  auto** sources = elements<std::byte*>(addresses);
  std::byte** targets = sources + count;
  const RowMap from_map = rows_of(from);
  const RowMap to_map = rows_of(to);
  for (int64_t i = 0; i < count; ++i) {
    sources[i] = from_map[from_rows[i]];
    targets[i] = to_map[to_rows[i]];
  }
  const RowCopy copy{.from = RowMap::listed_among(sources, from_map),
                     .to = RowMap::listed_among(targets, to_map),
                     .count = count,
                     .row_bytes = byte_size(row_shape_of(to.shape()), to.dtype())};
  if (!on_device) {
    copy_rows(copy);
  } else if constexpr (cuda::kBuilt) {
    copy_rows_cuda({copy}, stream);
    for (const ArrayView* used : {&from, &to, static_cast<const ArrayView*>(&addresses)}) note_use(*used, stream);
  }
}

}  // namespace featcache
