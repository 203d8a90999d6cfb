#include "ops/operands.h"

#include "base/fail.h"
#include "runtime/lease_state.h"

namespace featcache {
namespace {

void require_count(int64_t rows, std::string_view what, int64_t count, std::string_view units) {
  if (rows != count) fail<ValueError>("there are {} {}, but {} have {} rows", count, units, what, rows);
}

/// Two column slices of one array interleave, but share no byte.
bool share_bytes(const ArrayView& a, const ArrayView& b) {
  if (!may_overlap(a, b)) return false;
  const int64_t stride = a.strides()[0];
  if (stride <= 0 || stride != b.strides()[0] || !has_packed_rows(a) || !has_packed_rows(b)) return true;
  const auto row_bytes = [](const ArrayView& array) { return byte_size(row_shape_of(array.shape()), array.dtype()); };
  const int64_t from_a_to_b = ((rows_of(b).base - rows_of(a).base) % stride + stride) % stride;
  return from_a_to_b < row_bytes(a) || stride - from_a_to_b < row_bytes(b);
}

}  // namespace

FloatRows::FloatRows(const Operation& op, const Rows& rows, std::string_view what, int64_t count,
                     std::string_view units)
    : array(std::get_if<Array>(&rows.source_)), lease_(std::get_if<RowLease>(&rows.source_)) {
  if (array != nullptr) {
    type = use_floats(op, *array, what, count, units).type;
    map = rows_of(*array);
    row_shape = row_shape_of(array->shape());
  } else if (lease_ != nullptr) {
    type = float_type(lease_->dtype(), what);
    require_count(lease_->num_rows(), what, count, units);
    op.require_here(lease_->placement(), what, "are");
    map = rows_of(*lease_);
    codec = lease_->codec();
    row_shape = lease_->row_shape();
  } else {
    fail<ValueError>("{} are needed here; only the gradient by the rows of a sum or a mean does without them", what);
  }
  width = byte_size(row_shape, kUInt8);
}

Array FloatRows::decoded(const Operation& op) const {
  Array rows = op.scratch({lease_->num_rows(), width}, dtype_of(type));
  detail::LeaseState::gather_into(*lease_, lease_->num_rows(), rows_of(rows), op.stream());
  return rows;
}

void FloatRows::protect(const Operation& op) const {
  if (lease_ != nullptr && op.on_device()) lease_->record(op.stream());
}

FloatTable use_floats(const Operation& op, const ArrayView& array, std::string_view what, int64_t count,
                      std::string_view units) {
  const FloatTable table = float_table(array, what);
  require_count(array.shape()[0], what, count, units);
  op.use(array, what, "are");
  return table;
}

FloatTable by_position(const ArrayView& array, const Adjacency& graph) {
  FloatTable table = float_table(array, "the values of the edges");
  table.order = graph.edge_ids;
  return table;
}

DType FloatRows::result_dtype(std::optional<DType> wanted) const {
  const DType dtype = wanted.value_or(dtype_of(type));
  require_same_or_wide(dtype, "the result", type, "the rows");
  return dtype;
}

void require_like(const ArrayView& array, std::string_view what, const Shape& shape, DType dtype,
                  std::string_view model) {
  if (array.shape() != shape || array.dtype() != dtype) {
    fail<ValueError>("{} are {} {}, but must be {} {}, like {}", what, shape_text(array.shape()), array.dtype().name(),
                     shape_text(shape), dtype.name(), model);
  }
}

void require_same_or_wide(DType dtype, std::string_view what, FloatType type, std::string_view model) {
  if (dtype == dtype_of(type) || dtype == dtype_of(sum_type(type))) return;
  fail<ValueError>("{} must be {}, like {}{}, and not {}", what, dtype_of(type).name(), model,
                   type == sum_type(type) ? "" : ", or float32", dtype.name());
}

Array result_array(const Operation& op, const MutableArrayView* out, const Shape& shape, DType dtype,
                   std::initializer_list<const ArrayView*> inputs) {
  if (out == nullptr) return op.empty(shape, dtype);
  check_output(*out, shape, dtype);
  float_table(*out, "the output's rows");
  op.use(*out, "the output", "is");
  for (const ArrayView* input : inputs) {
    if (input != nullptr && share_bytes(*input, *out)) fail<ValueError>("the output overlaps an input");
  }
  return Array::borrow(*out);
}

}  // namespace featcache
