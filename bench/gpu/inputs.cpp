#include "inputs.h"

#include <cmath>

#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "sampling/shuffle.h"

namespace featcache::bench {
namespace {

constexpr int64_t kEdgesPerNode = 20;

/// For a uniform `share` below 1, a node whose chance falls with its number, by a power law.
int64_t skewed_node(double share, int64_t nodes) {
  return static_cast<int64_t>(std::pow(share, 4) * static_cast<double>(nodes));
}

/// Each node has `degree` edges, and source_of(edge) gives their sources.
template <class SourceOf>
Graph regular_graph(int64_t nodes, int64_t degree, int64_t sources, const SourceOf& source_of) {
  std::vector<int64_t> indptr(nodes + 1);
  std::vector<int32_t> indices(nodes * degree);
  for (int64_t node = 0; node <= nodes; ++node) indptr[node] = node * degree;
  for (int64_t edge = 0; edge < nodes * degree; ++edge) indices[edge] = static_cast<int32_t>(source_of(edge));
  return Graph::from_csc(std::move(indptr), std::move(indices), sources);
}

}  // namespace

Array make_rows(int64_t rows, int64_t width, Placement where) {
  Array table = Array::empty({rows, width}, kFloat32, where);
  auto* values = elements<float>(table);
  parallel_for(rows * width, int64_t{1} << 20, [values](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) values[i] = static_cast<float>(mix(i) % 16);
  });
  return table;
}

Array distinct_ids(int64_t count, int64_t bound, uint64_t seed) {
  // One from each of `count` equal ranges, in a random order.
  const int64_t range = bound / count;
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = i * range + static_cast<int64_t>(scale_to(random_word(seed, i), range));
  shuffle(std::span(ids), seed);
  return ids;
}

Graph make_block(int64_t sources) {
  return regular_graph(sources / 6, 10, sources, [&](int64_t edge) { return scale_to(random_word(0, edge), sources); });
}

Graph make_hub_graph(int64_t nodes) {
  const int64_t edges = kEdgesPerNode * nodes;
  std::vector<int32_t> sources(edges);
  std::vector<int32_t> targets(edges);
  for (int64_t edge = 0; edge < edges; ++edge) {
    sources[edge] = static_cast<int32_t>(scale_to(random_word(0, edge), nodes));
    targets[edge] = static_cast<int32_t>(skewed_node(static_cast<double>(edge) / static_cast<double>(edges), nodes));
  }
  return Graph::from_edges(sources, targets, nodes);
}

Graph make_popular_graph(int64_t nodes) {
  const Array by_popularity = distinct_ids(nodes, nodes, 0);
  return regular_graph(nodes, kEdgesPerNode, nodes, [&](int64_t edge) {
    return elements<int64_t>(by_popularity)[skewed_node(std::ldexp(random_word(0, edge) >> 11, -53), nodes)];
  });
}

Graph reversed(const Graph& graph) {
  const auto indptr = graph.indptr().values<int64_t>();
  std::vector<int32_t> targets(graph.num_edges());
  for (int32_t node = 0; node < graph.num_nodes(); ++node)
    std::fill(targets.begin() + indptr[node], targets.begin() + indptr[node + 1], node);
  const Graph square = Graph::from_edges(targets, graph.indices(), graph.num_sources());
  return Graph::from_csc(square.indptr(), square.indices(), graph.num_nodes());
}

}  // namespace featcache::bench
