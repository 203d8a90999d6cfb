#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/graph_steps.h"

namespace featcache {

Graph add_self_loops(const Graph& graph, const SelfLoopOptions& options, Stream stream) {
  const int64_t nodes = graph.num_nodes();
  if (graph.num_sources() < nodes) {
    fail<ValueError>("self loops need each destination to be a source, but there are {} destinations and {} sources",
                     nodes, graph.num_sources());
  }
  const Operation op("add_self_loops", graph.placement(), "the graph is", stream);
  op.refuse_capture("it makes a graph; do that beforehand");
  const Adjacency old = adjacency_of(op, graph);
  int64_t edges = old.edges() + nodes;
  Array skipped_before;
  if (options.only_missing) {
    skipped_before = op.zeroed(op.empty({nodes + 1}, kInt64));
    op.for_each(old.nodes, FindLoops{old, elements<int64_t>(skipped_before)});
    edges -= op.scan(skipped_before);
  }
  Array indptr = op.empty({nodes + 1}, kInt64);
  Array indices = op.empty({edges}, graph.indices().dtype());
  Array edge_ids = op.empty({edges}, id_type_for(edges));
  const InsertLoops insert{old, elements<int64_t>(skipped_before), elements<int64_t>(indptr), id_sink(indices),
                           id_sink(edge_ids)};
  op.for_each(old.nodes, insert);
  op.for_each(nodes + 1, insert);
  return GraphAccess::make(std::move(indptr), std::move(indices), old.sources, old.degree_bound + 1,
                           std::move(edge_ids))
      .to(home_of(graph.placement()), stream);
}

}  // namespace featcache
