// Aggregation of rows, over a node's in-edges or over a group of rows, and its gradients.
//
// What holds for every operation here, and in edges.h and sparse_bmm.h:
//  - Values are float16, bfloat16, float32 or float64, in packed rows. Half types are computed in float32.
//  - The operands lie all on the host or all on one device. There the call does not block, and the result is ready in
//    the order of `stream`.
//  - The same call, on operands that are aligned alike, gives the same bits every time and at any thread count.
//  - `x_into` writes the result of `x` into `out`, which must have packed rows and overlap no input.
//  - `x_grad` takes the gradient of a loss by the result of `x`, and gives its gradient by an input.
#pragma once

#include <optional>
#include <variant>

#include "featcache/batching.h"
#include "featcache/graph.h"
#include "featcache/lease.h"

namespace featcache {

/// An argument that is an array or a lease, which it keeps alive, or a view, or `{}` where the rows are not needed.
class Rows {
 public:
  Rows() = default;
  Rows(const Array& array) : source_(array) {}
  Rows(const ArrayView& view) : source_(Array::borrow(view)) {}
  Rows(const RowLease& lease) : source_(lease) {}

 private:
  friend class FloatRows;
  std::variant<std::monostate, Array, RowLease> source_;
};

/// Each gives zeros for no rows. The maximum and the minimum are NaN if any value is. Their gradient goes to the first
/// of equal values.
enum class Reduce { kSum, kMean, kMax, kMin };

struct SpmmOptions {
  Reduce reduce = Reduce::kSum;
  /// A factor for each edge's message, of any float dtype: shape (E), or (E, H) for rows of shape (H, ...) with one for
  /// each head. The mean still divides by the number of edges.
  std::optional<Array> weights = std::nullopt;
  /// The result's dtype: that of the rows, or float32 for a half type.
  std::optional<DType> dtype = std::nullopt;
  /// There is a row for each edge, such as its features or a message, and not for each source.
  bool per_edge = false;
};

/// out[v] is the reduction of weights[e] * rows[u] over the edges e = u -> v. There is a row per source of the graph.
/// With `per_edge` it is that of weights[e] * rows[e].
Array spmm(const Graph& graph, const Rows& rows, const SpmmOptions& options = {}, Stream stream = {});
void spmm_into(const Graph& graph, const Rows& rows, const MutableArrayView& out, const SpmmOptions& options = {},
               Stream stream = {});

/// The gradient by `rows`, with the dtype of `grad`. For a sum or a mean, which is the product with the transposed
/// graph, the rows are not needed. The first call sorts the edges by source, and the graph and its copies keep that.
Array spmm_rows_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const SpmmOptions& options = {},
                     Stream stream = {});
void spmm_rows_grad_into(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                         const SpmmOptions& options = {}, Stream stream = {});

/// The gradient by `options.weights`, with their shape and dtype.
Array spmm_weights_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const SpmmOptions& options,
                        Stream stream = {});
void spmm_weights_grad_into(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                            const SpmmOptions& options, Stream stream = {});

/// As for `spmm`.
struct ReadoutOptions {
  Reduce reduce = Reduce::kSum;
  std::optional<DType> dtype = std::nullopt;
};

/// out[g] is the reduction of the rows of group g.
Array readout(const Segments& groups, const Rows& rows, const ReadoutOptions& options = {}, Stream stream = {});
void readout_into(const Segments& groups, const Rows& rows, const MutableArrayView& out,
                  const ReadoutOptions& options = {}, Stream stream = {});

/// The gradient by `rows`, with the dtype of `grad`. A sum or a mean does not need the rows.
Array readout_grad(const Segments& groups, const Rows& rows, const ArrayView& grad, const ReadoutOptions& options = {},
                   Stream stream = {});
void readout_grad_into(const Segments& groups, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                       const ReadoutOptions& options = {}, Stream stream = {});

}  // namespace featcache
