// Graphs from lists of edges.
#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"

namespace featcache {
namespace {

/// Without a count, an id must only leave room for one.
IdSummary summarise_ends(const Operation& op, const ArrayView& ids, const char* what, std::optional<int64_t> nodes) {
  if (nodes) check_node_count(*nodes, ids.dtype());
  return summarise_ids(op, ids, {nodes.value_or(INT64_MAX - 1), what, nodes ? "nodes" : "nodes at most"}, !nodes);
}

Graph graph_of_edges(const ArrayView& src, const ArrayView& dst, std::optional<int64_t> num_nodes,
                     std::optional<int64_t> num_sources, Stream stream) {
  const Operation op("building a graph", src.placement(), "the sources are", stream);
  const bool one_on_host = op.on_device() != dst.placement().on_device();
  const Array targets = one_on_host ? Array::copy_of(dst, op.where(), stream) : Array::borrow(dst);
  op.use(src, "the sources", "are");
  op.use(targets, "the destinations", "are");
  const IdSummary from = summarise_ends(op, src, "source node", num_sources ? num_sources : num_nodes);
  const IdSummary to = summarise_ends(op, targets, "destination node", num_nodes);
  const int64_t nodes = num_nodes.value_or(num_sources ? to.extent : std::max(from.extent, to.extent));

  const int64_t edges = src.size();
  Array indptr;
  std::optional<Array> order;
  if (to.descent.found()) {
    Grouping grouping = group_by(op, id_span(targets), edges, nodes);
    indptr = std::move(grouping.offsets);
    order = std::move(grouping.order);
  } else {
    indptr = group_sorted(op, id_span(targets), edges, nodes);
  }
  Array indices = gather_ids(op, id_span(src), order ? id_span(*order) : IdSpan(), edges, src.dtype());
  const int64_t degree_bound = largest_group(op, indptr);
  return GraphAccess::make(std::move(indptr), std::move(indices), num_sources.value_or(nodes), degree_bound,
                           std::move(order))
      .to(home_of(src.placement()), stream);
}

}  // namespace

Graph Graph::from_edges(const ArrayView& src, const ArrayView& dst, std::optional<int64_t> num_nodes, Stream stream) {
  check_id_array(src, "source node");
  check_id_array(dst, "destination node");
  if (src.size() != dst.size() || src.dtype() != dst.dtype()) {
    fail<ValueError>("there are {} sources of {}, but {} destinations of {}", src.size(), src.dtype().name(),
                     dst.size(), dst.dtype().name());
  }
  return graph_of_edges(src, dst, num_nodes, {}, stream);
}

Graph Graph::from_pairs(const ArrayView& pairs, std::optional<int64_t> num_nodes, std::optional<int64_t> num_sources,
                        Stream stream) {
  return graph_of_edges(id_row(pairs, 2, 0, "edge"), id_row(pairs, 2, 1, "edge"), num_nodes, num_sources, stream);
}

Graph unnumbered_graph(const ArrayView& src, const ArrayView& dst, int64_t nodes) {
  check_node_count(nodes, src.dtype());
  const Grouping by_target = group_on_host(id_span(dst), dst.size(), nodes, id_span(src), src.dtype());
  return GraphAccess::make(by_target.offsets, by_target.order, nodes, max_degree(by_target.offsets));
}

}  // namespace featcache
