// The arithmetic of shapes and strides, declared in arrays.h.
#include <algorithm>
#include <cstdlib>
#include <functional>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

bool is_packed_from(const ArrayView& array, size_t first_axis) {
  if (array.size() == 0) return true;
  int64_t expected = array.dtype().bytes;
  for (size_t axis = array.shape().size(); axis-- > first_axis;) {
    if (array.shape()[axis] != 1 && array.strides()[axis] != expected) return false;
    expected *= array.shape()[axis];
  }
  return true;
}

}  // namespace

int64_t byte_size(const Shape& shape, DType dtype) {
  if (dtype.bytes < 1) fail<ValueError>("a dtype of {} bytes is not valid", dtype.bytes);
  int64_t bytes = dtype.bytes;
  for (const int64_t extent : shape) {
    // Empty dimensions are left out, so that the strides of an empty array cannot overflow either.
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) {
      fail<ValueError>("the shape {} is negative or too large", shape_text(shape));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

Shape packed_strides(const Shape& shape, DType dtype) {
  Shape strides(shape.size());
  int64_t stride = dtype.bytes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

void require_rows(const Shape& shape, std::string_view name) {
  if (shape.empty()) fail<ValueError>("{} is a single value, but a table needs a dimension of rows", name);
}

Shape row_shape_of(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

Shape with_rows(int64_t rows, const Shape& row_shape) {
  Shape shape(row_shape.size() + 1, rows);
  std::ranges::copy(row_shape, shape.begin() + 1);
  return shape;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return fmt::format("({})", text);
}

bool is_packed(const ArrayView& array) { return is_packed_from(array, 0); }

bool has_packed_rows(const ArrayView& array) { return !array.shape().empty() && is_packed_from(array, 1); }

RowMap rows_of(const ArrayView& array) { return RowMap::strided(array.data(), array.strides()[0]); }

std::pair<const std::byte*, const std::byte*> address_range(const ArrayView& array) {
  const auto* low = static_cast<const std::byte*>(array.data());
  if (array.size() == 0) return {low, low};
  const std::byte* high = low + array.dtype().bytes;
  for (size_t axis = 0; axis < array.shape().size(); ++axis) {
    const int64_t reach = (array.shape()[axis] - 1) * array.strides()[axis];
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

bool may_overlap(const ArrayView& a, const ArrayView& b) {
  const auto [a_low, a_high] = address_range(a);
  const auto [b_low, b_high] = address_range(b);
  return std::less()(a_low, b_high) && std::less()(b_low, a_high);
}

void check_output(const ArrayView& out, const Shape& shape, DType dtype) {
  if (out.shape() != shape || out.dtype() != dtype) {
    fail<ValueError>("the output is {} {}, but the result is {} {}", shape_text(out.shape()), out.dtype().name(),
                     shape_text(shape), dtype.name());
  }
  if (!has_packed_rows(out) || (shape[0] > 1 && out.strides()[0] < byte_size(row_shape_of(shape), dtype))) {
    fail<ValueError>("the output has the strides {}, but its rows must be packed and in ascending order",
                     shape_text(out.strides()));
  }
  require_reachable(out.placement());
}

}  // namespace featcache
