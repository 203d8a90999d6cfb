#pragma once

#include <cstdint>
#include <vector>

#include "featcache/graph.h"

namespace featcache {

/// A sampled neighbourhood. Its arrays have the graph's id type.
struct Sample {
  Array seeds;
  /// The graph's node for each source of blocks[0]: the seeds, then other nodes in order of first appearance.
  Array input_nodes;
  /// blocks[0] is the input layer. A block's destinations are a prefix of its sources and are the sources of the next
  /// block. The last block's destinations are the seeds as given, repeats included.
  std::vector<Graph> blocks;
};

struct SampleOptions {
  /// Neighbours per node and hop; fanouts[0] is the hop next to the seeds, and -1 takes every neighbour.
  std::vector<int64_t> fanouts;
  uint64_t seed = 0;
};

/// Draws in-neighbours uniformly, without replacement, where the graph lies. The result depends only on the graph, the
/// seeds and the options: it is the same on the CPU and the GPU, at any thread count. On a GPU the call waits for the
/// sizes of the blocks, and their contents are ready in the order of `stream`.
Sample sample(const Graph& graph, const ArrayView& seeds, const SampleOptions& options, Stream stream = {});

}  // namespace featcache
