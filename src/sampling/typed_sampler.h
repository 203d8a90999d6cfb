// Sampling a HeteroGraph, in the parts that loaders need.
#pragma once

#include "sampling/typed_plan.h"

namespace featcache {

/// Whose neighbours a hop draws.
enum class Frontier {
  /// Every node's so far, as blocks need.
  kAllNodes,
  /// Only those of the nodes that the hop before has found, as for PyG's subgraphs.
  kNewNodes,
};

/// A sample by the positions of the graph's types and relations.
struct TypedDraws {
  struct Edges {
    /// Its destinations are the hop's frontier of their type, and its sources all of theirs after the hop.
    Graph block;
    /// If they were asked for.
    Array ids;
  };

  /// By type: the ids, and in a disjoint sample their subgraphs.
  std::vector<Array> nodes;
  std::vector<Array> subgraphs;
  /// By type: how many there were before the first hop, and after each.
  std::vector<std::vector<int64_t>> counts;
  /// By hop from the seeds, and by relation.
  std::vector<std::vector<Edges>> edges;
  Array pairs;
};

/// Where sampling runs if `wanted` is where its results are needed.
Placement sampling_place(const HeteroGraph& graph, Placement wanted);

TypedDraws draw_typed(Placement where, const HeteroGraph& graph, const std::vector<CheckedSeeds>& seeds,
                      const TypedPlan& plan, Frontier frontier, Stream stream);

/// For draws of Frontier::kAllNodes.
HeteroSample by_name(const HeteroGraph& graph, const TypedDraws& draws, const TypedPlan& plan);

}  // namespace featcache
