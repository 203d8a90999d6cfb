// A batch of sparse matrices is one block-diagonal matrix, and so a graph from the rows of the dense matrices to those
// of the result.
#include "featcache/sparse_bmm.h"

#include "base/fail.h"
#include "graph/grouping.h"
#include "ops/aggregation.h"
#include "ops/ops_steps.h"
#include "ops/sddmm_kernels.h"
#include "ops/sorted_entries.h"

namespace featcache {
namespace {

/// The rows of all matrices of a (B, N, W) array, as one matrix.
Array stacked(const Array& matrices, const char* what) {
  const Shape& shape = matrices.shape();
  const Shape& strides = matrices.strides();
  if (matrices.size() > 0 && shape[0] > 1 && shape[1] > 1 && strides[0] != shape[1] * strides[1]) {
    fail<ValueError>("{} have the strides {}, but their rows must be evenly spaced; copy them with Array::copy_of",
                     what, shape_text(strides));
  }
  return relaid(matrices, 0, matrices.dtype(), {shape[0] * shape[1], shape[2]},
                {strides[shape[1] > 1 ? 1 : 0], strides[2]});
}

void check_dense(const ArrayView& matrices, const char* what, const Shape& sparse, int64_t rows) {
  const Shape& shape = matrices.shape();
  if (shape.size() != 3 || shape[0] != sparse[0] || shape[1] != rows) {
    fail<ValueError>("{} have the shape {}, but sparse matrices of shape {} need ({}, {}, N)", what, shape_text(shape),
                     shape_text(sparse), sparse[0], rows);
  }
}

void check_sparse_shape(const Shape& shape) {
  if (shape.size() != 3) fail<ValueError>("sparse matrices have the shape (B, M, K), not {}", shape_text(shape));
  for (const int64_t extent : {shape[1], shape[2]}) byte_size({shape[0], extent}, kInt64);
}

/// An empty view may have no address to tell its place by.
Operation operation_on(const ArrayView& indices, const ArrayView& matrices, Stream stream) {
  if (matrices.data() == nullptr) return {"sparse_bmm", indices.placement(), "the indices are", stream};
  return {"sparse_bmm", matrices.placement(), "the matrices are", stream};
}

/// The entries' indices, as those of the sparse matrices or of their transposes.
class EntryIndices {
 public:
  EntryIndices(const Operation& op, const ArrayView& indices, const Shape& shape, bool transposed)
      : op_(op), shape_(shape), row_axis_(transposed ? 2 : 1) {
    for (const int64_t axis : {0, 1, 2}) axes_.push_back(id_row(indices, 3, axis, "sparse index array"));
    op.use(indices, "the indices", "are");
  }

  /// In the block-diagonal matrix.
  struct Stacked {
    Array rows;
    Array columns;
    bool rows_ascend;
  };
  /// Row by row. `order` has each one's position among the entries, or is empty if they have that order already.
  struct Compressed : CompressedRows {
    Array order = {};
  };

  [[nodiscard]] int64_t count() const { return axes_[0].size(); }

  /// Both throw for an entry that is out of range.
  [[nodiscard]] Stacked stacked() const {
    op_.refuse_capture("the host checks and orders its entries; use spmm over a Graph");
    Stacked entries{op_.empty({count()}, id_type_for(shape_[0] * rows().extent)),
                    op_.empty({count()}, id_type_for(shape_[0] * columns().extent)), true};
    const Array record = op_.zeroed(op_.records<EntryFindings>(1));
    op_.for_each(count(),
                 StackEntries{axis(0).ids, rows().ids, columns().ids, shape_[0], rows().extent, columns().extent,
                              id_sink(entries.rows), id_sink(entries.columns), elements<EntryFindings>(record)});
    const EntryFindings findings = op_.fetch(elements<EntryFindings>(record));
    if (findings.out_of_range.found()) reject(findings.out_of_range.item());
    entries.rows_ascend = !findings.descent.found();
    return entries;
  }

  [[nodiscard]] Compressed compressed() const {
    if (!op_.on_device()) {
      if (const auto sorted = compress_sorted_entries(axis(0), rows(), columns(), count())) return {*sorted};
    }
    const Stacked entries = stacked();
    const int64_t all_rows = shape_[0] * rows().extent;
    if (entries.rows_ascend) return {{group_sorted(op_, id_span(entries.rows), count(), all_rows), entries.columns}};
    const auto [offsets, order, columns] = group_by(op_, id_span(entries.rows), count(), all_rows, &entries.columns);
    return {{offsets, columns}, order};
  }

 private:
  [[nodiscard]] EntryAxis axis(int number) const { return {id_span(axes_[number]), shape_[number]}; }
  [[nodiscard]] EntryAxis rows() const { return axis(row_axis_); }
  [[nodiscard]] EntryAxis columns() const { return axis(3 - row_axis_); }

  [[noreturn]] void reject(int64_t entry) const {
    Shape place;
    for (const Array& ids : axes_) place.push_back(op_.fetch(id_span(ids), entry));
    fail<IndexError>("entry {} is at {}, which is out of range for sparse matrices of shape {}", entry,
                     shape_text(place), shape_text(shape_));
  }

