#include "runtime/float_arrays.h"

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {

FloatType float_type(DType dtype, std::string_view what) {
  for (const FloatType type : {FloatType::kFloat32, FloatType::kFloat16, FloatType::kBFloat16, FloatType::kFloat64}) {
    if (dtype == dtype_of(type)) return type;
  }
  fail<ValueError>("{} must be float16, bfloat16, float32 or float64, not {}", what, dtype.name());
}

DType dtype_of(FloatType type) {
  return {type == FloatType::kBFloat16 ? DType::Kind::kBFloat : DType::Kind::kFloat, size_of(type)};
}

FloatTable float_table(const ArrayView& array, std::string_view what) {
  const FloatType type = float_type(array.dtype(), what);
  if (!has_packed_rows(array)) {
    fail<ValueError>("{} must have packed rows, not the shape {} with the strides {}; copy them with Array::copy_of",
                     what, shape_text(array.shape()), shape_text(array.strides()));
  }
  const RowMap rows = rows_of(array);
  if (common_alignment(rows, {}, 0) < size_of(type)) {
    fail<ValueError>("{} must be aligned to their {}-byte elements", what, size_of(type));
  }
  return {rows.base, rows.stride, type};
}

void reject_weight(const ArrayView& weights, int64_t edge, Stream stream) {
  const Array weight = Array::copy_of(slice(Array::borrow(weights), edge, edge + 1), Placement::cpu(), stream);
  fail<ValueError>("edge {} has the weight {}, but weights must be finite and not negative", edge,
                   float_table(weight, "the weights").load(0));
}

}  // namespace featcache
