#include "runtime/operation.h"

#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "runtime/buffer.h"
#include "runtime/scan_sort.h"

namespace featcache {

Operation::Operation(const char* name, Placement operand, const char* subject, Stream stream)
    : name_(name), operand_(operand), subject_(subject), where_(result_placement(operand)), stream_(stream) {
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

void Operation::refuse_capture(std::string_view reason) const {
  if (on_device()) cuda::refuse_capture(stream_, name_, reason);
}

Array Operation::scratch(Shape shape, DType dtype) const {
  return scratch_array(std::move(shape), dtype, where_, stream_);
}

Array Operation::empty(Shape shape, DType dtype) const {
  if (!can_allocate_in_capture()) refuse_capture("it allocates its result; pass an output where it takes one");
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
  refuse_capture("it uploads a table that the host has made");
  const Array on_host = array_at(Placement::cpu(), values, dtype, {count}, {}, nullptr);
  return on_device() ? queue_copy(on_host, where_.device, stream_) : Array::copy_of(on_host);
}

void Operation::fetch(void* to, const void* from, int64_t bytes) const {
  refuse_capture("the host must see what its kernels find");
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
