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

/// The nodes at one end of edges, or at both.
struct EdgeEnd {
  Nodes& nodes;
  /// Of those that edges have named so far. For a matrix it is the last row or column.
  LargestNode largest = {};
};

struct EdgeTarget {
  /// They are one object if the edges stay within one type.
  EdgeEnd& sources;
  EdgeEnd& destinations;
  EdgeSpool& spool;
  /// Each edge is followed by its reverse.
  bool both_ways = false;
  /// The user has said what the ends are. Their table may be empty, but keeps its width for the sake of other columns.
  bool is_typed = false;
};

/// Reads edges from an array, a table or a MatrixMarket file.
void read_edges(Workspace& work, Input& input, const EdgeTarget& target);

/// "sym", "asym" or "bip" for a file with KONECT's header, whose ids start at 1. Otherwise it is empty.
std::string konect_kind(const Input& input);

/// Throws if so few edges make it likely that the count comes from a stray id. `flag` is what states a count.
void require_plausible(const LargestNode& largest, int64_t edges, std::string_view flag);

}  // namespace featcache
