#include "featcache/graph.h"

#include <algorithm>
#include <numeric>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/threads.h"
#include "graph/graph_access.h"

namespace featcache {
namespace {

constexpr int64_t kEntriesPerTask = int64_t{1} << 16;

void check_node_count(int64_t nodes, DType id_type) {
  const int64_t most = id_type == kInt32 ? int64_t{INT32_MAX} + 1 : INT64_MAX - 1;
  if (nodes < 0 || nodes > most)
    fail<ValueError>("a graph with {} ids has 0 to {} nodes, not {}", id_type.name(), most, nodes);
}

void check_ends(std::span<const int64_t> indptr, int64_t num_edges) {
  if (indptr.empty()) fail<ValueError>("indptr is empty, but needs one entry more than there are nodes");
  if (indptr.front() != 0 || indptr.back() != num_edges) {
    fail<ValueError>("indptr runs from {} to {}, but must run from 0 to the number of edges, {}", indptr.front(),
                     indptr.back(), num_edges);
  }
}

void check_range(const ArrayView& ids, const IdRange& range) {
  const IdSpan span = id_span(ids);
  parallel_for(ids.size(), kEntriesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) range.check(span[i]);
  });
}

/// The ids as packed int64 on the host, shared if they are that already.
Array wide_host_offsets(const Array& indptr, Stream stream) {
  Array host =
      indptr.placement().on_device() || !is_packed(indptr) ? Array::copy_of(indptr, Placement::cpu(), stream) : indptr;
  if (host.dtype() == kInt64) return host;
  const std::span<const int32_t> narrow = host.values<int32_t>();
  return std::vector<int64_t>(narrow.begin(), narrow.end());
}

int64_t largest(const ArrayView& ids) {
  const IdSpan span = id_span(ids);
  const int64_t count = ids.size();
  int64_t result = -1;
  for (int64_t i = 0; i < count; ++i) result = std::max(result, span[i]);
  return result;
}

/// A counting sort by destination. The ids must be in range.
Graph sort_edges(const ArrayView& src, const ArrayView& dst, int64_t nodes) {
  const int64_t edges = src.size();
  const IdSpan sources = id_span(src);
  const IdSpan targets = id_span(dst);
  Array indptr = Array::empty({nodes + 1}, kInt64);
  Array indices = Array::empty({edges}, src.dtype());
  auto* offsets = elements<int64_t>(indptr);
  std::fill_n(offsets, nodes + 1, 0);
  for (int64_t edge = 0; edge < edges; ++edge) ++offsets[targets[edge]];
  std::partial_sum(offsets, offsets + nodes + 1, offsets);
  // Each offset starts at its node's end, and walks back to its start.
  with_id_type(src.dtype(), [&]<class Id>(Id) {
    Id* sorted = elements<Id>(indices);
    for (int64_t edge = edges; edge-- > 0;) sorted[--offsets[targets[edge]]] = static_cast<Id>(sources[edge]);
  });
  return GraphAccess::make(indptr, std::move(indices), nodes, max_degree(indptr));
}

/// Arrays cannot be made in managed memory, so that counts as its device's.
Placement home_of(Placement where) { return where.on_device() ? Placement::cuda(where.device) : where; }

}  // namespace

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

int64_t require_checked(const Graph& graph) {
  if (const std::optional<int64_t> known = GraphAccess::degree_bound(graph)) return *known;
  const int64_t most = max_degree(graph.indptr());
  check_range(graph.indices(), source_range(graph));
  return most;
}

Graph unchecked_graph(const Array& indptr, const Array& indices) {
  check_id_array(indptr, "indptr offset");
  check_id_array(indices, "source node");
  const Array offsets = wide_host_offsets(indptr, {});
  check_ends(offsets.values<int64_t>(), indices.size());
  check_node_count(offsets.size() - 1, indices.dtype());
  return GraphAccess::make(offsets, indices, offsets.size() - 1, std::nullopt);
}

Graph::Graph() : Graph(std::vector<int64_t>{0}, Array(), 0, 0) {}

Graph::Graph(Array indptr, Array indices, int64_t num_sources, std::optional<int64_t> degree_bound)
    : indptr_(std::move(indptr)),
      indices_(std::move(indices)),
      num_sources_(num_sources),
      degree_bound_(degree_bound) {}

Graph Graph::from_edges(const ArrayView& src, const ArrayView& dst, std::optional<int64_t> num_nodes, Stream stream) {
  check_id_array(src, "source node");
  check_id_array(dst, "destination node");
  if (src.size() != dst.size() || src.dtype() != dst.dtype()) {
    fail<ValueError>("there are {} sources of {}, but {} destinations of {}", src.size(), src.dtype().name(),
                     dst.size(), dst.dtype().name());
  }
  const Array sources = readable_on_host(src, stream);
  const Array targets = readable_on_host(dst, stream);
  const int64_t nodes =
      num_nodes ? *num_nodes : std::min(std::max(largest(sources), largest(targets)), INT64_MAX - 1) + 1;
  check_node_count(nodes, src.dtype());
  check_range(sources, {nodes, "source node", "nodes"});
  check_range(targets, {nodes, "destination node", "nodes"});
  return sort_edges(sources, targets, nodes).to(home_of(src.placement()), stream);
}

Graph Graph::from_csc(const Array& indptr, const Array& indices, std::optional<int64_t> num_sources, Stream stream) {
  check_id_array(indptr, "indptr offset");
  check_id_array(indices, "source node");
  const Array offsets = wide_host_offsets(indptr, stream);
  const Graph on_host = unchecked_graph(offsets, readable_on_host(indices, stream));
  const int64_t sources = num_sources.value_or(on_host.num_nodes());
  check_node_count(sources, indices.dtype());
  const int64_t degree_bound = require_checked({offsets, on_host.indices(), sources, std::nullopt});

  const Placement where = home_of(indices.placement());
  const bool usable_offsets = indptr.dtype() == kInt64 && is_packed(indptr) && indptr.placement() == where;
  return {usable_offsets ? indptr : offsets.to(where, stream),
          is_packed(indices) ? indices : Array::copy_of(indices, where, stream), sources, degree_bound};
}

Graph Graph::to(Placement where, Stream stream) const {
  if (placement() == where) return *this;
  const int64_t degree_bound = require_checked(*this);
  return {indptr_.to(where, stream), indices_.to(where, stream), num_sources_, degree_bound};
}

}  // namespace featcache
