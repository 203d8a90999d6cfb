#pragma once

#include "core/row_map.h"
#include "featcache/device.h"

namespace featcache {

enum class FloatType { kFloat16, kBFloat16, kFloat32, kFloat64 };

/// A checked product. Every kernel adds a node's rows in the order of its edges, so they all round alike.
struct SpmmProblem {
  const int64_t* indptr;
  IdSpan indices;
  int64_t destinations;
  int64_t edges;
  RowMap rows;
  RowMap out;
  /// Elements per row.
  int64_t width;
  FloatType type;
  bool mean;
};

void spmm_cpu(const SpmmProblem& problem);
/// Queues the product on the current device.
void spmm_cuda(const SpmmProblem& problem, Stream stream);

}  // namespace featcache
