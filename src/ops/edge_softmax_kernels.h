#pragma once

#include <cmath>

#include "graph/adjacency.h"
#include "runtime/floats.h"
#include "runtime/operation.h"

namespace featcache {

/// All tables are of one type, by position in the graph, with `heads` columns.
struct SoftmaxProblem {
  Adjacency graph;
  int64_t heads;
  /// The scores or, with `grad`, their softmax.
  FloatTable values;
  /// Without data for the forward pass.
  FloatTable grad;
  FloatTable out;

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_backward() const { return grad.data != nullptr; }
};

/// What some of a node's edges add up to: `sum` * exp(`peak`). The backward pass keeps the peak at 0.
template <class Sum>
struct ScaledSum {
  Sum peak;
  Sum sum;

  /// What to subtract from scores, so that -infinity gives 0 and not NaN.
  [[nodiscard]] FEATCACHE_HOST_DEVICE Sum shift() const { return peak == -INFINITY ? 0 : peak; }

  FEATCACHE_HOST_DEVICE void add(const ScaledSum& other) {
    if (other.peak == peak) {
      sum += other.sum;
    } else if (other.peak > peak) {
      *this = {other.peak, other.sum + sum * std::exp(peak - other.peak)};
    } else {
      sum += other.sum * std::exp(other.peak - peak);
    }
  }
};

/// After the values in a buffer on the CPU, to fill the last vector.
inline constexpr size_t kSoftmaxSpareValues = 16;

void edge_softmax_cpu(const SoftmaxProblem& problem);
void edge_softmax_cuda(const Operation& op, const SoftmaxProblem& problem);

}  // namespace featcache
