// Weighted and LABOR sampling. Each edge arrives after a random time, at the rate of its weight, and the first to
// arrive are drawn. The CPU and the GPU both run this code. Its floats agree, as it calls no library and is compiled
// without fused multiply-adds.
#pragma once

#include "graph/adjacency.h"
#include "runtime/floats.h"
#include "runtime/smallest.h"

namespace featcache {

/// Uniform in (0, 1).
FEATCACHE_HOST_DEVICE inline double unit_interval(uint64_t word) {
  return static_cast<double>(static_cast<int64_t>(word >> 11 | 1)) * 0x1p-53;
}

/// -ln(1 - u) for that number u, to ten digits: exponentially distributed, and never less than u.
FEATCACHE_HOST_DEVICE inline double exponential(uint64_t word) {
  constexpr int64_t kRootOfHalf = 0x3fe6a09e667f3bcd;
  // 1 - u = fraction * 2^power, with the fraction within a factor of sqrt(2) from 1.
  const auto bits = same_bits<int64_t>(1 - unit_interval(word));
  const int64_t power = (bits - kRootOfHalf) >> 52;
  const auto fraction = same_bits<double>(bits - power * (int64_t{1} << 52));
  const double s = (1 - fraction) / (1 + fraction);
  const double z = s * s;
  const double series = 2 + z * (2.0 / 3 + z * (2.0 / 5 + z * (2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11)))));
  return s * series - static_cast<double>(power) * 0.6931471805599453;
}

/// An edge's time and its position in the graph.
using Arrival = Ranked<uint64_t, int64_t>;

struct Race {
  /// By position in the graph. Without data all are 1.
  FloatTable weights;
  bool labor = false;
  /// Whether times are wanted, and not only their order.
  bool timed = false;
  /// Under LABOR each neighbour draws anew once in an era of `batch_dependency` batches, at a random phase of its own.
  /// So every batch is distributed exactly as an independent one. Neighbours whose phase is below `elapsed`, which is
  /// in units of 2^-64 of the era, have the new key.
  uint64_t phase_key = 0;
  uint64_t elapsed = 0;
  uint64_t old_key = 0;
  uint64_t new_key = 0;

  /// `key` is the same in all batches.
  void set_batch(uint64_t key, uint64_t number, uint64_t dependency) {
    phase_key = mix(key);
    elapsed = number % dependency * (UINT64_MAX / dependency);
    old_key = random_word(key, number / dependency);
    new_key = random_word(key, number / dependency + 1);
  }

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_weighted() const { return weights.data != nullptr; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_used() const { return labor || is_weighted(); }
  [[nodiscard]] FEATCACHE_HOST_DEVICE double weight(int64_t edge) const {
    return is_weighted() ? weights.load(edge) : 1;
  }

  /// Whether the edge can be drawn. A weight that is not valid is reported by the edge's number.
  FEATCACHE_HOST_DEVICE bool admits(int64_t edge, FirstItem* bad_weight) const {
    const double value = weight(edge);
    if (!is_weight(value)) bad_weight->report(weights.order.or_position(edge));
    return value > 0;
  }

  [[nodiscard]] FEATCACHE_HOST_DEVICE uint64_t word(const Adjacency& graph, uint64_t node_key, int64_t edge) const {
    if (!labor) return random_word(node_key, edge);
    const int64_t neighbour = graph.indices[edge];
    if (elapsed == 0) return random_word(old_key, neighbour);
    return random_word(random_word(phase_key, neighbour) < elapsed ? new_key : old_key, neighbour);
  }

  /// `Arrival::last()` for an edge of weight 0, and possibly for one that arrives after `bar`.
  [[nodiscard]] FEATCACHE_HOST_DEVICE Arrival arrival(const Adjacency& graph, uint64_t node_key, int64_t edge,
                                                      const Arrival& bar = Arrival::last()) const {
    const uint64_t chance = word(graph, node_key, edge);
    if (!timed) return {chance >> 1, edge};
    const double rate = weight(edge);
    // The last bar is a NaN as a double. Half of the lower bound leaves room for any rounding.
    if (rate <= 0 || unit_interval(chance) * 0.5 > same_bits<double>(bar.key) * rate) return Arrival::last();
    return {same_bits<uint64_t>(exponential(chance) / rate), edge};
  }
};

}  // namespace featcache
