// The views of a graph that graph_access.h declares.
#include "graph/graph_access.h"
#include "graph/grouping.h"

namespace featcache {
namespace {

Transposed transpose(const Operation& op, const Adjacency& graph) {
  op.refuse_capture("it must first transpose the graph, which is then kept; call it once before the capture");
  const Array owners = op.scratch({graph.edges()}, id_type_for(graph.nodes.count));
  op.for_each(graph.nodes, ListOwners{id_sink(owners)});
  auto [indptr, positions, destinations] = group_by(op, graph.indices, graph.edges(), graph.sources, &owners);
  // A device would have to be waited for.
  const int64_t degree_bound = op.on_device() ? graph.edges() : largest_group(op, indptr);
  return {std::move(indptr), std::move(destinations), std::move(positions), degree_bound,
          op.on_device() ? cuda::Event(op.stream()) : cuda::Event()};
}

}  // namespace

Adjacency arrays_of(const Graph& graph) {
  const std::optional<Array>& edge_ids = graph.edge_ids();
  return {.nodes = {elements<int64_t>(graph.indptr()), graph.num_nodes(), graph.num_edges()},
          .indices = id_span(graph.indices()),
          .edge_ids = edge_ids ? id_span(*edge_ids) : IdSpan(),
          .sources = graph.num_sources(),
          .degree_bound = GraphAccess::degree_bound(graph).value_or(graph.num_edges())};
}

Adjacency adjacency_of(const Operation& op, const Graph& graph) {
  op.use(graph.indptr(), "another graph", "is");
  op.use(graph.indices(), "another graph", "is");
  if (const std::optional<Array>& edge_ids = graph.edge_ids()) op.use(*edge_ids, "another graph", "is");
  require_checked(graph);
  return arrays_of(graph);
}

Adjacency transposed_of(const Operation& op, const Graph& graph) {
  detail::GraphFacts& facts = GraphAccess::facts(graph);
  if (facts.transpose_wanted) *facts.transpose_wanted = true;
  std::atomic<const Transposed*>& kept = facts.transposed;
  const Transposed* transposed = kept;
  if (transposed == nullptr) {
    auto made = std::make_unique<const Transposed>(transpose(op, adjacency_of(op, graph)));
    // If another thread was quicker, this takes its result.
    if (kept.compare_exchange_strong(transposed, made.get())) transposed = made.release();
  }
  transposed->ready.precede(op.stream());
  for (const Array* array : {&transposed->indptr, &transposed->destinations, &transposed->positions})
    op.use(*array, "its transpose", "is");
  return {.nodes = {elements<int64_t>(transposed->indptr), graph.num_sources(), graph.num_edges()},
          .indices = id_span(transposed->destinations),
          .edge_ids = id_span(transposed->positions),
          .sources = graph.num_nodes(),
          .degree_bound = transposed->degree_bound};
}

}  // namespace featcache
