// Sampling waits for memory, not for arithmetic. So each pass asks for many independent addresses before it uses one.
#include <algorithm>
#include <numeric>

#include "base/threads.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"
#include "runtime/arrays.h"
#include "sampling/sample_hop.h"
#include "sampling/source_numbering.h"

namespace featcache {
namespace {

constexpr int64_t kAhead = 16;
constexpr int64_t kRacesPerTask = 128;

/// A destination's edges in the graph.
struct Neighbourhood {
  int64_t first;
  int64_t degree;
};

/// Calls `work` with a copy of the race. For the usual kinds the compiler then knows its fields, and drops their tests.
template <class Work>
[[gnu::flatten]] void with_known_kind(Race race, const Work& work) {
  // NOLINTBEGIN(bugprone-branch-clone)
  if (!race.timed && race.labor) {
    work(race);
  } else if (race.timed && !race.labor && race.is_weighted() && race.weights.type == FloatType::kFloat32 &&
             race.weights.order.data == nullptr) {
    work(race);
  } else {
    work(race);
  }
  // NOLINTEND(bugprone-branch-clone)
}

int64_t count_admitted(const Hop& hop, int64_t first, int64_t last) {
  int64_t count = 0;
  with_known_kind(hop.draws.race, [&](const Race& race) {
    int64_t admitted = 0;
    for (int64_t edge = first; edge < last; ++edge) admitted += race.admits(edge, hop.bad_weight) ? 1 : 0;
    count = admitted;
  });
  return count;
}

/// Few edges pass the bar once it has settled, so their insertion is kept out of the loop.
[[gnu::noinline]] Arrival enter(Smallest<Arrival>& earliest, Arrival arrival) {
  earliest.offer(arrival);
  return earliest.bar();
}

void race_edges(const Hop& hop, int64_t node, int64_t first, int64_t last, Smallest<Arrival>& earliest) {
  const Adjacency graph = hop.graph;
  const uint64_t node_key = hop.draws.key_of(node);
  with_known_kind(hop.draws.race, [&](const Race& race) {
    Arrival bar = Arrival::last();
    for (int64_t edge = first; edge < last; ++edge) {
      const Arrival arrival = race.arrival(graph, node_key, edge, bar);
      if (arrival.key < bar.key) bar = enter(earliest, arrival);
    }
  });
}

/// Fills `found`, and `offsets` with the block's indptr. Offsets are checked here, as a mapped graph's are not yet.
template <class Id>
void find_neighbourhoods(const Hop& hop, std::span<const Id> frontier, Neighbourhood* found, int64_t* offsets) {
  const int64_t* indptr = hop.graph.nodes.offsets;
  const int64_t num_edges = hop.graph.edges();
  const bool weighted = hop.draws.race.is_weighted();
  parallel_for(std::ssize(frontier), weighted ? kRacesPerTask : 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kAhead < end) __builtin_prefetch(indptr + frontier[i + kAhead]);
      const int64_t first = indptr[frontier[i]];
      const int64_t last = indptr[int64_t{frontier[i]} + 1];
      if (first < 0 || first > last || last > num_edges) reject_offsets(frontier[i], first, last, num_edges);
      found[i] = {first, last - first};
      offsets[i + 1] = hop.draws.count(weighted ? count_admitted(hop, first, last) : last - first);
    }
  });
  offsets[0] = 0;
  std::partial_sum(offsets, offsets + frontier.size() + 1, offsets);
}

/// Uniform draws. `positions` may be null. Returns the input nodes if the hop lets it number the sources.
template <class Id>
std::optional<Array> draw_sources(const Hop& hop, std::span<const Id> frontier, const Neighbourhood* found,
                                  const int64_t* offsets, Id* sources, int64_t* positions) {
  constexpr int64_t kPending = 256;
  constexpr int64_t kNodesPerTask = 256;
  const Id* indices = reinterpret_cast<const Id*>(hop.graph.indices.data);
  const IdRange range = source_range(hop.graph.sources);
  const auto draw = [&](int64_t begin, int64_t end) {
    const HopDraws draws = hop.draws;
    const bool joint = draws.is_joint();
    // Edges that are drawn and prefetched, but not yet read.
    int64_t edges[kPending + kMaxJointFanout] = {};
    int64_t pending = 0;
    Id* next = sources + offsets[begin];
    const auto read_pending = [&] {
      if (positions != nullptr) std::copy_n(edges, pending, positions + (next - sources));
      uint64_t highest = 0;
      for (int64_t k = 0; k < pending; ++k) highest = std::max<uint64_t>(highest, next[k] = indices[edges[k]]);
      for (int64_t k = 0; highest >= static_cast<uint64_t>(range.bound) && k < pending; ++k) range.check(next[k]);
      next += pending;
      pending = 0;
    };
    for (int64_t i = begin; i < end; ++i) {
      // Each node's edges are on another page. Only prefetches that are close together overlap their page walks.
      if (i % kAhead == 0) {
        for (int64_t k = i; k < std::min(end, i + kAhead); ++k) {
          __builtin_prefetch(indices + found[k].first);
        }
      }
      const auto [first, degree] = found[i];
      if (joint) {
        const int64_t count = draws.draw_jointly(frontier[i], first, degree, edges + pending);
        for (int64_t k = 0; k < count; ++k) __builtin_prefetch(indices + edges[pending + k]);
        pending += count;
        if (pending >= kPending) read_pending();
        continue;
      }
      for (int64_t k = 0, count = draws.count(degree); k < count; ++k) {
        __builtin_prefetch(indices + (edges[pending] = first + draws.draw_one(frontier[i], degree, k)));
        if (++pending == kPending) read_pending();
      }
    }
    read_pending();
  };
  if (hop.known_sources == nullptr) {
    parallel_for(std::ssize(frontier), kNodesPerTask, draw);
    return std::nullopt;
  }
  SourceNumbering<Id> numbering(hop.known_sources->values<Id>(), offsets[frontier.size()], hop.graph.sources);
  parallel_for(std::ssize(frontier), kNodesPerTask, draw, [&](int64_t begin, int64_t end) {
    numbering.number({sources + offsets[begin], sources + offsets[end]});
  });
  return numbering.nodes();
}

