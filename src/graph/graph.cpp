#include "featcache/graph.h"

#include <algorithm>

#include "base/fail.h"
#include "base/threads.h"
#include "graph/graph_access.h"
#include "io/mapped_file.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

void check_ends(std::span<const int64_t> indptr, int64_t num_edges) {
  if (indptr.empty()) fail<ValueError>("indptr is empty, but needs one entry more than there are nodes");
  if (indptr.front() != 0 || indptr.back() != num_edges) {
    fail<ValueError>("indptr runs from {} to {}, but must run from 0 to the number of edges, {}", indptr.front(),
                     indptr.back(), num_edges);
  }
}

void check_numbering(const ArrayView& edge_ids) {
  const int64_t edges = edge_ids.size();
  check_range(edge_ids, {edges, "edge id", "edges"});
  const IdSpan ids = id_span(edge_ids);
  std::vector<bool> seen(edges);
  for (int64_t i = 0; i < edges; ++i) {
    if (seen[ids[i]]) fail<ValueError>("the edge id {} is there twice, but each edge needs its own", ids[i]);
    seen[ids[i]] = true;
  }
}

/// The ids as packed int64 on the host, shared if they are that already.
Array wide_host_offsets(const Array& indptr, Stream stream) {
  Array host =
      indptr.placement().on_device() || !is_packed(indptr) ? Array::copy_of(indptr, Placement::cpu(), stream) : indptr;
  if (host.dtype() == kInt64) return host;
  const std::span<const int32_t> narrow = host.values<int32_t>();
  return std::vector<int64_t>(narrow.begin(), narrow.end());
}

}  // namespace

void check_node_count(int64_t nodes, DType id_type) {
  const int64_t most = id_type == kInt32 ? int64_t{INT32_MAX} + 1 : INT64_MAX - 1;
  if (nodes < 0 || nodes > most)
    fail<ValueError>("a graph with {} ids has 0 to {} nodes, not {}", id_type.name(), most, nodes);
}

void reject_offsets(int64_t node, int64_t begin, int64_t end, int64_t num_edges) {
  fail<BadOffsets>("indptr gives node {} the edges {} to {}, but must ascend from 0 to {}", node, begin, end,
                   num_edges);
}

int64_t max_degree(const Array& indptr) {
  const std::span<const int64_t> offsets = indptr.values<int64_t>();
  int64_t most = 0;
  for (size_t node = 0; node + 1 < offsets.size(); ++node) {
    const int64_t begin = offsets[node];
    const int64_t end = offsets[node + 1];
    if (begin > end) reject_offsets(static_cast<int64_t>(node), begin, end, offsets.back());
    most = std::max(most, end - begin);
  }
  return most;
}

void require_unchanged(const Graph& graph) {
  require_unchanged(graph.indptr());
  require_unchanged(graph.indices());
  if (const std::optional<Array>& edge_ids = graph.edge_ids()) require_unchanged(*edge_ids);
}

int64_t require_checked(const Graph& graph) {
  require_unchanged(graph);
  if (const std::optional<int64_t> known = GraphAccess::degree_bound(graph)) return *known;
  const int64_t most = max_degree(graph.indptr());
  check_range(graph.indices(), source_range(graph.num_sources()));
  if (const std::optional<Array>& edge_ids = graph.edge_ids()) check_numbering(*edge_ids);
  GraphAccess::facts(graph).degree_bound = most;
  return most;
}

Graph unchecked_graph(const Array& indptr, const Array& indices, const std::optional<Array>& edge_ids,
                      std::optional<int64_t> num_sources) {
  check_id_array(indptr, "indptr offset");
  check_id_array(indices, "source node");
  const Array offsets = wide_host_offsets(indptr, {});
  check_ends(offsets.values<int64_t>(), indices.size());
  check_node_count(offsets.size() - 1, indices.dtype());
  if (edge_ids) {
    check_id_array(*edge_ids, "edge id");
    if (edge_ids->size() != indices.size())
      fail<ValueError>("there are {} edges, but {} edge ids", indices.size(), edge_ids->size());
  }
  if (num_sources) check_node_count(*num_sources, indices.dtype());
  return GraphAccess::make(offsets, indices, num_sources.value_or(offsets.size() - 1), std::nullopt, edge_ids);
}

Graph::Graph() : Graph(std::vector<int64_t>{0}, Array(), 0, 0) {}

Graph::Graph(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound,
             std::optional<Array> edge_ids)
    : indptr_(std::move(indptr)),
      indices_(std::move(indices)),
      edge_ids_(std::move(edge_ids)),
      num_sources_(num_sources),
      facts_(std::make_shared<detail::GraphFacts>(degree_bound.value_or(detail::GraphFacts::kUnchecked))) {}

Graph Graph::from_csc(const Array& indptr, const Array& indices, std::optional<int64_t> num_sources,
                      const std::optional<Array>& edge_ids, Stream stream) {
  check_id_array(indptr, "indptr offset");
  check_id_array(indices, "source node");
  const Array offsets = wide_host_offsets(indptr, stream);
  const Graph on_host =
      unchecked_graph(offsets, readable_on_host(indices, stream),
                      edge_ids ? std::optional(readable_on_host(*edge_ids, stream)) : std::nullopt, num_sources);
  const int64_t sources = on_host.num_sources();
  const int64_t degree_bound = require_checked({offsets, on_host.indices(), sources, std::nullopt, on_host.edge_ids()});

  // An empty view may have no address to tell its place by.
  const Placement where = home_of((indices.data() != nullptr ? indices : indptr).placement());
  const auto packed_here = [&](const Array& ids) {
    return is_packed(ids) && home_of(ids.placement()) == where ? ids : Array::copy_of(ids, where, stream);
  };
  const bool usable_offsets = indptr.dtype() == kInt64 && is_packed(indptr) && indptr.placement() == where;
  return {usable_offsets ? indptr : offsets.to(where, stream), packed_here(indices), sources, degree_bound,
          edge_ids ? std::optional(packed_here(*edge_ids)) : std::nullopt};
}

Graph Graph::without_edge_ids() const {
  return edge_ids_ ? Graph(indptr_, indices_, num_sources_, GraphAccess::degree_bound(*this)) : *this;
}

Graph Graph::to(Placement where, Stream stream) const {
  if (placement() == where) return *this;
  const int64_t degree_bound = require_checked(*this);
  return {indptr_.to(where, stream), indices_.to(where, stream), num_sources_, degree_bound,
          edge_ids_ ? std::optional(edge_ids_->to(where, stream)) : std::nullopt};
}

}  // namespace featcache
