// Sampling waits for memory, not for arithmetic. So each pass asks for many independent addresses before it uses one.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/arrays.h"
#include "core/threads.h"
#include "graph/graph_access.h"
#include "graph/sample_hop.h"

namespace featcache {
namespace {

constexpr int64_t kAhead = 16;

/// A destination's edges in the graph.
struct Neighbourhood {
  int64_t first;
  int64_t degree;
};

/// Fills `found`, and `offsets` with the block's indptr. Offsets are checked here, as a mapped graph's are not yet.
template <class Id>
void find_neighbourhoods(const Graph& graph, std::span<const Id> frontier, const HopDraws& draws, Neighbourhood* found,
                         int64_t* offsets) {
  const int64_t* indptr = elements<int64_t>(graph.indptr());
  const int64_t num_edges = graph.num_edges();
  parallel_for(std::ssize(frontier), 8192, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kAhead < end) __builtin_prefetch(indptr + frontier[i + kAhead]);
      const int64_t first = indptr[frontier[i]];
      const int64_t last = indptr[int64_t{frontier[i]} + 1];
      if (first < 0 || first > last || last > num_edges) reject_offsets(frontier[i], first, last, num_edges);
      found[i] = {first, last - first};
      offsets[i + 1] = draws.count(last - first);
    }
  });
  offsets[0] = 0;
  std::partial_sum(offsets, offsets + frontier.size() + 1, offsets);
}

/// Sets `sources` to the graph's node for each sampled edge.
template <class Id>
void draw_sources(const Graph& graph, std::span<const Id> frontier, const HopDraws& draws, const Neighbourhood* found,
                  const int64_t* offsets, Id* sources) {
  constexpr int64_t kPending = 256;
  const Id* indices = elements<Id>(graph.indices());
  const IdRange range = source_range(graph);
  parallel_for(std::ssize(frontier), 1024, [&](int64_t begin, int64_t end) {
    // Edges that are drawn and prefetched, but not yet read.
    int64_t edges[kPending + kMaxJointFanout] = {};
    int64_t pending = 0;
    Id* next = sources + offsets[begin];
    const auto read_pending = [&] {
      for (int64_t k = 0; k < pending; ++k) range.check(*next++ = indices[edges[k]]);
      pending = 0;
    };
    for (int64_t i = begin; i < end; ++i) {
      const auto [first, degree] = found[i];
      const int64_t count = draws.count(degree);
      if (draws.is_joint()) draws.draw_jointly(frontier[i], degree, edges + pending);
      for (int64_t k = 0; k < count; ++k) {
        edges[pending] = first + (draws.is_joint() ? edges[pending] : draws.draw_one(frontier[i], degree, k));
        __builtin_prefetch(indices + edges[pending++]);
        if (pending >= kPending && (!draws.is_joint() || k + 1 == count)) read_pending();
      }
    }
    read_pending();
  });
}

/// Replaces each source by its index in `nodes`, which becomes the frontier followed by the other sources in order of
/// first appearance. Returns how many nodes there are. `nodes` needs room for one more.
template <class Id>
int64_t compact(std::span<const Id> frontier, std::span<Id> sources, int64_t max_distinct, Id* nodes) {
  struct Entry {
    Id node;
    Id index;
  };
  const uint64_t size = std::bit_ceil(static_cast<uint64_t>(max_distinct + max_distinct / 2 + 2));
  const int shift = 64 - std::countr_zero(size);
  const Array storage = make_records<Entry>(static_cast<int64_t>(size));
  auto* table = elements<Entry>(storage);
  std::memset(table, 0xff, size * sizeof(Entry));
  const auto start = [shift](Id node) { return static_cast<uint64_t>(node) * 0x9e3779b97f4a7c15ULL >> shift; };
  const auto find = [&](Id node) -> Entry& {
    uint64_t at = start(node);
    // One test, which seldom fails, for "this node or empty": whether a node is new is too random to branch on.
    while (((table[at].node ^ node) & ~(table[at].node >> (8 * sizeof(Id) - 1))) != 0) at = (at + 1) & (size - 1);
    return table[at];
  };

  int64_t count = 0;
  for (const Id node : frontier) {
    if (Entry& entry = find(node); entry.node < 0) entry = {node, static_cast<Id>(count)};
    nodes[count++] = node;
  }
  for (size_t edge = 0; edge < sources.size(); ++edge) {
    if (edge + kAhead < sources.size()) __builtin_prefetch(table + start(sources[edge + kAhead]));
    const Id node = sources[edge];
    Entry& entry = find(node);
    const Id is_new = entry.index >> (8 * sizeof(Id) - 1);  // All ones, or zero.
    const Id index = (static_cast<Id>(count) & is_new) | (entry.index & ~is_new);
    entry = {node, index};
    sources[edge] = index;
    nodes[count] = node;
    count -= is_new;
  }
  return count;
}

template <class Id>
Hop sample_hop(const Graph& graph, std::span<const Id> frontier, const HopDraws& draws) {
  const int64_t count = std::ssize(frontier);
  Hop hop;
  hop.indptr = Array::empty({count + 1}, kInt64);
  auto* offsets = elements<int64_t>(hop.indptr);
  const Array found = make_records<Neighbourhood>(count);
  find_neighbourhoods(graph, frontier, draws, elements<Neighbourhood>(found), offsets);

  const int64_t edges = offsets[count];
  const int64_t max_new = std::min(edges, graph.num_nodes());
  check_block_size(count, max_new, std::numeric_limits<Id>::max());
  hop.indices = Array::empty({edges}, dtype_of<Id>());
  const std::span sources(elements<Id>(hop.indices), edges);
  draw_sources(graph, frontier, draws, elements<Neighbourhood>(found), offsets, sources.data());

  const Array nodes = Array::empty({count + max_new + 1}, dtype_of<Id>());
  hop.nodes =
      slice(nodes, 0, compact(frontier, sources, std::min(count + edges, graph.num_nodes()), elements<Id>(nodes)));
  return hop;
}

}  // namespace

Hop sample_hop_cpu(const Graph& graph, const Array& frontier, const HopDraws& draws) {
  return with_id_type(frontier.dtype(), [&]<class Id>(Id) { return sample_hop(graph, frontier.values<Id>(), draws); });
}

}  // namespace featcache
