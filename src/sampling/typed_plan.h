// What a typed sample is asked for, checked and by the positions of the graph's types.
#pragma once

#include "featcache/hetero_sample.h"
#include "graph/hetero_parts.h"

namespace featcache {

/// Seeds on the host.
struct CheckedSeeds {
  /// Both are the same for seed nodes.
  detail::HeteroParts::Ends types;
  /// Set for seed edges.
  std::optional<EdgeType> edge_type;
  /// Packed int64 that are in range: the nodes, or the edges' sources and their destinations.
  std::vector<Array> ids;
  /// Packed int64. Without them, in a graph with times, the seeds are nodes that have their own.
  std::optional<Array> times;

  [[nodiscard]] int64_t size() const { return ids.front().size(); }
};

/// Throws unless they are nodes of different types or edges of one, and have the times that the graph needs.
std::vector<CheckedSeeds> checked_seeds(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, Stream stream);

struct TypedPlan {
  /// Throws unless the graph can be sampled like this, by work that runs at `where`.
  TypedPlan(Placement where, const HeteroGraph& graph, const SampleOptions& given, const TypedSampling& typed,
            bool seeds_are_edges);

  /// Its fanouts are not used.
  SampleOptions options;
  int64_t hops = 0;
  /// By relation.
  std::vector<std::vector<int64_t>> fanouts;
  std::vector<std::optional<Array>> weights;
  bool disjoint;
  TemporalStrategy temporal_strategy;
};

}  // namespace featcache
