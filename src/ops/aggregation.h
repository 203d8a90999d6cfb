// The reduction of rows over an adjacency, and its gradient, which the public operations are made of.
#pragma once

#include "ops/operands.h"
#include "ops/spmm_kernels.h"

namespace featcache {

/// Does or queues it.
void run_spmm(const Operation& op, const SpmmProblem& problem);

struct EdgeWeights {
  /// By position in the graph. Without data all are 1.
  FloatTable table = {};
  int64_t heads = 1;
};

/// Throws unless the weights fit the graph, and rows of that shape.
EdgeWeights checked_weights(const Operation& op, const Adjacency& graph, const ArrayView& weights,
                            const Shape& row_shape);

struct Aggregation {
  const Operation& op;
  Adjacency graph;
  Reduce reduce = Reduce::kSum;
  EdgeWeights weights = {};

  /// `out` has a row per node, of the rows' type or their sum type.
  void forward(const FloatRows& rows, const ArrayView& out) const;
  /// For a maximum or a minimum, the `Winner` of each element of the result. Otherwise an empty array.
  [[nodiscard]] Array winners(const FloatRows& rows) const;
  /// The gradient by the rows. The `edge_ids` of `transposed` are positions in the graph.
  void backward(const Adjacency& transposed, const ArrayView& grad, const Array& winners, const ArrayView& out) const;
};

/// Throws unless it is one of the enumerators.
Reduce checked_reduce(Reduce reduce);
inline bool needs_winners(Reduce reduce) { return reduce == Reduce::kMax || reduce == Reduce::kMin; }

}  // namespace featcache
