// What the library needs of arrays beyond their public interface.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "featcache/array.h"
#include "runtime/cuda.h"
#include "runtime/row_map.h"

namespace featcache {

/// Throws if a dimension is negative or the size overflows.
int64_t byte_size(const Shape& shape, DType dtype);
Shape packed_strides(const Shape& shape, DType dtype);
/// Throws if there is no first dimension. `name` is for that message.
void require_rows(const Shape& shape, std::string_view name);
Shape row_shape_of(const Shape& shape);
Shape with_rows(int64_t rows, const Shape& row_shape);
/// "(3, 4)".
std::string shape_text(const Shape& shape);

bool is_packed(const ArrayView& array);
/// Whether the array has a first dimension, and is packed in all the others.
bool has_packed_rows(const ArrayView& array);
/// The rows of an array that `has_packed_rows`.
RowMap rows_of(const ArrayView& array);
/// The lowest address of an element, and the address past the highest.
std::pair<const std::byte*, const std::byte*> address_range(const ArrayView& array);

/// Whether the two address ranges meet.
bool may_overlap(const ArrayView& a, const ArrayView& b);

/// Rows [begin, end) of the array, sharing its memory.
Array slice(const Array& array, int64_t begin, int64_t end);
/// Another layout over the memory of the array.
Array relaid(const Array& array, int64_t byte_offset, DType dtype, Shape shape, Shape strides);
/// Read-only memory whose placement is known, so that CUDA need not be asked about it.
Array array_at(Placement where, const void* data, DType dtype, Shape shape, Shape strides,
               std::shared_ptr<const void> owner);

/// A packed, pageable array that is not empty, and takes no memory until its `data` is first asked for. `write` then
/// gets the address of the elements, and must not throw.
Array deferred_array(Shape shape, DType dtype, std::function<void(void*)> write);
/// What keeps the elements alive, if anything does.
const std::shared_ptr<const void>& owner_of(const Array& array);

/// For borrowed elements that their owner lets us write.
Array as_writable(Array array);

/// The elements of an array that the library allocated.
template <class T>
T* elements(const Array& array) {
  return static_cast<T*>(const_cast<void*>(array.data()));
}

/// `count` uninitialised records of a trivial type.
template <class T>
Array make_records(int64_t count, Placement where = {}, Stream stream = {}) {
  return Array::empty({count}, {DType::Kind::kOpaque, sizeof(T)}, where, stream);
}

/// As `Array::empty`, for an array that is dropped before the operation returns. See Lifetime::kScratch.
Array scratch_array(Shape shape, DType dtype, Placement where, Stream stream);
/// The memory from a DeviceAllocator that the array lies in, or null.
std::shared_ptr<std::byte> borrowed_memory_of(const ArrayView& array);

/// Tells the array's pool, if it has one, about work on the stream. See Buffer::used_on.
void note_use(const ArrayView& array, Stream stream);
void note_use(const ArrayView& pinned, const cuda::Event& end);

/// The address by which the current device reads the elements of a pinned array. Null unless it sees all of them.
const std::byte* mapped_address(const ArrayView& array);

/// Where results go for input that lies in `where`: managed memory counts as its device's, and the rest as the CPU's.
Placement result_placement(Placement where);
/// Throws in a forked child, unless the array is pageable.
void require_reachable(Placement where);
/// Throws unless `out` has this shape and dtype, and packed rows that do not overlap.
void check_output(const ArrayView& out, const Shape& shape, DType dtype);

/// Copies between arrays of one shape and dtype, wherever they lie, and blocks until that is done.
/// `to` must have packed rows.
void copy_array(const ArrayView& from, const MutableArrayView& to, Stream stream);

/// A packed copy on a device of an array on the host or on that device, ready in the order of `stream`. It does not
/// block, and an array on the host is used only during the call.
Array queue_copy(const ArrayView& from, int device, Stream stream);

/// Row to_rows[i] of `to` becomes row from_rows[i] of `from`. Both have packed rows of one size, and lie on the host or
/// both on the current device, where the copy is queued on `stream`. The `to_rows` are distinct.
void scatter_rows(const ArrayView& from, std::span<const int64_t> from_rows, const ArrayView& to,
                  std::span<const int64_t> to_rows, Stream stream);

}  // namespace featcache
