#pragma once

#include <cstdint>
#include <optional>

#include "featcache/array.h"

namespace featcache {

/// An immutable graph, stored by destination (CSC): the sources of the edges into node v are
/// indices[indptr[v] .. indptr[v + 1]). An edge carries a message from its source to its destination.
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
  /// Checks the arrays, then shares them where it can: they must not change afterwards. `num_sources` defaults to the
  /// number of destinations. The graph lies where `indices` does.
  static Graph from_csc(const Array& indptr, const Array& indices, std::optional<int64_t> num_sources = {},
                        Stream stream = {});

  /// The number of destinations.
  [[nodiscard]] int64_t num_nodes() const { return indptr_.size() - 1; }
  [[nodiscard]] int64_t num_sources() const { return num_sources_; }
  [[nodiscard]] int64_t num_edges() const { return indices_.size(); }
  /// Always int64.
  [[nodiscard]] const Array& indptr() const { return indptr_; }
  /// int32 or int64.
  [[nodiscard]] const Array& indices() const { return indices_; }
  [[nodiscard]] Placement placement() const { return indptr_.placement(); }

  /// Blocks until the copy is complete.
  [[nodiscard]] Graph to(Placement where, Stream stream = {}) const;

 private:
  friend struct GraphAccess;
  Graph(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound);

  Array indptr_;
  Array indices_;
  int64_t num_sources_;
  /// No node has more in-edges. It is unknown for a mapped file, whose entries are checked only as they are used.
  std::optional<int64_t> degree_bound_;
};

}  // namespace featcache
