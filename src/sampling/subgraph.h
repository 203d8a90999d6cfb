// A sample in the form that PyG has: one graph, in which each node's neighbours are drawn once.
#pragma once

#include "sampling/typed_sampler.h"

namespace featcache {

/// By the positions of the graph's types and relations. All arrays are int64 on the host.
struct Subgraph {
  /// Its consecutive parts are: for each type, its nodes; in a disjoint sample, for each type, their subgraphs; and for
  /// each relation, the edges' sources and their destinations, as positions among those nodes, and their numbers.
  Array ids;
  std::vector<int64_t> part_sizes;
  /// By type: the seeds, and the nodes that each hop has added. By relation: the edges of each hop.
  std::vector<std::vector<int64_t>> sampled_nodes;
  std::vector<std::vector<int64_t>> sampled_edges;
};

/// For seed nodes of a graph on the host. The options must ask for edge ids.
Subgraph sample_subgraph(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, const SampleOptions& options,
                         const TypedSampling& typed);

}  // namespace featcache
