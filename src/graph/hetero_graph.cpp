#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/hetero_parts.h"
#include "graph/time_order.h"

namespace featcache {
namespace {

using detail::HeteroParts;

std::map<std::string, int64_t> count_nodes(const std::vector<Relation>& relations,
                                           std::map<std::string, int64_t> counts) {
  for (const auto& [type, count] : counts) {
    if (count < 0) fail<ValueError>("there are {} nodes of type {:?}, but that must not be negative", count, type);
  }
  for (const auto& [type, graph] : relations) {
    for (const auto& [end, count] :
         {std::pair{&type.source, graph.num_sources()}, {&type.destination, graph.num_nodes()}}) {
      if (const int64_t known = counts.emplace(*end, count).first->second; known != count) {
        fail<ValueError>(
            "the edges {} give {} nodes of type {:?}, but others give {}; make each graph with its numbers of sources "
            "and of nodes",
            type.name(), count, *end, known);
      }
    }
  }
  return counts;
}

/// Packed int64, where they were.
Array checked_times(const Array& times, int64_t count, const std::string& whose, Stream stream) {
  if (times.dtype() != kInt32 && times.dtype() != kInt64) {
    fail<ValueError>("the times of {} are {}, but must be int32 or int64; give whole seconds, or another unit", whose,
                     times.dtype().name());
  }
  if (times.shape() != Shape{count})
    fail<ValueError>("there are {} {}, but their times have the shape {}", count, whose, shape_text(times.shape()));
  const bool is_usable = times.dtype() == kInt64 && is_packed(times) && common_alignment(rows_of(times), {}, 0) >= 8;
  return is_usable ? times
                   : checked_ids(Array::copy_of(times, Placement::cpu(), stream), {-1, "time", ""}, kInt64,
                                 Placement::cpu(), stream);
}

Graph with_wide_ids(const Graph& graph, Stream stream) {
  const int64_t degree_bound = require_checked(graph);
  const Array indices =
      checked_ids(graph.indices(), source_range(graph.num_sources()), kInt64, Placement::cpu(), stream);
  return GraphAccess::make(graph.indptr(), indices.to(graph.placement(), stream), graph.num_sources(), degree_bound,
                           graph.edge_ids());
}

void sort_by_time(HeteroParts& parts, Stream stream) {
  const auto on_host = [&](const auto& held) {
    return held.placement().on_device() ? held.to(Placement::cpu(), stream) : held;
  };
  for (auto& [type, graph] : parts.relations) {
    const bool has_own = parts.edge_times.contains(type);
    const bool sources_have = parts.node_times.contains(type.source);
    if (!has_own && !sources_have) continue;
    const Graph unsorted = on_host(graph);
    const Graph sorted = in_time_order(unsorted, has_own ? on_host(parts.edge_times.at(type)) : Array(),
                                       sources_have ? on_host(parts.node_times.at(type.source)) : Array());
    if (sorted.indices().data() != unsorted.indices().data()) graph = sorted.to(parts.placement, stream);
  }
}

}  // namespace

const Array& HeteroParts::NodeType::nodes_by_time() const {
  if (const Array* known = by_time_) return *known;
  const Array on_host = times->placement().on_device() ? times->to(Placement::cpu()) : *times;
  const std::span<const int64_t> time_of = on_host.values<int64_t>();
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t node) { return std::pair(time_of[node], node); });
  auto sorted = std::make_unique<const Array>(Array(std::move(order)).to(times->placement()));
  const Array* other = nullptr;
  return by_time_.compare_exchange_strong(other, sorted.get()) ? *sorted.release() : *other;
}

size_t HeteroParts::position_of(const std::string& node_type) const {
  const auto found = std::ranges::find(node_types, node_type, &NodeType::name);
  if (found != node_types.end()) return found - node_types.begin();
  std::vector<std::string> names;
  names.reserve(num_nodes.size());
  for (const auto& entry : num_nodes) names.push_back(entry.first);
  fail<IndexError>("there is no type of node {:?}, only {}", node_type, names);
}

