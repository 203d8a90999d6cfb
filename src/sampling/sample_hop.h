// One hop of sampling: drawing edges, and then numbering their sources.
#pragma once

#include "runtime/operation.h"
#include "sampling/draw.h"

namespace featcache {

struct DrawnEdges {
  Array indptr;
  /// The graph's node for each edge, in its id type.
  Array sources;
  /// Each edge's position in the graph, as int64. It may be left out unless it was asked for.
  Array positions;
  /// If set, the sources are numbered already, and this is the result of that.
  std::optional<Array> input_nodes = {};
};

struct Hop {
  Adjacency graph;
  /// The destinations: packed ids of the graph's type that are in range.
  Array frontier;
  HopDraws draws;
  bool with_positions = false;
  /// With weights: for the number of an edge whose weight is not valid. A hop that reports one gives no indptr.
  FirstItem* bad_weight = nullptr;
  /// If set, the hop may number its sources while it draws them, after these nodes.
  const Array* known_sources = nullptr;
};

DrawnEdges draw_edges_cpu(const Operation& op, const Hop& hop);
DrawnEdges draw_edges_cuda(const Operation& op, const Hop& hop);
/// For a race with replacement: the positions of the edges, from those of their first arrivals.
Array draw_repeats(const Operation& op, const Hop& hop, const Array& indptr, const Array& firsts);

/// Returns the frontier followed by the other sources in order of first appearance, and replaces each source by its
/// index in that. All are below `num_nodes`.
Array number_sources_cpu(const Array& frontier, const Array& sources, int64_t num_nodes);
Array number_sources_cuda(const Operation& op, const Array& frontier, const Array& sources);

/// On a GPU positions are uint32, in a table of up to four entries for each.
inline constexpr int64_t kMaxGpuBlockSize = int64_t{1} << 30;
/// Throws if a block's destinations and edges together are more than `most`.
void check_block_size(int64_t destinations, int64_t edges, int64_t most);

}  // namespace featcache
