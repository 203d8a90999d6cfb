// A hub would keep one thread, or group of threads, busy long after all others are done. So a node's edges are cut into
// chunks, counted from its first edge, and each is reduced by itself. Those are the parts of level 0. The results of
// each 32 parts are merged in order into a part of the next level, until one part covers the node. The order of
// additions thus depends on the graph alone.
#pragma once

#include <algorithm>
#include <bit>

#include "graph/adjacency.h"

namespace featcache {

struct Chunks {
  static constexpr int kPartsPerMergeBits = 5;

  /// Short chunks keep the longest task short. A larger graph hides longer tasks, and then fewer results are stored.
  static Chunks for_spmm(int64_t edges) {
    return {std::clamp(static_cast<int>(std::bit_width(static_cast<uint64_t>(edges))) - 17, 6, 9)};
  }

  [[nodiscard]] FEATCACHE_HOST_DEVICE int bits(int level) const { return chunk_bits + kPartsPerMergeBits * level; }
  /// The most edges in a part of this level.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t length(int level) const { return int64_t{1} << bits(level); }
  /// The lowest level at which one part covers this many edges.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int level_for(int64_t degree) const {
    int level = 0;
    while (length(level) < degree) ++level;
    return level;
  }

  /// Numbers the parts of one level, for nodes that have several. Two of them can start within one aligned stretch of
  /// `length(level)` edges: the last part of one node, and the first of another.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t slot(int level, int64_t node_begin, int64_t part_begin) const {
    return 2 * (part_begin >> bits(level)) + (part_begin == node_begin ? 1 : 0);
  }
  [[nodiscard]] int64_t slots(int level, const Adjacency& graph) const {
    return graph.degree_bound > length(level) ? 2 * ceil_div(graph.edges(), length(level)) : 0;
  }

  struct Part {
    int64_t node_begin = 0;
    int64_t begin = 0;
    int64_t end = 0;
  };
  /// The inverse of `slot`. The part has no edges if there is none with that number.
  [[nodiscard]] FEATCACHE_HOST_DEVICE Part part_in(int level, int64_t slot, const Adjacency& graph) const {
    const int64_t size = length(level);
    const int64_t stretch = slot / 2 * size;
    const bool is_first = slot % 2 == 1;
    if (is_first && stretch + size >= graph.edges()) return {};
    const int64_t node = graph.owner(is_first ? stretch + size - 1 : stretch);
    const int64_t node_begin = graph.begin(node);
    const int64_t node_end = graph.end(node);
    const int64_t begin = is_first ? node_begin : node_begin + round_up(stretch - node_begin, size);
    if (node_end - node_begin <= size || is_first != (node_begin >= stretch) || begin >= node_end) return {};
    return {node_begin, begin, node_end - begin < size ? node_end : begin + size};
  }

  int chunk_bits;
};

}  // namespace featcache
