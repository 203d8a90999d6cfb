// The steps that build graphs. See runtime/steps.h.
#pragma once

#include "graph/adjacency.h"

namespace featcache {

struct IdSummary {
  FirstItem out_of_range;
  /// The first id that is lower than the one before it.
  FirstItem descent;
  /// The largest id plus one, if asked for.
  int64_t extent;
};

struct SummariseIds {
  IdSpan ids;
  int64_t bound;
  bool find_extent;
  IdSummary* summary;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t id = ids[i];
    if (!in_range(id, bound)) return summary->out_of_range.report(i);
    if (i > 0 && id < ids[i - 1]) summary->descent.report(i);
    if (find_extent) raise_to(&summary->extent, id + 1);
  }
};

/// to[i] = from[order[i]].
struct GatherIds {
  IdSpan from;
  IdSpan order;
  IdSink to;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const { to.set(i, from.or_position(order.or_position(i))); }
};

struct ListOwners {
  IdSink owners;

  FEATCACHE_HOST_DEVICE void operator()(int64_t group, int64_t item) const { owners.set(item, group); }
};

struct FindLargestGroup {
  const int64_t* offsets;
  int64_t* size;

  FEATCACHE_HOST_DEVICE void operator()(int64_t group) const { raise_to(size, offsets[group + 1] - offsets[group]); }
};

/// Where each group starts among ascending keys. The key is in the bits from `shift` on.
struct FindGroupStarts {
  IdSpan keys;
  int64_t count;
  int shift;
  int64_t* offsets;

  FEATCACHE_HOST_DEVICE void operator()(int64_t group) const {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (keys[middle] >> shift < group) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    offsets[group] = low;
  }
};

/// A key above the item's number, so that sorting words alone gives the order.
struct PackKeys {
  IdSpan keys;
  int shift;
  int64_t* words;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const { words[i] = keys[i] << shift | i; }
};

/// Turns sorted words into a grouping. It runs for each word and for each group and one more, whichever are more.
struct UnpackGroups {
  FindGroupStarts starts;
  int64_t groups;
  IdSink order;
  /// If it has data, sorted_values[i] = values[order[i]].
  IdSink sorted_values;
  IdSpan values;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    if (i <= groups) starts(i);
    if (i >= starts.count) return;
    const int64_t item = starts.keys[i] & ((int64_t{1} << starts.shift) - 1);
    order.set(i, item);
    if (sorted_values.data != nullptr) sorted_values.set(i, values[item]);
  }
};

struct FindLoops {
  Adjacency graph;
  int64_t* has_loop;

  FEATCACHE_HOST_DEVICE void operator()(int64_t node, int64_t edge) const {
    if (graph.source(edge) == node) raise_to(has_loop + node, 1);
  }
};

/// Each new loop is stored after its node's other edges. It runs once over the edges, and once over the nodes and one
/// more.
struct InsertLoops {
  Adjacency graph;
  /// How many nodes before each are passed over. Null if none are.
  const int64_t* skipped_before;
  int64_t* indptr;
  IdSink indices;
  IdSink edge_ids;

  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t added_before(int64_t node) const {
    return node - (skipped_before != nullptr ? skipped_before[node] : 0);
  }
  FEATCACHE_HOST_DEVICE void operator()(int64_t node, int64_t edge) const {
    indices.set(edge + added_before(node), graph.source(edge));
    edge_ids.set(edge + added_before(node), graph.edge_ids.or_position(edge));
  }
  FEATCACHE_HOST_DEVICE void operator()(int64_t node) const {
    const int64_t added = added_before(node);
    indptr[node] = graph.begin(node) + added;
    if (node == graph.nodes.count || added_before(node + 1) == added) return;
    indices.set(graph.end(node) + added, node);
    edge_ids.set(graph.end(node) + added, graph.edges() + added);
  }
};

/// The graphs of a batch, and where the nodes and edges of each start.
struct BatchParts {
  const Adjacency* graphs;
  const int64_t* first_nodes;
  const int64_t* first_edges;
};

struct JoinNodes {
  BatchParts parts;
  int64_t* indptr;
  int64_t* graph_ids;

  FEATCACHE_HOST_DEVICE void operator()(int64_t part, int64_t node) const {
    indptr[node + 1] = parts.first_edges[part] + parts.graphs[part].end(node - parts.first_nodes[part]);
    graph_ids[node] = part;
  }
};

struct JoinEdges {
  BatchParts parts;
  IdSink indices;
  /// May be without data.
  IdSink edge_ids;

  FEATCACHE_HOST_DEVICE void operator()(int64_t part, int64_t edge) const {
    const int64_t first = parts.first_edges[part];
    indices.set(edge, parts.first_nodes[part] + parts.graphs[part].source(edge - first));
    if (edge_ids.data != nullptr) edge_ids.set(edge, first + parts.graphs[part].edge_ids.or_position(edge - first));
  }
};

}  // namespace featcache
