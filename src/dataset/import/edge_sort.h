#pragma once

#include <memory>

#include "dataset/import/edge_spool.h"
#include "dataset/import/workspace.h"

namespace featcache {

struct SortLimits {
  int64_t memory_bytes;
  /// Use 64-bit records even where 32 bits would do.
  bool wide = false;
};

/// Writes the dataset's graph, with the options' changes to its edges. Without any, each node's edges keep their order
/// and their numbers; with one, they are ordered by source. The spool is dropped as soon as it has been read.
void write_sorted_graph(Workspace& work, std::shared_ptr<const EdgeSpool> edges, int64_t nodes, SortLimits limits);

}  // namespace featcache