  const Operation& op_;
  const Shape& shape_;
  int row_axis_;
  std::vector<Array> axes_;
};

Array batched_product(const ArrayView& indices, const ArrayView& values, const Shape& shape, const ArrayView& dense,
                      bool transposed, const MutableArrayView* out, Stream stream) {
  const char* what = transposed ? "the gradients" : "the dense matrices";
  check_sparse_shape(shape);
  const int64_t out_rows = shape[transposed ? 2 : 1];
  const int64_t in_rows = shape[transposed ? 1 : 2];
  check_dense(dense, what, shape, in_rows);
  const Operation op = operation_on(indices, dense.data() == nullptr && out != nullptr ? *out : dense, stream);
  const Rows all_rows = stacked(Array::borrow(dense), what);
  const FloatRows input(op, all_rows, what, shape[0] * in_rows, "columns");
  if (values.shape().size() != 1)
    fail<ValueError>("the sparse values must have one dimension, not the shape {}", shape_text(values.shape()));
  const EntryIndices entries(op, indices, shape, transposed);
  FloatTable weights = use_floats(op, values, "the values", entries.count(), "entries");
  const Shape result_shape{shape[0], out_rows, dense.shape()[2]};
  if (out != nullptr) require_like(*out, "the output's matrices", result_shape, dense.dtype(), "the result");
  Array result = out != nullptr ? Array::borrow(*out) : op.empty(result_shape, dense.dtype());
  const MutableArrayView result_rows = stacked(result, "the output's matrices").mutable_view();
  result_array(op, &result_rows, result_rows.shape(), dense.dtype(), {input.array, &values});
  if (result.size() == 0) {
    static_cast<void>(entries.stacked());
    return result;
  }

  const auto by_row = entries.compressed();
  if (by_row.order.size() > 0) weights.order = id_span(by_row.order);
  const Adjacency graph{.nodes = {elements<int64_t>(by_row.offsets), shape[0] * out_rows, entries.count()},
                        .indices = id_span(by_row.columns),
                        .sources = shape[0] * in_rows,
                        .degree_bound = op.on_device() ? entries.count() : largest_group(op, by_row.offsets)};
  Aggregation{op, graph, Reduce::kSum, {weights}}.forward(input, result_rows);
  return result;
}

Array entry_products(const ArrayView& indices, const Shape& shape, const ArrayView& dense, const ArrayView& grad,
                     const MutableArrayView* out, Stream stream) {
  check_sparse_shape(shape);
  check_dense(dense, "the dense matrices", shape, shape[2]);
  require_like(grad, "the gradients", {shape[0], shape[1], dense.shape()[2]}, dense.dtype(),
               "the result of sparse_bmm");
  const Operation op = operation_on(indices, dense, stream);
  const Array from = stacked(Array::borrow(dense), "the dense matrices");
  const Array to = stacked(Array::borrow(grad), "the gradients");
  const FloatType type = use_floats(op, from, "the dense matrices", shape[0] * shape[2], "columns").type;
  use_floats(op, to, "the gradients", shape[0] * shape[1], "rows");
  const auto entries = EntryIndices(op, indices, shape, false).stacked();
  const int64_t count = entries.rows.size();
  Array result = result_array(op, out, {count}, grad.dtype(), {&dense, &grad});
  run_sddmm(op, {.graph = {.nodes = {.items = count}, .indices = id_span(entries.columns)},
                 .owners = id_span(entries.rows),
                 .sources = rows_of(from),
                 .type = type,
                 .destinations = rows_of(to),
                 .wide_destinations = false,
                 .heads = 1,
                 .head_width = dense.shape()[2],
                 .out = float_table(result, "the output's rows")});
  return result;
}

}  // namespace

Array sparse_bmm(const ArrayView& indices, const ArrayView& values, const Shape& shape, const ArrayView& dense,
                 Stream stream) {
  return batched_product(indices, values, shape, dense, false, nullptr, stream);
}

void sparse_bmm_into(const ArrayView& indices, const ArrayView& values, const Shape& shape, const ArrayView& dense,
                     const MutableArrayView& out, Stream stream) {
  batched_product(indices, values, shape, dense, false, &out, stream);
}

Array sparse_bmm_dense_grad(const ArrayView& indices, const ArrayView& values, const Shape& shape,
                            const ArrayView& grad, Stream stream) {
  return batched_product(indices, values, shape, grad, true, nullptr, stream);
}

void sparse_bmm_dense_grad_into(const ArrayView& indices, const ArrayView& values, const Shape& shape,
                                const ArrayView& grad, const MutableArrayView& out, Stream stream) {
  batched_product(indices, values, shape, grad, true, &out, stream);
}

Array sparse_bmm_values_grad(const ArrayView& indices, const Shape& shape, const ArrayView& dense,
                             const ArrayView& grad, Stream stream) {
  return entry_products(indices, shape, dense, grad, nullptr, stream);
}

void sparse_bmm_values_grad_into(const ArrayView& indices, const Shape& shape, const ArrayView& dense,
                                 const ArrayView& grad, const MutableArrayView& out, Stream stream) {
  entry_products(indices, shape, dense, grad, &out, stream);
}

}  // namespace featcache
