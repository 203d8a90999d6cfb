#include "featcache/array.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/buffer.h"
#include "runtime/cuda.h"
#include "runtime/pages.h"

namespace featcache {

class detail::DeferredElements {
 public:
  DeferredElements(int64_t bytes, std::function<void(void*)> write)
      : pages_(map_pages(bytes, InChild::kCopied)), write_(std::move(write)) {}

  /// The system gives a page memory only once it is written.
  [[nodiscard]] void* address() const { return pages_.get(); }
  void write_once() { std::call_once(written_, write_, address()); }

 private:
  std::shared_ptr<std::byte> pages_;
  std::function<void(void*)> write_;
  std::once_flag written_;
};

struct detail::Access {
  static void lay_out(ArrayView& view, const void* data, DType dtype, Shape shape, Shape strides) {
    const int64_t bytes = byte_size(shape, dtype);
    if (data == nullptr && bytes > 0) fail<ValueError>("an array of shape {} has a null pointer", shape_text(shape));
    if (strides.empty()) strides = packed_strides(shape, dtype);
    if (strides.size() != shape.size()) {
      fail<ValueError>("an array of shape {} has {} strides", shape_text(shape), strides.size());
    }
    view.data_ = data;
    view.dtype_ = dtype;
    view.shape_ = std::move(shape);
    view.strides_ = std::move(strides);
  }

  static Array pooled(Shape shape, DType dtype, Placement where, Stream stream, Lifetime lifetime) {
    const auto buffer = std::make_shared<Buffer>(byte_size(shape, dtype), where, stream, lifetime);
    Array array;
    lay_out(array, buffer->data(), dtype, std::move(shape), {});
    array.placement_ = where;
    array.buffer_ = buffer.get();
    array.owner_ = buffer;
    return array;
  }

  static Array deferred(Shape shape, DType dtype, std::function<void(void*)> write) {
    const auto elements = std::make_shared<DeferredElements>(byte_size(shape, dtype), std::move(write));
    Array array;
    lay_out(array, elements->address(), dtype, std::move(shape), {});
    array.deferred_ = elements.get();
    array.owner_ = elements;
    return array;
  }

  static const std::shared_ptr<const void>& owner_of(const Array& array) { return array.owner_; }
  static void place(ArrayView& view, Placement where) { view.placement_ = where; }
  static void allow_writing(Array& array) { array.writable_ = true; }
  static Buffer* buffer_of(const ArrayView& view) { return view.buffer_; }
};

ArrayView::ArrayView(const void* data, DType dtype, Shape shape, Shape strides) {
  detail::Access::lay_out(*this, data, dtype, std::move(shape), std::move(strides));
  placement_ = cuda::placement_of(data);
}

ArrayView ArrayView::pageable(const void* data, DType dtype, int64_t count) {
  ArrayView view;
  detail::Access::lay_out(view, data, dtype, {count}, {});
  return view;
}

int64_t ArrayView::size() const { return byte_size(shape_, kUInt8); }

const void* ArrayView::packed_host_data(DType expected) const {
  if (dtype_ != expected) fail<ValueError>("the array holds {}, not {}", dtype_.name(), expected.name());
  if (placement_.on_device()) fail<PlacementError>("the array is on {}; copy it with to(\"cpu\")", placement_.name());
  if (!is_packed(*this)) fail<ValueError>("the array is not packed; copy it with Array::copy_of");
  require_reachable(placement_);
  return data();
}

const void* ArrayView::deferred_data() const noexcept {
  deferred_->write_once();
  return data_;
}

Array deferred_array(Shape shape, DType dtype, std::function<void(void*)> write) {
  return detail::Access::deferred(std::move(shape), dtype, std::move(write));
}

const std::shared_ptr<const void>& owner_of(const Array& array) { return detail::Access::owner_of(array); }

Array Array::empty(Shape shape, DType dtype, Placement where, Stream stream) {
  return detail::Access::pooled(std::move(shape), dtype, where, stream, Lifetime::kOpen);
}

Array scratch_array(Shape shape, DType dtype, Placement where, Stream stream) {
  return detail::Access::pooled(std::move(shape), dtype, where, stream, Lifetime::kScratch);
}

Array Array::borrow(const ArrayView& view, std::shared_ptr<const void> owner) {
  Array array;
  static_cast<ArrayView&>(array) = view;
  array.owner_ = std::move(owner);
  array.writable_ = false;
  return array;
}

Array Array::borrow(const MutableArrayView& view, std::shared_ptr<const void> owner) {
  Array array = borrow(static_cast<const ArrayView&>(view), std::move(owner));
  array.writable_ = true;
  return array;
}

Array Array::copy_of(const ArrayView& view, Placement where, Stream stream) {
  // Between two devices the stream is the source's.
  const bool across = where.on_device() && view.placement().on_device() && view.placement().device != where.device;
  if (across) return copy_of(copy_of(view, Placement::pinned(), stream), where);
  Array copy = empty(view.shape(), view.dtype(), where, stream);
  copy_array(view, copy.mutable_view(), stream);
  return copy;
}

Array Array::to(Placement where, Stream stream) const {
  return placement() == where ? *this : copy_of(*this, where, stream);
}

MutableArrayView Array::mutable_view() const {
  if (!writable_) fail<ValueError>("the array is read-only; copy it with Array::copy_of");
  return MutableArrayView(*this);
}

Array relaid(const Array& array, int64_t byte_offset, DType dtype, Shape shape, Shape strides) {
  Array result = array;
  detail::Access::lay_out(result, static_cast<const std::byte*>(array.data()) + byte_offset, dtype, std::move(shape),
                          std::move(strides));
  return result;
}

Array slice(const Array& array, int64_t begin, int64_t end) {
  return relaid(array, begin * array.strides()[0], array.dtype(), with_rows(end - begin, row_shape_of(array.shape())),
                array.strides());
}

Array array_at(Placement where, const void* data, DType dtype, Shape shape, Shape strides,
               std::shared_ptr<const void> owner) {
  ArrayView view;
  detail::Access::lay_out(view, data, dtype, std::move(shape), std::move(strides));
  detail::Access::place(view, where);
  return Array::borrow(view, std::move(owner));
}

Array as_writable(Array array) {
  detail::Access::allow_writing(array);
  return array;
}

void note_use(const ArrayView& array, Stream stream) {
  if (detail::Buffer* buffer = detail::Access::buffer_of(array)) buffer->used_on(stream);
}

void note_use(const ArrayView& pinned, const cuda::Event& end) {
  if (detail::Buffer* buffer = detail::Access::buffer_of(pinned)) buffer->used_until(end);
}

std::shared_ptr<std::byte> borrowed_memory_of(const ArrayView& array) {
  const detail::Buffer* buffer = detail::Access::buffer_of(array);
  return buffer != nullptr ? buffer->borrowed_memory() : nullptr;
}

const std::byte* mapped_address(const ArrayView& array) {
  // Only its start may be pinned, or it may be in pieces that the device sees at unrelated addresses.
  const auto [low, high] = address_range(array);
  const std::byte* first = cuda::device_address(low);
  if (first == nullptr || cuda::device_address(high - 1) != first + (high - 1 - low)) return nullptr;
  return first + (static_cast<const std::byte*>(array.data()) - low);
}

Placement result_placement(Placement where) {
  return where.on_device() ? Placement::cuda(where.device) : Placement::cpu();
}

void require_reachable(Placement where) {
  if (where != Placement::cpu() && cuda::inherited()) {
    fail<PlacementError>("data in {} memory does not survive a fork; keep it on the cpu, or start the child with spawn",
                         where.name());
  }
}

}  // namespace featcache
