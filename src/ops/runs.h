// A hub would keep one thread, or group of threads, busy long after all others are done. So each aligned run of 512
// edges that lies within one node is reduced by itself first, then each such run of 64 runs, and so on; the node merges
// the largest that fit. The order of additions thus depends on the graph alone.
#pragma once

#include "graph/adjacency.h"

namespace featcache {

struct Runs {
  static constexpr int kMaxLevels = 3;

  explicit Runs(const Adjacency& graph) : edges(graph.edges()) {
    while (levels < kMaxLevels && count(levels) > 0 && graph.degree_bound >= length(levels)) ++levels;
  }

  FEATCACHE_HOST_DEVICE static constexpr int shift(int level) { return 9 + 6 * level; }
  FEATCACHE_HOST_DEVICE static constexpr int64_t length(int level) { return int64_t{1} << shift(level); }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t count(int level) const { return edges >> shift(level); }

  /// Where the result of the run that starts at `edge` is kept, among `slots()`.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t slot(int level, int64_t edge) const {
    return (level > 0 ? count(0) : 0) + (level > 1 ? count(1) : 0) + (level > 2 ? count(2) : 0) +
           (edge >> shift(level));
  }
  [[nodiscard]] int64_t slots() const { return slot(levels, 0); }

  /// The highest level, of those below `above`, with a run that starts at `edge` and ends by `end`; or -1.
  FEATCACHE_HOST_DEVICE static int level_at(int64_t edge, int64_t end, int above) {
    int level = above - 1;
    while (level >= 0 && ((edge & (length(level) - 1)) != 0 || end - edge < length(level))) --level;
    return level;
  }
  /// The end of the single edges from `edge` on: the start of the first whole run after it, or `end`.
  FEATCACHE_HOST_DEVICE static int64_t singles_end(int64_t edge, int64_t end, int above) {
    const int64_t next = (edge + length(0) - 1) & -length(0);
    return above > 0 && end - next >= length(0) ? next : end;
  }

  /// Pass `level` has an item per run of that level, and pass `levels` one per node.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t items(const Adjacency& graph, int pass) const {
    return pass < levels ? count(pass) : graph.nodes.count;
  }
  /// Sets an item's edges. False for a run that is not within one node.
  FEATCACHE_HOST_DEVICE bool find(const Adjacency& graph, int pass, int64_t item, int64_t& begin, int64_t& end) const {
    begin = pass < levels ? item << shift(pass) : graph.begin(item);
    end = pass < levels ? begin + length(pass) : graph.end(item);
    return pass == levels || graph.end(graph.owner(begin)) >= end;
  }

  int64_t edges;
  int levels = 0;
};

}  // namespace featcache
