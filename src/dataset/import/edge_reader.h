#pragma once

#include "dataset/import/edge_spool.h"
#include "dataset/import/nodes.h"

namespace featcache {

/// The largest node that an input names, and where.
struct LargestNode {
  int64_t node = -1;
  std::string place;
  /// By a matrix's size.
  bool is_stated = false;
};

/// Reads edges from an array, a table or a MatrixMarket file. With `both_ways` each is followed by its reverse.
/// For MatrixMarket, the largest node is the last row.
LargestNode read_edges(Workspace& work, Input input, bool both_ways, Nodes& nodes, EdgeSpool& spool);

/// Throws if so few edges make it likely that the count comes from a stray id.
void require_plausible(const LargestNode& largest, int64_t edges);

}  // namespace featcache
