#include "base/fail.h"
#include "graph/graph_access.h"
#include "sampling/edge_drawer.h"
#include "sampling/sampler.h"

namespace featcache {

Array random_walks(const Graph& graph, const ArrayView& starts, int64_t length, uint64_t seed, Stream stream) {
  if (length < 0 || length == INT64_MAX) fail<ValueError>("a walk cannot have {} steps", length);
  require_one_node_type(graph);
  // Walks go all over the graph, and check nothing on their way.
  require_checked(graph);
  const Operation op("random_walks", sampling_place(graph, starts.placement()), "the walks run", stream);
  op.refuse_capture("the host checks where they start");
  const DType id_type = graph.indices().dtype();
  const Array placed = placed_ids(op, starts, {graph.num_nodes(), "start", "nodes"}, id_type);
  Array walks = op.empty({placed.size(), length + 1}, id_type);
  Adjacency edges = arrays_of(graph);
  edges.nodes.offsets = reinterpret_cast<const int64_t*>(address_for(op, graph.indptr()));
  edges.indices.data = address_for(op, graph.indices());
  // A CPU's thread takes several walks side by side, so that their cache misses overlap.
  const int64_t together = op.on_device() ? 1 : 16;
  op.for_each(ceil_div(placed.size(), together),
              TakeWalks{edges, id_span(placed), placed.size(), together, length, mix(seed), id_sink(walks)},
              8 * together * std::min<int64_t>(length + 1, 1024));
  // The caller may free pinned memory once this returns.
  if (op.on_device() && !graph.placement().on_device()) cuda::synchronize(stream);
  return walks;
}

}  // namespace featcache
