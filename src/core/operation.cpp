#include "core/operation.h"

#include <cstring>
#include <numeric>

#include "core/fail.h"
#include "core/scan_sort.h"

namespace featcache {

Operation::Operation(Placement operand, const char* subject, Stream stream)
    : operand_(operand), subject_(subject), where_(result_placement(operand)), stream_(stream) {
  require_reachable(operand);
  if (!on_device()) return;
  cuda::require_device(where_.device);
  scope_.emplace(where_.device, stream);
}

void Operation::require_here(Placement operand, std::string_view what, std::string_view verb) const {
  if (result_placement(operand) != where_) {
    fail<PlacementError>("{} on {}, but {} {} on {}; move one of them with to()", subject_, operand_.name(), what, verb,
                         operand.name());
  }
  require_reachable(operand);
}

void Operation::use(const ArrayView& array, std::string_view what, std::string_view verb) const {
  // An empty view may have no address to tell its place by.
  if (array.data() == nullptr) return;
  require_here(array.placement(), what, verb);
  if (on_device()) note_use(array, stream_);
}

Array Operation::empty(Shape shape, DType dtype) const {
  return Array::empty(std::move(shape), dtype, where_, stream_);
}

Array Operation::zeroed(Array array) const {
  const int64_t bytes = byte_size(array.shape(), array.dtype());
  if (bytes == 0) return array;
  if (on_device()) {
    cuda::fill(elements<void>(array), 0, bytes, stream_);
  } else {
    std::memset(elements<void>(array), 0, bytes);
  }
  return array;
}

Array Operation::upload(const void* values, int64_t count, DType dtype) const {
  if (count == 0) return empty({0}, dtype);
  Array staged = Array::empty({count}, dtype, on_device() ? Placement::pinned() : Placement::cpu());
  std::memcpy(elements<void>(staged), values, count * dtype.bytes);
  if (!on_device()) return staged;
  Array result = empty({count}, dtype);
  cuda::copy(elements<void>(result), staged.data(), count * dtype.bytes, stream_);
  note_use(staged, stream_);
  return result;
}

void Operation::fetch(void* to, const void* from, int64_t bytes) const {
  if (on_device()) {
    cuda::copy(to, from, bytes, stream_);
    cuda::synchronize(stream_);
  } else {
    std::memcpy(to, from, bytes);
  }
}

int64_t Operation::fetch(const IdSpan& ids, int64_t position) const {
  const std::byte* id = ids.data + position * ids.stride;
  return ids.wide ? fetch(reinterpret_cast<const int64_t*>(id)) : fetch(reinterpret_cast<const int32_t*>(id));
}

int64_t Operation::scan(const Array& counts) const {
  auto* values = elements<int64_t>(counts);
  const int64_t size = counts.size();
  if (!on_device()) {
    std::exclusive_scan(values, values + size, values, int64_t{0});
  } else if constexpr (cuda::kBuilt) {
    scan_cuda(*this, values, size);
  }
  return fetch(values + size - 1);
}

}  // namespace featcache
