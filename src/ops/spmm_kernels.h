#pragma once

#include "core/row_map.h"
#include "featcache/device.h"

namespace featcache {

enum class FloatType { kFloat16, kBFloat16, kFloat32, kFloat64 };

/// A checked product. A node's rows are added in the order of its edges, except that the GPU groups those of hubs.
struct SpmmProblem {
  const int64_t* indptr;
  IdSpan indices;
  int64_t destinations;
  int64_t edges;
  /// No node has more edges.
  int64_t degree_bound;
  RowMap rows;
  RowMap out;
  /// Elements per row.
  int64_t width;
  FloatType type;
  bool mean;
};

void spmm_cpu(const SpmmProblem& problem);
/// Queues the product on the device, which must be current.
void spmm_cuda(const SpmmProblem& problem, int device, Stream stream);

}  // namespace featcache
