// Operations that give a row per edge, in the order of the edges' numbers. The rules at the top of spmm.h hold.
#pragma once

#include "featcache/spmm.h"

namespace featcache {

/// The dot product, over the last dimension, of sources[u] and destinations[v] for each edge u -> v: rows of shape
/// (H, D) give (E, H). The destinations have the dtype of the sources, or float32 for a half type, and so has the
/// result.
///
/// With the result's gradient as weights, `spmm` of the sources is the gradient by the destinations, and
/// `spmm_rows_grad` of the destinations is that by the sources.
Array sddmm(const Graph& graph, const Rows& sources, const Rows& destinations, Stream stream = {});
void sddmm_into(const Graph& graph, const Rows& sources, const Rows& destinations, const MutableArrayView& out,
                Stream stream = {});

/// The softmax over each node's in-edges, for each column of `scores`. A score of -infinity gives 0, even if all of a
/// node's are that.
Array edge_softmax(const Graph& graph, const ArrayView& scores, Stream stream = {});
void edge_softmax_into(const Graph& graph, const ArrayView& scores, const MutableArrayView& out, Stream stream = {});

/// The gradient by the scores, from their `softmax`.
Array edge_softmax_grad(const Graph& graph, const ArrayView& softmax, const ArrayView& grad, Stream stream = {});
void edge_softmax_grad_into(const Graph& graph, const ArrayView& softmax, const ArrayView& grad,
                            const MutableArrayView& out, Stream stream = {});

struct GcnNormOptions {
  /// One per edge, finite and not negative; on a device the call waits until that is checked. A degree is then a sum
  /// of weights.
  std::optional<Array> weights = std::nullopt;
  /// The result's dtype: by default that of the weights, or float32.
  std::optional<DType> dtype = std::nullopt;
};

/// Weights for `spmm` that make it a graph convolution: weight / sqrt(out-degree(u) * in-degree(v)) for each edge
/// u -> v, and 0 where a degree is 0. The result has the shape (E). It adds no self loops. Like
/// `spmm_rows_grad`, it makes the graph keep its edges by source.
Array gcn_norm(const Graph& graph, const GcnNormOptions& options = {}, Stream stream = {});
void gcn_norm_into(const Graph& graph, const MutableArrayView& out, const GcnNormOptions& options = {},
                   Stream stream = {});

/// The gradient by the weights, with their shape and dtype.
Array gcn_norm_grad(const Graph& graph, const ArrayView& weights, const ArrayView& grad, Stream stream = {});
void gcn_norm_grad_into(const Graph& graph, const ArrayView& weights, const ArrayView& grad,
                        const MutableArrayView& out, Stream stream = {});

}  // namespace featcache
