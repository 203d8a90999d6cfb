#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "featcache/array.h"

namespace featcache {

namespace detail {
struct GraphFacts;
}

/// An immutable graph, stored by destination (CSC): the sources of the edges into node v are
/// indices[indptr[v] .. indptr[v + 1]). An edge carries a message from its source to its destination.
///
/// Edges are numbered in the order in which they were given. Every array with a row per edge, such as weights or
/// scores, is in that order.
///
/// A sampled block is a graph with more sources than destinations. Copies share their arrays.
class Graph {
 public:
  /// No nodes.
  Graph();

  /// `src` and `dst` are both int32 or both int64, which becomes the graph's id type. The edges into a node keep their
  /// order, repeats included. `num_nodes` defaults to the largest id plus one. The graph lies where `src` does.
  static Graph from_edges(const ArrayView& src, const ArrayView& dst, std::optional<int64_t> num_nodes = {},
                          Stream stream = {});
  /// The same from a 2 x E array of sources and destinations, as `knn` gives. With `num_sources` the sources are nodes
  /// of another kind, and `num_nodes` counts the destinations.
  static Graph from_pairs(const ArrayView& pairs, std::optional<int64_t> num_nodes = {},
                          std::optional<int64_t> num_sources = {}, Stream stream = {});
  /// Checks the arrays, then shares them where it can: they must not change afterwards. `num_sources` defaults to the
  /// number of destinations. `edge_ids` holds each number below that of the edges once. The graph lies where `indices`
  /// does.
  static Graph from_csc(const Array& indptr, const Array& indices, std::optional<int64_t> num_sources = {},
                        const std::optional<Array>& edge_ids = {}, Stream stream = {});

  /// The number of destinations.
  [[nodiscard]] int64_t num_nodes() const { return indptr_.size() - 1; }
  [[nodiscard]] int64_t num_sources() const { return num_sources_; }
  [[nodiscard]] int64_t num_edges() const { return indices_.size(); }
  /// Always int64.
  [[nodiscard]] const Array& indptr() const { return indptr_; }
  /// int32 or int64.
  [[nodiscard]] const Array& indices() const { return indices_; }
  /// The number of the edge at each position of `indices`, as int32 or int64. Without it, that is the position.
  [[nodiscard]] const std::optional<Array>& edge_ids() const { return edge_ids_; }
  [[nodiscard]] Placement placement() const { return indptr_.placement(); }

  /// The same edges, numbered as they are stored. That saves the memory of `edge_ids`, and a gather in each operation
  /// on values per edge.
  [[nodiscard]] Graph without_edge_ids() const;
  /// Blocks until the copy is complete.
  [[nodiscard]] Graph to(Placement where, Stream stream = {}) const;

 private:
  friend struct GraphAccess;
  Graph(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound,
        std::optional<Array> edge_ids = {});

  Array indptr_;
  Array indices_;
  std::optional<Array> edge_ids_;
  int64_t num_sources_;
  std::shared_ptr<detail::GraphFacts> facts_;
};

/// The `count` sources with the most out-edges, or all if they are fewer, as int64 on the host and the most first.
/// Those are the ones that sampling meets most often, and so a list for `Feature::warm_up`. It blocks, and reads every
/// edge.
Array nodes_by_degree(const Graph& graph, int64_t count, Stream stream = {});

struct SelfLoopOptions {
  /// Leave out the nodes that have a loop already. On a device the call then waits for their number.
  bool only_missing = false;
};

/// The graph with an edge v -> v for each destination. The new edges are numbered after the old, in node order.
Graph add_self_loops(const Graph& graph, const SelfLoopOptions& options = {}, Stream stream = {});

}  // namespace featcache
