#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "featcache/graph.h"

namespace featcache {

/// A sampled neighbourhood. Its node ids have the graph's id type.
struct Sample {
  /// Seed nodes as given. For seed edges, the distinct nodes of `pairs` in order of first appearance.
  Array seeds;
  /// The graph's node for each source of blocks[0]: the seeds, then other nodes in order of first appearance.
  Array input_nodes;
  /// blocks[0] is the input layer. A block's destinations are a prefix of its sources and are the sources of the next
  /// block. The last block's destinations are `seeds`, repeats included.
  std::vector<Graph> blocks;
  /// If asked for: per block, the graph's number of each of its edges, as int64.
  std::vector<Array> edge_ids;
  /// For P seed edges: 2 x P (1 + negatives) positions in `seeds`, of sources and destinations. The seed edges come
  /// first, then the negatives of the first one, and so on.
  Array pairs;
};

/// Edges to take out of the blocks after they are drawn, so that a model cannot see what it is to predict.
enum class Exclude { kNothing, kSeedEdges, kSeedEdgesAndReverses };

/// How neighbours are drawn. By default that is uniformly, without replacement.
struct Sampling {
  /// A node with any edge gets exactly the fanout. A fanout of -1 still takes each edge once.
  bool replace = false;
  /// One float per edge, lying with the graph. Each draw picks an edge in proportion to its weight, so never one of
  /// weight 0; beyond 1e-290 to 1e290 proportions are not kept. A weight that is negative or not finite is an error
  /// once its node is sampled.
  std::optional<Array> weights = std::nullopt;
  /// LABOR: chance belongs to the neighbour and not to the edge, so nodes tend to pick the same neighbours, and fewer
  /// rows are read. Each node's draw is distributed as without it, unless it has several edges from one neighbour.
  /// Those share one chance, and are taken heaviest first, then in order.
  bool labor = false;
  /// With `labor`, a neighbour keeps its chance for this many consecutive batches, which helps caches.
  int64_t batch_dependency = 1;
  /// Fill `Sample::edge_ids`.
  bool edge_ids = false;
  /// For each seed edge, this many pairs of its source and a uniformly drawn node. One may happen to be an edge.
  int64_t negatives = 0;
  Exclude exclude = Exclude::kNothing;
};

struct SampleOptions {
  /// Neighbours per node and hop; fanouts[0] is the hop next to the seeds, and -1 takes every neighbour.
  std::vector<int64_t> fanouts;
  uint64_t seed = 0;
  Sampling sampling = {};
  /// Batches of one seed with different numbers are independent, but for `batch_dependency`.
  uint64_t batch_number = 0;
};

/// Draws in-neighbours of the seeds: nodes of shape (N), or edges as sources and destinations of shape (2, P).
///
/// It runs where the graph lies, but for a graph in pinned memory where the seeds do. The result depends only on the
/// graph, the seeds and the options: it is the same on the CPU and the GPU, at any thread count. On a GPU the call
/// waits for the sizes of the blocks, and their contents are ready in the order of `stream`.
Sample sample(const Graph& graph, const ArrayView& seeds, const SampleOptions& options, Stream stream = {});

/// A uniform walk of `length` steps from each start, as a row of `length` + 1 nodes in the graph's id type. A step goes
/// to an in-neighbour, as sampling does, and a node without any is repeated. The walks run where `sample` would, and
/// are the same everywhere.
Array random_walks(const Graph& graph, const ArrayView& starts, int64_t length, uint64_t seed = 0, Stream stream = {});

}  // namespace featcache
