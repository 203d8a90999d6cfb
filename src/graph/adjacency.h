#pragma once

#include "runtime/row_map.h"
#include "runtime/steps.h"

namespace featcache {

/// A graph as kernels see it. Either span may be without data, and then counts 0, 1, 2, ...
struct Adjacency {
  /// The edges of each destination.
  Groups nodes;
  IdSpan indices = {};
  IdSpan edge_ids = {};
  int64_t sources = 0;
  /// No node has more edges.
  int64_t degree_bound = 0;

  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t edges() const { return nodes.items; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t begin(int64_t node) const { return nodes.offsets[node]; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t end(int64_t node) const { return nodes.offsets[node + 1]; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t degree(int64_t node) const { return end(node) - begin(node); }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t source(int64_t edge) const { return indices.or_position(edge); }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t owner(int64_t edge) const {
    return owner_of_edge(nodes.offsets, nodes.count, edge);
  }
};

}  // namespace featcache
