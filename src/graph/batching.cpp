#include "featcache/batching.h"

#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"

namespace featcache {

Segments::Segments() : Segments(std::vector<int64_t>{0}, Array(), 0) {}

Segments::Segments(Array offsets, Array ids, int64_t size_bound)
    : offsets_(std::move(offsets)), ids_(std::move(ids)), size_bound_(size_bound) {}

Segments Segments::from_ids(const ArrayView& ids, std::optional<int64_t> count, Stream stream) {
  check_id_array(ids, "group id");
  const int64_t bound = count.value_or(INT64_MAX - 1);
  if (!in_range(bound, INT64_MAX)) fail<ValueError>("there cannot be {} groups", bound);
  const Operation op("Segments::from_ids", ids.placement(), "the group ids are", stream);
  op.use(ids, "the group ids", "are");
  const IdSpan keys = id_span(ids);
  const int64_t rows = ids.size();
  if (const FirstItem descent =
          summarise_ids(op, ids, {bound, "group id", count ? "groups" : "groups at most"}, false).descent;
      descent.found()) {
    fail<ValueError>("group ids must ascend, but {} follows {} at position {}; sort the rows by group",
                     op.fetch(keys, descent.item()), op.fetch(keys, descent.item() - 1), descent.item());
  }
  const int64_t groups = count ? *count : rows > 0 ? op.fetch(keys, rows - 1) + 1 : 0;
  const Array offsets = group_sorted(op, keys, rows, groups);
  const Array wide_ids = gather_ids(op, keys, {}, rows, kInt64);
  return Segments(offsets, wide_ids, largest_group(op, offsets)).to(home_of(ids.placement()), stream);
}

Segments Segments::to(Placement where, Stream stream) const {
  return {offsets_.to(where, stream), ids_.to(where, stream), size_bound_};
}

GraphBatch batch_graphs(std::span<const Graph> graphs, Stream stream) {
  if (graphs.empty()) return {};
  const Operation op("batch_graphs", graphs[0].placement(), "the first graph is", stream);
  op.refuse_capture("it makes a graph; do that beforehand");
  std::vector<Adjacency> parts;
  std::vector<int64_t> first_nodes{0};
  std::vector<int64_t> first_edges{0};
  int64_t degree_bound = 0;
  int64_t size_bound = 0;
  bool wide = false;
  bool numbered = false;
  for (const Graph& graph : graphs) {
    if (graph.num_sources() != graph.num_nodes()) {
      fail<ValueError>("cannot batch a block: graph {} has {} sources but {} destinations", parts.size(),
                       graph.num_sources(), graph.num_nodes());
    }
    parts.push_back(adjacency_of(op, graph));
    first_nodes.push_back(first_nodes.back() + graph.num_nodes());
    first_edges.push_back(first_edges.back() + graph.num_edges());
    degree_bound = std::max(degree_bound, parts.back().degree_bound);
    size_bound = std::max(size_bound, graph.num_nodes());
    wide |= graph.indices().dtype() == kInt64;
    numbered |= graph.edge_ids().has_value();
  }

  const int64_t nodes = first_nodes.back();
  const int64_t edges = first_edges.back();
  const Array part_table = op.upload(parts);
  const Array node_offsets = op.upload(first_nodes);
  const Array edge_offsets = op.upload(first_edges);
  const BatchParts here{elements<Adjacency>(part_table), elements<int64_t>(node_offsets),
                        elements<int64_t>(edge_offsets)};
  const Array indptr = op.zeroed(op.empty({nodes + 1}, kInt64));
  const Array graph_ids = op.empty({nodes}, kInt64);
  const Array indices = op.empty({edges}, wide ? kInt64 : id_type_for(nodes));
  const auto edge_ids = numbered ? std::optional(op.empty({edges}, id_type_for(edges))) : std::nullopt;
  op.for_each(Groups{here.first_nodes, std::ssize(graphs), nodes},
              JoinNodes{here, elements<int64_t>(indptr), elements<int64_t>(graph_ids)});
  op.for_each(Groups{here.first_edges, std::ssize(graphs), edges},
              JoinEdges{here, id_sink(indices), edge_ids ? id_sink(*edge_ids) : IdSink()});
  return {GraphAccess::make(indptr, indices, nodes, degree_bound, edge_ids),
          GraphAccess::make_segments(node_offsets, graph_ids, size_bound)};
}

}  // namespace featcache
