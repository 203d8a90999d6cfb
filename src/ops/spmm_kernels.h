#pragma once

#include <type_traits>

#include "featcache/spmm.h"
#include "ops/chunks.h"
#include "runtime/codes.h"
#include "runtime/operation.h"

namespace featcache {

/// The low bits of an edge's position, which tell it from the other edges of its node. It is as wide as a sum.
template <class Sum>
using Winner = std::conditional_t<sizeof(Sum) == 8, uint64_t, uint32_t>;

/// Whether a later value takes the place of the maximum so far. The first NaN stays.
template <class Sum>
FEATCACHE_HOST_DEVICE bool beats(Sum value, Sum best) {
  return !(value <= best) && best == best;  // NOLINT(misc-redundant-expression): false for a NaN.
}

/// A checked product. A node's rows are taken in the order of its edges, grouped as chunks.h says.
struct SpmmProblem {
  Adjacency graph;
  RowMap rows;
  FloatType type;
  /// If the rows are quantised, they are a lease's, their `type` is float32, and there is no mask.
  Codec codec = Codec::kNone;
  /// Elements per row.
  int64_t width;
  Reduce reduce = Reduce::kSum;
  /// Null, or `heads` sums for each edge, in stored order. Each is for an equal share of the row.
  const void* weights = nullptr;
  int64_t heads = 1;
  /// Only on a device, and without weights: if set, each row is divided by its source's degree in these offsets. That
  /// is the gradient of a mean over the graph that they belong to.
  const int64_t* mean_offsets = nullptr;
  /// Evenly spaced.
  RowMap out = {};
  /// Whether `out` holds sums, and not `type`.
  bool wide_out = false;
  /// For a maximum or a minimum: if set, it gets the packed `Winner` of each element, and `out` is not written.
  void* winners = nullptr;
  /// For a sum: if set, it has a packed `Winner` for each element of `rows`, and only an element whose winner is the
  /// edge's id counts.
  const void* mask = nullptr;

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_extreme() const {
    return reduce == Reduce::kMax || reduce == Reduce::kMin;
  }
};

/// On the CPU, the parts of this level are shared among threads first, for nodes that have several.
inline constexpr int kSharedLevel = 1;

/// The problem on the CPU, and room for the results of its shared parts: `width` sums, and for an extreme as many
/// winners, per slot.
struct SpmmWork : SpmmProblem {
  Chunks chunks;
  void* shared_sums;
  void* shared_winners;
};

void spmm_cpu(const SpmmProblem& problem);
/// Queues the product.
void spmm_cuda(const Operation& op, const SpmmProblem& problem);

}  // namespace featcache
