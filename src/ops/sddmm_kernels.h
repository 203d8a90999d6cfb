#pragma once

#include "ops/spmm_kernels.h"

namespace featcache {

/// A checked dot product, for each edge and head, of the rows at the edge's two ends.
struct SddmmProblem {
  Adjacency graph;
  /// If set, each edge's destination, and the graph's offsets are not read.
  IdSpan owners = {};
  RowMap sources;
  FloatType type;
  /// Of the sources, as for SpMM. The destinations are never quantised.
  Codec codec = Codec::kNone;
  RowMap destinations;
  /// Whether the destinations hold sums, and not `type`.
  bool wide_destinations;
  int64_t heads;
  int64_t head_width;
  /// By position in the graph.
  FloatTable out;
  /// Divide by the destination's degree.
  bool mean = false;
  /// If set, it has a packed `Winner` for each element of the destinations, and only those that the edge won count.
  const void* mask = nullptr;
};

/// Does or queues it.
void run_sddmm(const Operation& op, const SddmmProblem& problem);
void sddmm_cpu(const SddmmProblem& problem);
void sddmm_cuda(const SddmmProblem& problem, Stream stream);

}  // namespace featcache
