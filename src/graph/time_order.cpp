#include "graph/time_order.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "graph/graph_access.h"

namespace featcache {
namespace {

constexpr int64_t kEdgesPerTask = int64_t{1} << 15;

struct TimedEdge {
  int64_t time;
  int64_t number;
  int64_t source;

  auto operator<=>(const TimedEdge&) const = default;
};

/// Calls visit(first_node, end_node) for ranges of about as many edges.
template <class Visit>
void for_node_ranges(const Adjacency& graph, const Visit& visit) {
  const auto first_from = [&](int64_t edge) {
    return std::lower_bound(graph.nodes.offsets, graph.nodes.offsets + graph.nodes.count, edge) - graph.nodes.offsets;
  };
  parallel_for(graph.edges(), kEdgesPerTask,
               [&](int64_t begin, int64_t end) { visit(first_from(begin), first_from(end)); });
}

}  // namespace

Graph in_time_order(const Graph& graph, const Array& edge_times, const Array& source_times) {
  const int64_t degree_bound = require_checked(graph);
  const Adjacency edges = arrays_of(graph);
  const auto list = [](const Array& times, const IdSpan& entries) {
    return times.size() > 0 ? TimeList{elements<int64_t>(times), times.size(), entries} : TimeList();
  };
  const EdgeTimes time_at{list(edge_times, edges.edge_ids), list(source_times, edges.indices)};
  const auto edge_at = [&](int64_t position) {
    return TimedEdge{time_at[position], edges.edge_ids.or_position(position), edges.source(position)};
  };

  std::atomic<bool> is_sorted = true;
  for_node_ranges(edges, [&](int64_t node, int64_t end) {
    for (; node < end && is_sorted; ++node) {
      for (int64_t position = edges.begin(node) + 1; position < edges.end(node); ++position) {
        if (edge_at(position) < edge_at(position - 1)) is_sorted = false;
      }
    }
  });
  if (is_sorted) return graph;

  const Array indices = Array::empty({edges.edges()}, graph.indices().dtype(), graph.placement());
  const Array edge_ids = Array::empty({edges.edges()}, id_type_for(edges.edges()), graph.placement());
  for_node_ranges(edges, [&, sources = id_sink(indices), numbers = id_sink(edge_ids)](int64_t node, int64_t end) {
    std::vector<TimedEdge> own;
    for (; node < end; ++node) {
      own.clear();
      for (int64_t position = edges.begin(node); position < edges.end(node); ++position)
        own.push_back(edge_at(position));
      std::ranges::sort(own);
      for (int64_t position = edges.begin(node); const TimedEdge& edge : own) {
        sources.set(position, edge.source);
        numbers.set(position++, edge.number);
      }
    }
  });
  return GraphAccess::make(graph.indptr(), indices, graph.num_sources(), degree_bound, edge_ids);
}

}  // namespace featcache
