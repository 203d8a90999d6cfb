// The steps of sampling with subgraphs and times. See runtime/steps.h.
#pragma once

#include "graph/adjacency.h"
#include "graph/time_order.h"

namespace featcache {

/// In a disjoint sample, a node of a subgraph is numbered by its *key*: the subgraph's number above the node's id.
struct NodeKeys {
  int node_bits = 0;

  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t key_of(int64_t subgraph, int64_t node) const {
    return subgraph << node_bits | node;
  }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t subgraph_of(int64_t key) const { return key >> node_bits; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t node_of(int64_t key) const {
    return key & ((int64_t{1} << node_bits) - 1);
  }
};

/// The first position in [begin, end) whose time is after `time`. The times ascend.
FEATCACHE_HOST_DEVICE inline int64_t end_of_past(const TimeList& times, int64_t begin, int64_t end, int64_t time) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (times[middle] <= time) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

/// Finds the *window* of each destination: those of its edges that may be drawn. Destination i then stands in for node
/// 2i of a graph whose offsets are the windows' ends. So the usual kernels draw from the windows, and do so
/// independently for a node that is in several subgraphs.
struct FindWindows {
  Adjacency graph;
  const int64_t* frontier;
  NodeKeys keys;
  EdgeTimes times;
  /// By subgraph. Used only if the edges have times.
  const int64_t* seed_times;
  /// A window has at most this many edges, the latest.
  int64_t most_edges;
  int64_t* offsets;
  IdSink stand_ins;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const { find<1>(i); }

  /// For `kCount` destinations from `first` on. Each step of a bisection waits for memory, so a CPU takes the steps of
  /// several in turn, and their waits overlap.
  template <int kCount>
  FEATCACHE_HOST_DEVICE void find(int64_t first) const {
    // The past of destination k ends within `open[k]` edges after `end[k]`.
    int64_t begin[kCount];
    int64_t end[kCount];
    int64_t open[kCount];
    int64_t limit[kCount];
    bool is_timed[kCount];
    for (int k = 0; k < kCount; ++k) {
      const int64_t node = keys.node_of(frontier[first + k]);
      begin[k] = graph.begin(node);
      const int64_t last = graph.end(node);
      // The offsets of a mapped graph may be damaged, which the draw reports.
      is_timed[k] = times.exist() && begin[k] >= 0 && begin[k] <= last && last <= graph.edges();
      end[k] = is_timed[k] ? begin[k] : last;
      open[k] = is_timed[k] ? last - begin[k] : 0;
      limit[k] = is_timed[k] ? seed_times[keys.subgraph_of(frontier[first + k])] : 0;
    }
    for (bool any_open = true; any_open;) {
      any_open = false;
      for (int k = 0; k < kCount; ++k) {
        if (open[k] == 0) continue;
        any_open = true;
        const int64_t half = open[k] / 2;
        const int64_t is_past = times[end[k] + half] <= limit[k] ? -1 : 0;  // A mask, as a branch would often be wrong.
        end[k] += (half + 1) & is_past;
        open[k] = half - (~open[k] & 1 & is_past);
      }
    }
    for (int k = 0; k < kCount; ++k) {
      offsets[2 * (first + k)] = is_timed[k] && end[k] - begin[k] > most_edges ? end[k] - most_edges : begin[k];
      offsets[2 * (first + k) + 1] = end[k];
      stand_ins.set(first + k, 2 * (first + k));
    }
  }
};

/// Gives each drawn source the subgraph of its destination.
struct MakeSourceKeys {
  const int64_t* frontier;
  IdSpan sources;
  NodeKeys keys;
  int64_t* source_keys;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i, int64_t edge) const {
    source_keys[edge] = keys.key_of(keys.subgraph_of(frontier[i]), sources[edge]);
  }
};

struct SplitKeys {
  const int64_t* all;
  NodeKeys keys;
  IdSink nodes;
  int64_t* subgraphs;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    nodes.set(i, keys.node_of(all[i]));
    subgraphs[i] = keys.subgraph_of(all[i]);
  }
};

/// As MakePairs, for two types of node, and as keys if the sample is disjoint.
struct MakeTypedPairs {
  IdSpan sources;
  IdSpan destinations;
  int64_t seeds;
  int64_t negatives;
  /// Of the destinations' type.
  int64_t nodes;
  /// If that has times: those of its nodes in ascending order, with the nodes as their entries.
  TimeList births;
  const int64_t* seed_times;
  uint64_t key;
  bool disjoint;
  NodeKeys keys;
  IdSink pairs;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t seed = i < seeds ? i : (i - seeds) / negatives;
    const int64_t subgraph = disjoint ? seed : 0;
    pairs.set(i, keys.key_of(subgraph, sources[seed]));
    pairs.set(seeds * (1 + negatives) + i,
              keys.key_of(subgraph, i < seeds ? destinations[i] : negative(seed, random_word(key, i))));
  }

  /// If no node existed yet, it is the earliest.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t negative(int64_t seed, uint64_t chance) const {
    if (births.times == nullptr) return static_cast<int64_t>(scale_to(chance, nodes));
    return births.entries[static_cast<int64_t>(scale_to(chance, end_of_past(births, 0, nodes, seed_times[seed])))];
  }
};

}  // namespace featcache
