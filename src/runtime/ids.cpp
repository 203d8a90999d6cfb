#include "runtime/ids.h"

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"

namespace featcache {
namespace {

void check_id_layout(const ArrayView& ids, std::string_view what) {
  if (ids.shape().size() != 1)
    fail<ValueError>("{}s must have one dimension, not the shape {}", what, shape_text(ids.shape()));
  if ((reinterpret_cast<uintptr_t>(ids.data()) | static_cast<uint64_t>(ids.strides()[0])) % ids.dtype().bytes != 0) {
    fail<ValueError>("{}s must be aligned to {} bytes; copy them with Array::copy_of", what, ids.dtype().bytes);
  }
  require_reachable(ids.placement());
}

}  // namespace

void IdRange::reject(int64_t id) const {
  fail<IndexError>("{} {} is out of range: there are {} {}", what, id, bound, unit);
}

void check_id_array(const ArrayView& ids, std::string_view what) {
  if (ids.dtype() != kInt32 && ids.dtype() != kInt64) {
    fail<ValueError>("{}s must be int32 or int64, not {}", what, ids.dtype().name());
  }
  check_id_layout(ids, what);
}

void check_id_array(const ArrayView& ids, const IdRange& range) {
  if (range.bound >= 0) return check_id_array(ids, range.what);
  if (ids.dtype() != kInt32 && ids.dtype() != kInt64 && ids.dtype() != kUInt64) {
    fail<ValueError>("{}s must be int32, int64 or uint64, not {}", range.what, ids.dtype().name());
  }
  check_id_layout(ids, range.what);
}

void check_range(const ArrayView& ids, const IdRange& range) {
  constexpr int64_t kIdsPerTask = 1 << 16;
  const IdSpan span = id_span(ids);
  parallel_for(ids.size(), kIdsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) range.check(span[i]);
  });
}

Array id_row(const ArrayView& ids, int64_t rows, int64_t row, std::string_view what) {
  if (ids.shape().size() != 2 || ids.shape()[0] != rows)
    fail<ValueError>("{}s must have the shape ({}, N), not {}", what, rows, shape_text(ids.shape()));
  const int64_t count = ids.shape()[1];
  Array result =
      relaid(Array::borrow(ids), count > 0 ? row * ids.strides()[0] : 0, ids.dtype(), {count}, {ids.strides()[1]});
  check_id_array(result, what);
  return result;
}

Array readable_on_host(const ArrayView& ids, Stream stream) {
  return ids.placement().on_device() ? Array::copy_of(ids, Placement::cpu(), stream) : Array::borrow(ids);
}

Array checked_ids(const ArrayView& ids, const IdRange& range, DType dtype, Placement where, Stream stream) {
  check_id_array(ids, range);
  const Array readable = readable_on_host(ids, stream);
  const IdSpan from = id_span(readable);
  const int64_t count = ids.size();
  Array result = Array::empty({count}, dtype, where);
  with_id_type(dtype, [&]<class Id>(Id) {
    Id* to = elements<Id>(result);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t id = from[i];
      range.check(id);
      to[i] = static_cast<Id>(id);
    }
  });
  return result;
}

Array upload_ids(const ArrayView& ids, const IdRange& range, DType dtype, int device, Stream stream) {
  const Array pinned = checked_ids(ids, range, dtype, Placement::pinned(), stream);
  Array result = Array::empty(pinned.shape(), dtype, Placement::cuda(device), stream);
  cuda::copy(elements<void>(result), pinned.data(), pinned.size() * dtype.bytes, stream);
  note_use(pinned, stream);
  return result;
}

Array all_ids(int64_t count, DType dtype) {
  Array ids = Array::empty({count}, dtype);
  with_id_type(dtype, [&]<class Id>(Id) {
    Id* to = elements<Id>(ids);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<Id>(i);
  });
  return ids;
}

}  // namespace featcache
