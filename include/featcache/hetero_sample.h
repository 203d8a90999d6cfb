// Sampling a graph that has types or times. See docs/typed.md.
#pragma once

#include <variant>

#include "featcache/hetero_graph.h"
#include "featcache/sample.h"

namespace featcache {

/// Nodes of one type, of shape (N), or edges of one type as sources and destinations, of shape (2, P). Seed edges must
/// be of a relation of the graph only if they are to be excluded.
struct TypedSeeds {
  std::variant<std::string, EdgeType> type;
  Array ids;
  /// For a graph with times: an int32 or int64 for each seed. By default a node has its own.
  std::optional<Array> times = std::nullopt;
};

/// How the neighbours up to a seed's time are chosen.
enum class TemporalStrategy { kUniform, kLast };

/// What is said by type. The rest is in Sampling.
struct TypedSampling {
  /// In place of the options' own fanouts, for these relations. All have the same number of hops.
  std::map<EdgeType, std::vector<int64_t>> fanouts = {};
  /// In place of `Sampling::weights`. Other relations are drawn uniformly.
  std::map<EdgeType, Array> weights = {};
  /// Each seed gets a subgraph of its own, so a node may appear several times. A graph with times is always sampled so.
  bool disjoint = false;
  TemporalStrategy temporal_strategy = TemporalStrategy::kUniform;
};

/// As Sample, by type. Each map has every type of the graph, with empty arrays and blocks where nothing was sampled.
struct HeteroSample {
  std::map<std::string, Array> seeds;
  std::map<std::string, Array> input_nodes;
  /// Only in a disjoint sample: for each input node, the number of the seed whose subgraph it is in, as int64. Seeds
  /// are numbered on from one TypedSeeds to the next. A seed edge shares its subgraph with its negatives.
  std::map<std::string, Array> subgraphs;
  /// blocks[0] is the input layer. A block's destinations are a prefix of the input nodes of their type, and so are its
  /// sources. Of each type, one layer's destinations are the next one's sources.
  std::vector<std::map<EdgeType, Graph>> blocks;
  std::vector<std::map<EdgeType, Array>> edge_ids;
  /// For seed edges: positions in the `seeds` of the sources' type, and in those of the destinations'.
  Array pairs;
};

/// `sample` for seed nodes of any types, or for seed edges of one. In a graph with times, a seed's subgraph has only
/// edges and neighbours whose time is at most the seed's, and its negatives are nodes whose time is too.
///
/// With `exclude`, the reverses of seed edges are taken out of every relation from their destinations' type to their
/// sources'. In a disjoint sample an edge is taken only out of its own subgraph.
HeteroSample sample(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, const SampleOptions& options,
                    const TypedSampling& typed = {}, Stream stream = {});

}  // namespace featcache
