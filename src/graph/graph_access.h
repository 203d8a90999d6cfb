// What the library needs of graphs beyond their public interface.
#pragma once

#include <atomic>

#include "featcache/batching.h"
#include "featcache/error.h"
#include "graph/adjacency.h"
#include "runtime/ids.h"
#include "runtime/operation.h"

namespace featcache {

/// A graph's edges by source, in their stored order within each.
struct Transposed {
  Array indptr;
  Array destinations;
  /// Each edge's position in the graph.
  Array positions;
  int64_t degree_bound = 0;
  cuda::Event ready;
};

/// What is learnt about a graph as it is used. There is no lock, which a forked child might inherit held.
struct detail::GraphFacts {
  static constexpr int64_t kUnchecked = -1;

  explicit GraphFacts(int64_t bound) : degree_bound(bound) {}
  GraphFacts(const GraphFacts&) = delete;
  GraphFacts& operator=(const GraphFacts&) = delete;
  ~GraphFacts() { delete transposed.load(); }

  /// No node has more in-edges. A mapped file has none until all of its entries are checked.
  std::atomic<int64_t> degree_bound;
  std::atomic<const Transposed*> transposed = nullptr;
  /// If set, it is raised when the transpose is used. A loader learns from it which blocks to transpose in advance.
  std::shared_ptr<std::atomic<bool>> transpose_wanted;
  /// For GraphPaging.
  std::atomic<int64_t> sampled_visits = 0;
  std::atomic<int64_t> samplers_of_single_pages = 0;
};

struct GraphAccess {
  /// For packed arrays that the library has built or, without a bound on the degrees, has yet to check.
  static Graph make(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound,
                    std::optional<Array> edge_ids = {}) {
    return {std::move(indptr), std::move(indices), num_sources, degree_bound, std::move(edge_ids)};
  }
  static detail::GraphFacts& facts(const Graph& graph) { return *graph.facts_; }
  static std::optional<int64_t> degree_bound(const Graph& graph) {
    const int64_t bound = graph.facts_->degree_bound;
    return bound == detail::GraphFacts::kUnchecked ? std::nullopt : std::optional(bound);
  }

  static Segments make_segments(Array offsets, Array ids, int64_t size_bound) {
    return {std::move(offsets), std::move(ids), size_bound};
  }
  static int64_t size_bound(const Segments& segments) { return segments.size_bound_; }
};

/// A graph over host arrays that may be mapped files. Only their sizes and ends are checked.
Graph unchecked_graph(const Array& indptr, const Array& indices, const std::optional<Array>& edge_ids = {},
                      std::optional<int64_t> num_sources = {});
/// `Graph::from_edges` for ids on the host that are in range. It numbers the edges as stored, which saves memory.
Graph unnumbered_graph(const ArrayView& src, const ArrayView& dst, int64_t nodes);
/// Throws if any of its arrays is a mapped file that has been rewritten.
void require_unchanged(const Graph& graph);
/// Does that, and checks every entry, unless that was done before. Returns a number that no node's in-degree exceeds.
int64_t require_checked(const Graph& graph);
void check_node_count(int64_t nodes, DType id_type);
/// For an indptr on the host that starts at 0. Throws unless it ascends.
int64_t max_degree(const Array& indptr);

/// Where a graph that is made from data in `where` lies. Managed memory counts as its device's.
inline Placement home_of(Placement where) { return where.on_device() ? Placement::cuda(where.device) : where; }

/// The graph's arrays as they lie, whether checked or not.
Adjacency arrays_of(const Graph& graph);
/// The checked graph, for use by an operation that runs where it lies.
Adjacency adjacency_of(const Operation& op, const Graph& graph);
/// The same with sources and destinations swapped. Its `edge_ids` are positions in the graph.
Adjacency transposed_of(const Operation& op, const Graph& graph);

inline IdRange source_range(int64_t sources) { return {sources, "source node", "nodes"}; }

/// A node's offsets are not in order, or not within the edges.
class BadOffsets : public ValueError {
 public:
  using ValueError::ValueError;
};
[[noreturn]] void reject_offsets(int64_t node, int64_t begin, int64_t end, int64_t num_edges);

}  // namespace featcache
