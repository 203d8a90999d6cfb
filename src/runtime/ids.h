// Checking and converting arrays of ids.
#pragma once

#include <cstdint>
#include <string_view>

#include "featcache/array.h"
#include "runtime/row_map.h"

namespace featcache {

/// The ids that are valid, and how messages speak of them: "{what} 7 is out of range: there are {bound} {unit}".
struct IdRange {
  /// Negative for keys, of which every 64-bit value is valid.
  int64_t bound;
  const char* what;
  const char* unit;

  [[noreturn]] void reject(int64_t id) const;
  void check(int64_t id) const {
    if (bound >= 0 && !in_range(id, bound)) reject(id);
  }
};

/// Throws unless the array has one dimension of aligned int32 or int64.
void check_id_array(const ArrayView& ids, std::string_view what);
/// The same, but keys may also be uint64.
void check_id_array(const ArrayView& ids, const IdRange& range);

/// Throws for the first id out of range. The ids lie on the host, and have passed `check_id_array`.
void check_range(const ArrayView& ids, const IdRange& range);

/// For an array that passed `check_id_array`.
inline IdSpan id_span(const ArrayView& ids) {
  return {static_cast<const std::byte*>(ids.data()), ids.strides()[0], ids.dtype().bytes == 8};
}

/// For a packed array of ids that the library allocated.
inline IdSink id_sink(const Array& ids) { return {const_cast<void*>(ids.data()), ids.dtype().bytes == 8}; }

/// The narrower type that holds every id below `bound`.
inline DType id_type_for(int64_t bound) { return bound <= int64_t{INT32_MAX} + 1 ? kInt32 : kInt64; }

/// Row `row` of an array of ids that must have the shape (`rows`, N), checked as `check_id_array` does.
Array id_row(const ArrayView& ids, int64_t rows, int64_t row, std::string_view what);

/// The ids where the host can read them. Ids on a device are waited for and copied.
Array readable_on_host(const ArrayView& ids, Stream stream);

/// A checked, packed copy of type `dtype` in pageable or pinned memory.
Array checked_ids(const ArrayView& ids, const IdRange& range, DType dtype, Placement where, Stream stream);

/// `checked_ids`, copied to the current device in the order of `stream`. For ids on the host it does not block.
Array upload_ids(const ArrayView& ids, const IdRange& range, DType dtype, int device, Stream stream);

/// 0, 1, ..., count - 1 on the host.
Array all_ids(int64_t count, DType dtype);

/// Calls `visit` with a zero of the C++ type of int32 or int64 ids.
template <class Visit>
decltype(auto) with_id_type(DType dtype, const Visit& visit) {
  return dtype == kInt32 ? visit(int32_t{}) : visit(int64_t{});
}

}  // namespace featcache
