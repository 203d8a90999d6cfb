// N-dimensional arrays in host or device memory, and views of them.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "featcache/device.h"
#include "featcache/dtype.h"

namespace featcache {

namespace detail {
class Buffer;
class DeferredElements;
struct Access;
}  // namespace detail

class Array;
using Shape = std::vector<int64_t>;

/// Read-only elements that someone else keeps alive. The placement is found by asking CUDA about the pointer.
class ArrayView {
 public:
  /// No elements: shape (0), int64.
  ArrayView() = default;
  /// Strides are in bytes; none means packed in row-major order.
  ArrayView(const void* data, DType dtype, Shape shape, Shape strides = {});
  /// One dimension over a span or array of numbers.
  template <std::ranges::contiguous_range Range>
    requires std::is_arithmetic_v<std::ranges::range_value_t<Range>>
  ArrayView(const Range& values)
      : ArrayView(std::ranges::data(values), dtype_of<std::ranges::range_value_t<Range>>(),
                  {std::ranges::ssize(values)}) {}

  /// A vector is known to be pageable, so this one does not start CUDA.
  template <class T>
    requires(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>)
  ArrayView(const std::vector<T>& values) : ArrayView(pageable(values.data(), dtype_of<T>(), std::ssize(values))) {}

  /// Only an Array that is about to be destroyed matches these two. The view would then show another array's elements.
  template <std::same_as<Array> Temporary>
  [[deprecated("the view outlives this temporary Array; keep it in an Array, or in `auto`")]]
  ArrayView(Temporary&& array)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
      : ArrayView(static_cast<const ArrayView&>(array)) {}
  template <std::same_as<Array> Temporary>
  [[deprecated("the view outlives this temporary Array; keep it in an Array, or in `auto`")]]
  ArrayView& operator=(Temporary&& array) {
    *this = static_cast<const ArrayView&>(array);
    return *this;
  }

  [[nodiscard]] const void* data() const { return deferred_ == nullptr ? data_ : deferred_data(); }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Shape& strides() const { return strides_; }
  [[nodiscard]] Placement placement() const { return placement_; }
  /// The number of elements.
  [[nodiscard]] int64_t size() const;

  /// The elements of a packed host array whose dtype is T. Throws for any other array.
  template <class T>
  [[nodiscard]] std::span<const T> values() const {
    return {static_cast<const T*>(packed_host_data(dtype_of<T>())), static_cast<size_t>(size())};
  }

 private:
  friend struct detail::Access;
  static ArrayView pageable(const void* data, DType dtype, int64_t count);
  [[nodiscard]] const void* packed_host_data(DType expected) const;
  [[nodiscard, gnu::pure, gnu::cold]] const void* deferred_data() const noexcept;

  const void* data_ = nullptr;
  DType dtype_ = kInt64;
  Shape shape_{0};
  Shape strides_{8};
  Placement placement_;
  detail::Buffer* buffer_ = nullptr;
  /// Set if the elements are written only when they are first asked for.
  detail::DeferredElements* deferred_ = nullptr;
};

class MutableArrayView : public ArrayView {
 public:
  MutableArrayView(void* data, DType dtype, Shape shape, Shape strides = {})
      : ArrayView(data, dtype, std::move(shape), std::move(strides)) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same address, but writable.
  [[nodiscard]] void* data() const { return const_cast<void*>(ArrayView::data()); }

 private:
  friend class Array;
  explicit MutableArrayView(const ArrayView& view) : ArrayView(view) {}
};

/// A view that keeps its elements alive. Copies share the elements.
///
/// Device memory comes from a pool. An array may be dropped while work on it is still queued, on any stream that was
/// passed to the call that made it or to a call that used it. Work on other streams must finish first.
class Array : public ArrayView {
 public:
  Array() = default;
  /// Takes the vector over, as one dimension.
  template <class T>
    requires std::is_arithmetic_v<T>
  Array(std::vector<T> values) {
    auto owner = std::make_shared<std::vector<T>>(std::move(values));
    *this = borrow(MutableArrayView(ArrayView(*owner)), owner);
  }

  /// Uninitialised and packed. On a device it is usable in the order of `stream`: another stream must wait for that
  /// one.
  static Array empty(Shape shape, DType dtype, Placement where = {}, Stream stream = {});
  /// Refers to the view's elements, which `owner` keeps alive. Without one they must outlive every user of the array.
  static Array borrow(const ArrayView& view, std::shared_ptr<const void> owner = {});
  static Array borrow(const MutableArrayView& view, std::shared_ptr<const void> owner = {});
  /// A packed copy. Blocks until it is complete.
  static Array copy_of(const ArrayView& view, Placement where = {}, Stream stream = {});

  /// This array if it lies there already, otherwise `copy_of` it.
  [[nodiscard]] Array to(Placement where, Stream stream = {}) const;
  /// False if the elements were borrowed read-only.
  [[nodiscard]] bool writable() const { return writable_; }
  /// Throws unless the array is `writable`.
  [[nodiscard]] MutableArrayView mutable_view() const;

 private:
  friend struct detail::Access;

  std::shared_ptr<const void> owner_;
  bool writable_ = true;
};

}  // namespace featcache
