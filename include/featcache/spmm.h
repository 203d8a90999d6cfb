// Aggregation over in-edges: out[v] is the sum or the mean of rows[u] over the edges u -> v, and zero without any.
//
// There is one row per source of the graph, of float16, bfloat16, float32 or float64. The output has the same dtype and
// row shape; half types are added up in float32. The graph, the rows and the output lie all on the host or all on one
// device. There the call does not block, and the result is ready in the order of `stream`.
#pragma once

#include "featcache/graph.h"
#include "featcache/lease.h"

namespace featcache {

enum class Reduce { kSum, kMean };

struct SpmmOptions {
  Reduce reduce = Reduce::kSum;
};

Array spmm(const Graph& graph, const ArrayView& rows, const SpmmOptions& options = {}, Stream stream = {});
Array spmm(const Graph& graph, const RowLease& rows, const SpmmOptions& options = {}, Stream stream = {});

/// Each row of `out` must be packed, and `out` must not overlap the input.
void spmm_into(const Graph& graph, const ArrayView& rows, const MutableArrayView& out, const SpmmOptions& options = {},
               Stream stream = {});
void spmm_into(const Graph& graph, const RowLease& rows, const MutableArrayView& out, const SpmmOptions& options = {},
               Stream stream = {});

}  // namespace featcache