size_t HeteroParts::position_of(const EdgeType& type) const {
  const auto found = std::ranges::find(relations, type, &Relation::type);
  if (found != relations.end()) return found - relations.begin();
  std::vector<std::string> names;
  names.reserve(relations.size());
  for (const Relation& relation : relations) names.push_back(relation.type.name());
  fail<IndexError>("there is no type of edge {:?}, only {}", type.name(), names);
}

HeteroGraph HeteroParts::make(std::vector<Relation> relations, const HeteroGraphOptions& options, bool is_sorted,
                              Stream stream) {
  const auto parts = std::make_shared<HeteroParts>();
  parts->num_nodes = count_nodes(relations, options.num_nodes);
  parts->relations = std::move(relations);
  if (!parts->relations.empty()) parts->placement = parts->relations.front().graph.placement();
  // Stores and batches know a type only by its name, which colons within its parts can make the same as another's.
  std::set<std::string> names;
  for (const auto& [name, count] : parts->num_nodes) {
    names.insert(name);
    parts->node_types.emplace_back(name, count, nullptr);
    if (count > INT32_MAX) parts->id_type = kInt64;
  }
  for (const auto& [type, graph] : parts->relations) {
    if (parts->position_of(type) != parts->ends.size()) fail<ValueError>("the edges {} are given twice", type.name());
    if (!names.insert(type.name()).second)
      fail<ValueError>("two types are both named {:?}; rename one, without a colon", type.name());
    if (graph.placement() != parts->placement) {
      fail<PlacementError>("the edges {} are on {}, but others on {}; move them with to()", type.name(),
                           graph.placement().name(), parts->placement.name());
    }
    parts->ends.push_back({parts->position_of(type.source), parts->position_of(type.destination)});
    if (graph.indices().dtype() == kInt64) parts->id_type = kInt64;
  }
  for (Relation& relation : parts->relations) {
    if (relation.graph.indices().dtype() != parts->id_type) relation.graph = with_wide_ids(relation.graph, stream);
  }

  for (const auto& [name, times] : options.node_times) {
    NodeType& type = parts->node_types[parts->position_of(name)];
    const Array checked = checked_times(times, type.count, fmt::format("nodes of type {:?}", name), stream);
    type.times = &(parts->node_times[name] = checked.to(parts->placement, stream));
  }
  for (const auto& [type, times] : options.edge_times) {
    const int64_t edges = parts->relations[parts->position_of(type)].graph.num_edges();
    parts->edge_times[type] = checked_times(times, edges, "edges " + type.name(), stream).to(parts->placement, stream);
  }
  if (!is_sorted) sort_by_time(*parts, stream);
  return HeteroGraph(parts);
}

HeteroGraph::HeteroGraph() : parts_(std::make_shared<HeteroParts>()) {}

HeteroGraph::HeteroGraph(const std::vector<Relation>& relations, const HeteroGraphOptions& options, Stream stream)
    : HeteroGraph(HeteroParts::make(relations, options, /*is_sorted=*/false, stream)) {}

const std::vector<Relation>& HeteroGraph::relations() const { return parts_->relations; }

const Graph& HeteroGraph::at(const EdgeType& type) const { return parts_->relations[parts_->position_of(type)].graph; }

const std::map<std::string, int64_t>& HeteroGraph::num_nodes() const { return parts_->num_nodes; }

const std::map<std::string, Array>& HeteroGraph::node_times() const { return parts_->node_times; }

const std::map<EdgeType, Array>& HeteroGraph::edge_times() const { return parts_->edge_times; }

Placement HeteroGraph::placement() const { return parts_->placement; }

HeteroGraph HeteroGraph::to(Placement where, Stream stream) const {
  std::vector<Relation> moved = relations();
  for (Relation& relation : moved) relation.graph = relation.graph.to(where, stream);
  return HeteroParts::make(std::move(moved), {num_nodes(), node_times(), edge_times()}, /*is_sorted=*/true, stream);
}

}  // namespace featcache