/// Writes the positions of each node's first edges to arrive, and -1 after them if they are fewer than its draws.
void run_races(const Hop& hop, const Neighbourhood* found, const int64_t* offsets, int64_t* positions) {
  const IdSpan frontier = id_span(hop.frontier);
  parallel_for(hop.frontier.size(), kRacesPerTask, [&](int64_t begin, int64_t end) {
    const Adjacency graph = hop.graph;
    const Race race = hop.draws.race;
    Smallest<Arrival> earliest;
    for (int64_t i = begin; i < end; ++i) {
      if (i + 4 < end) __builtin_prefetch(graph.indices.data + found[i + 4].first * graph.indices.stride);
      const auto [first, degree] = found[i];
      const int64_t count = offsets[i + 1] - offsets[i];
      int64_t* next = positions + offsets[i];
      if (count == 0) continue;
      if (hop.draws.takes_all(count, degree)) {
        for (int64_t edge = first; edge < first + degree; ++edge) {
          if (race.weight(edge) > 0) *next++ = edge;
        }
        continue;
      }
      earliest.start(std::min(count, degree));
      race_edges(hop, frontier[i], first, first + degree, earliest);
      for (const Arrival& arrival : earliest.finish()) *next++ = arrival.index;
      if (next < positions + offsets[i + 1]) *next = -1;
    }
  });
}

template <class Id>
DrawnEdges draw_edges(const Operation& op, const Hop& hop) {
  const std::span<const Id> frontier = hop.frontier.values<Id>();
  const int64_t count = std::ssize(frontier);
  DrawnEdges drawn;
  drawn.indptr = Array::empty({count + 1}, kInt64);
  auto* offsets = elements<int64_t>(drawn.indptr);
  const Array found = make_records<Neighbourhood>(count);
  find_neighbourhoods(hop, frontier, elements<Neighbourhood>(found), offsets);
  if (hop.bad_weight != nullptr && hop.bad_weight->found()) return {};

  const int64_t edges = offsets[count];
  const bool races = hop.draws.race.is_used();
  if (races || hop.with_positions) drawn.positions = Array::empty({edges}, kInt64);
  if (!races) {
    drawn.sources = Array::empty({edges}, dtype_of<Id>());
    drawn.input_nodes = draw_sources(hop, frontier, elements<Neighbourhood>(found), offsets,
                                     elements<Id>(drawn.sources), elements<int64_t>(drawn.positions));
    return drawn;
  }
  run_races(hop, elements<Neighbourhood>(found), offsets, elements<int64_t>(drawn.positions));
  if (hop.draws.replace) drawn.positions = draw_repeats(op, hop, drawn.indptr, drawn.positions);
  drawn.sources = gather_ids(op, hop.graph.indices, id_span(drawn.positions), edges, dtype_of<Id>());
  check_range(drawn.sources, source_range(hop.graph.sources));
  return drawn;
}

}  // namespace

Array number_sources_cpu(const Array& frontier, const Array& sources, int64_t num_nodes) {
  return with_id_type(frontier.dtype(), [&]<class Id>(Id) {
    SourceNumbering<Id> numbering(frontier.values<Id>(), sources.size(), num_nodes);
    numbering.number({elements<Id>(sources), static_cast<size_t>(sources.size())});
    return numbering.nodes();
  });
}

DrawnEdges draw_edges_cpu(const Operation& op, const Hop& hop) {
  return with_id_type(hop.frontier.dtype(), [&]<class Id>(Id) { return draw_edges<Id>(op, hop); });
}

}  // namespace featcache
