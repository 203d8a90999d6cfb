// What the library needs of graphs beyond their public interface.
#pragma once

#include "core/ids.h"
#include "featcache/graph.h"

namespace featcache {

struct GraphAccess {
  /// For packed arrays that the library has built, or has yet to check.
  static Graph make(Array indptr, Array indices, int64_t num_sources, bool checked) {
    return {std::move(indptr), std::move(indices), num_sources, checked};
  }
  static bool is_checked(const Graph& graph) { return graph.checked_; }
};

/// A graph over host arrays that may be mapped files. Only their sizes and ends are checked.
Graph unchecked_graph(const Array& indptr, const Array& indices);
/// Checks every entry, unless that was done when the graph was made.
void require_checked(const Graph& graph);

inline IdRange source_range(const Graph& graph) { return {graph.num_sources(), "source node", "nodes"}; }
/// Throws because the node's offsets are not in order or not within the edges.
[[noreturn]] void reject_offsets(int64_t node, int64_t begin, int64_t end, int64_t num_edges);

}  // namespace featcache
