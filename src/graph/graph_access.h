// What the library needs of graphs beyond their public interface.
#pragma once

#include "core/ids.h"
#include "featcache/error.h"
#include "featcache/graph.h"

namespace featcache {

struct GraphAccess {
  /// For packed arrays that the library has built or, without a bound on the degrees, has yet to check.
  static Graph make(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound) {
    return {std::move(indptr), std::move(indices), num_sources, degree_bound};
  }
  static std::optional<int64_t> degree_bound(const Graph& graph) { return graph.degree_bound_; }
};

/// A graph over host arrays that may be mapped files. Only their sizes and ends are checked.
Graph unchecked_graph(const Array& indptr, const Array& indices);
/// Checks every entry, unless that was done when the graph was made. Returns a number that no node's in-degree exceeds.
int64_t require_checked(const Graph& graph);
/// For an indptr on the host that starts at 0. Throws unless it ascends.
int64_t max_degree(const Array& indptr);

inline IdRange source_range(const Graph& graph) { return {graph.num_sources(), "source node", "nodes"}; }

/// A node's offsets are not in order, or not within the edges.
class BadOffsets : public ValueError {
 public:
  using ValueError::ValueError;
};
[[noreturn]] void reject_offsets(int64_t node, int64_t begin, int64_t end, int64_t num_edges);

}  // namespace featcache
