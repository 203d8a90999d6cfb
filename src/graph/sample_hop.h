#pragma once

#include <vector>

#include "featcache/graph.h"
#include "graph/draw.h"

namespace featcache {

/// One block, and the graph's node for each of its sources.
struct Hop {
  Array indptr;
  Array indices;
  Array nodes;
};

/// `frontier` holds the destinations: packed ids of the graph's type that are in range and lie where the graph does.
Hop sample_hop_cpu(const Graph& graph, const Array& frontier, const HopDraws& draws);
Hop sample_hop_cuda(const Graph& graph, const Array& frontier, const HopDraws& draws, Stream stream);

/// Throws if a block's destinations and edges together are more than `most`.
void check_block_size(int64_t destinations, int64_t edges, int64_t most);
/// Throws unless the graph can be sampled with these fanouts.
void check_sampling(const Graph& graph, const std::vector<int64_t>& fanouts);

}  // namespace featcache
