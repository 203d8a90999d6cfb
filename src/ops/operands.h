// Checking the operands and the outputs of operations. `what` names one in messages, in the plural: "the rows".
#pragma once

#include <initializer_list>

#include "featcache/spmm.h"
#include "graph/adjacency.h"
#include "runtime/float_arrays.h"
#include "runtime/operation.h"

namespace featcache {

/// Checked rows of floats, from an array or a lease, that lie where an operation runs. `rows` must outlive it.
class FloatRows {
 public:
  /// There must be one for each of `count` `units`.
  FloatRows(const Operation& op, const Rows& rows, std::string_view what, int64_t count, std::string_view units);
  FloatRows(const Operation& op, Rows&& rows, std::string_view what, int64_t count, std::string_view units) = delete;

  static bool are_given(const Rows& rows) { return !std::holds_alternative<std::monostate>(rows.source_); }

  /// The dtype of a reduction of the rows. Throws if it cannot be the one that is wanted.
  [[nodiscard]] DType result_dtype(std::optional<DType> wanted) const;

  /// For a lease: its rows as scratch of the operation.
  [[nodiscard]] Array decoded(const Operation& op) const;

  /// Call it as soon as a kernel that reads the rows is queued.
  void protect(const Operation& op) const;

  RowMap map;
  Shape row_shape;
  /// Elements per row.
  int64_t width = 0;
  FloatType type = FloatType::kFloat32;
  /// Only a lease can have one. Its type is then float32.
  Codec codec = Codec::kNone;
  /// Null for a lease.
  const ArrayView* array = nullptr;

 private:
  const RowLease* lease_ = nullptr;
};

/// The rows of an array with one for each of `count` `units`, which lies where the operation runs.
FloatTable use_floats(const Operation& op, const ArrayView& array, std::string_view what, int64_t count,
                      std::string_view units);

/// For a checked array with a row per edge: its rows by position in the graph.
FloatTable by_position(const ArrayView& array, const Adjacency& graph);

/// Throws unless the array has this shape and dtype, which are those of `model`.
void require_like(const ArrayView& array, std::string_view what, const Shape& shape, DType dtype,
                  std::string_view model);
/// Throws unless `dtype` is that of `type`, or the one that it is added up in.
void require_same_or_wide(DType dtype, std::string_view what, FloatType type, std::string_view model);

/// The caller's output, checked, or a new array if that is null. Null inputs are passed over.
Array result_array(const Operation& op, const MutableArrayView* out, const Shape& shape, DType dtype,
                   std::initializer_list<const ArrayView*> inputs);

inline const ArrayView* pointer_to(const std::optional<Array>& array) { return array ? &*array : nullptr; }

}  // namespace featcache
