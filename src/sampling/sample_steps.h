// The steps of sampling. See runtime/steps.h.
#pragma once

#include "sampling/draw.h"

namespace featcache {

/// Turns a race into draws with replacement: an edge arrives again and again at its rate. After any arrival, those that
/// came before return at their joint rate, and compete with the next edge's first arrival.
struct DrawRepeats {
  Adjacency graph;
  HopDraws draws;
  IdSpan frontier;
  const int64_t* indptr;
  /// Per node, edges by first arrival. If they are fewer than its draws, -1 follows them.
  const int64_t* firsts;
  int64_t* positions;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t count = indptr[i + 1] - indptr[i];
    const int64_t* queue = firsts + indptr[i];
    const uint64_t node_key = draws.key_of(frontier[i]);
    int64_t arrived = 0;
    double rate = 0;
    double now = 0;
    for (int64_t draw = 0; draw < count; ++draw) {
      if (arrived > 0) now += exponential(random_word(~node_key, 2 * draw)) / rate;
      int64_t edge = queue[arrived];
      const double due = edge < 0 ? 0 : same_bits<double>(draws.race.arrival(graph, node_key, edge).key);
      if (arrived == 0 || (edge >= 0 && due <= now)) {
        now = due;
        rate += draws.race.weight(edge);
        ++arrived;
      } else {
        edge = pick(queue, arrived, unit_interval(random_word(~node_key, 2 * draw + 1)) * rate);
      }
      positions[indptr[i] + draw] = edge;
    }
  }

  /// The edge at which the running sum of the weights passes `target`.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t pick(const int64_t* edges, int64_t count, double target) const {
    int64_t at = 0;
    for (double sum = draws.race.weight(edges[0]); at + 1 < count && sum <= target;)
      sum += draws.race.weight(edges[++at]);
    return edges[at];
  }
};

/// The seed edges and their negatives, as a row of sources and a row of destinations.
struct MakePairs {
  IdSpan sources;
  IdSpan destinations;
  int64_t seeds;
  int64_t negatives;
  int64_t nodes;
  uint64_t key;
  IdSink pairs;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    pairs.set(i, sources[i < seeds ? i : (i - seeds) / negatives]);
    pairs.set(seeds * (1 + negatives) + i,
              i < seeds ? destinations[i] : static_cast<int64_t>(scale_to(random_word(key, i), nodes)));
  }
};

/// Item i takes the walks from `together` * i on, a step of each in turn.
struct TakeWalks {
  Adjacency graph;
  IdSpan starts;
  int64_t count;
  int64_t together;
  int64_t length;
  uint64_t key;
  IdSink walks;

  FEATCACHE_HOST_DEVICE void operator()(int64_t item) const {
    const IdSpan taken{static_cast<const std::byte*>(walks.data), walks.wide ? 8 : 4, walks.wide};
    const int64_t first = item * together;
    const int64_t end = first + together < count ? first + together : count;
    for (int64_t walk = first; walk < end; ++walk) walks.set(walk * (length + 1), starts[walk]);
    for (int64_t step = 0; step < length; ++step) {
      for (int64_t walk = first; walk < end; ++walk) {
        const int64_t at = walk * (length + 1) + step;
        const int64_t node = taken[at];
        const int64_t degree = graph.degree(node);
        const auto pick = static_cast<int64_t>(scale_to(random_word(random_word(key, walk), step), degree));
        walks.set(at + 1, degree > 0 ? graph.source(graph.begin(node) + pick) : node);
      }
    }
  }
};

/// An edge's destination as the key, and its source as the index.
using EdgeEnds = Ranked<int64_t, int64_t>;

struct FlagKeptEdges {
  IdSpan frontier;
  /// It starts with the seeds, and only those have excluded edges.
  int64_t seeds;
  IdSpan sources;
  /// Ascending, and at least one.
  const EdgeEnds* excluded;
  int64_t num_excluded;
  int64_t* flags;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i, int64_t edge) const {
    flags[edge] = i < seeds && is_excluded({frontier[i], sources[edge]}) ? 0 : 1;
  }

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_excluded(const EdgeEnds& ends) const {
    int64_t at = 0;
    for (int64_t after = num_excluded; after - at > 1;) {
      const int64_t middle = (at + after) / 2;
      (ends < excluded[middle] ? after : at) = middle;
    }
    return ends.key == excluded[at].key && ends.index == excluded[at].index;
  }
};

/// Lists the edges that were flagged.
struct KeepEdges {
  const int64_t* kept_before;
  int64_t* kept;

  FEATCACHE_HOST_DEVICE void operator()(int64_t edge) const {
    if (kept_before[edge + 1] > kept_before[edge]) kept[kept_before[edge]] = edge;
  }
};

}  // namespace featcache
