// `sample`, in the parts that loaders need.
#pragma once

#include "featcache/sample.h"

namespace featcache {

/// Throws unless the graph can be sampled like this, by work that runs at `where`.
void check_sampling(Placement where, const Graph& graph, const SampleOptions& options, bool seeds_are_edges);
/// Throws unless the graph's sources and destinations are the same nodes, which several hops need.
void require_one_node_type(const Graph& graph);
/// Whether the seeds have the shape of edges. Throws unless they have that or the shape of nodes.
bool are_edges(const ArrayView& seeds);
/// Where sampling runs if `wanted` is where its results are needed.
Placement sampling_place(const Graph& graph, Placement wanted);
Sample sample_at(Placement where, const Graph& graph, const ArrayView& seeds, const SampleOptions& options,
                 Stream stream);

}  // namespace featcache
