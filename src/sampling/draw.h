// Which of a node's edges are sampled. The CPU and the GPU both run this code. Uniform draws are integer arithmetic.
#pragma once

#include "base/portable.h"
#include "sampling/race.h"

namespace featcache {

/// Up to this fanout a node's edges are drawn together, in time that grows with its square. Above, one by one.
inline constexpr int64_t kMaxJointFanout = 64;

struct HopDraws {
  uint64_t key = 0;
  int64_t fanout = 0;
  bool replace = false;
  /// If it `is_used`, it takes the place of the uniform draws.
  Race race;

  [[nodiscard]] FEATCACHE_HOST_DEVICE uint64_t key_of(int64_t node) const { return random_word(key, node); }
  /// For a node with this many edges that can be drawn.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t count(int64_t degree) const {
    return degree >= fanout || (replace && degree > 0) ? fanout : degree;
  }
  /// Whether a node that gets `drawn` edges needs no race, and takes all that can be drawn in their stored order.
  [[nodiscard]] FEATCACHE_HOST_DEVICE bool takes_all(int64_t drawn, int64_t degree) const {
    return !replace && (drawn < fanout || drawn == degree);
  }
  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_joint() const { return !replace && fanout <= kMaxJointFanout; }

  /// Floyd's algorithm, under which every subset is equally likely. Writes positions from `first` on, and returns how
  /// many: `count(degree)`.
  FEATCACHE_HOST_DEVICE int64_t draw_jointly(int64_t node, int64_t first, int64_t degree, int64_t* picks) const {
    if (degree <= fanout) {
      for (int64_t i = 0; i < degree; ++i) picks[i] = first + i;
      return degree;
    }
    const uint64_t node_key = key_of(node);
    const int64_t count = fanout;  // Stores to `picks` cannot alias a copy.
    // A bit for each pick, modulo 64. Earlier picks need a look only where that is ambiguous.
    uint64_t seen = 0;
    const int64_t ambiguous = degree > 64 ? 1 : 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t last = degree - count + i;
      auto pick = static_cast<int64_t>(scale_to(random_word(node_key, i), last + 1));
      auto taken = static_cast<int64_t>(seen >> (pick & 63) & 1);
      if ((taken & ambiguous) != 0) {
        taken = 0;
        for (int64_t earlier = 0; earlier < i; ++earlier) taken |= picks[earlier] == first + pick ? 1 : 0;
      }
      pick += (last - pick) & -taken;
      seen |= uint64_t{1} << (pick & 63);
      picks[i] = first + pick;
    }
    return count;
  }

  /// Without replacement, number `index` of a random permutation of the node's edges: a Feistel network over the next
  /// power of four, applied until it lands below `degree`.
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t draw_one(int64_t node, int64_t degree, int64_t index) const {
    constexpr int kRounds = 8;
    if (!replace && degree <= fanout) return index;
    const uint64_t node_key = key_of(node);
    if (replace) return static_cast<int64_t>(scale_to(random_word(node_key, index), degree));
    int half_bits = 1;
    while (half_bits < 32 && (uint64_t{1} << (2 * half_bits)) < static_cast<uint64_t>(degree)) ++half_bits;
    const uint64_t mask = (uint64_t{1} << half_bits) - 1;
    auto value = static_cast<uint64_t>(index);
    do {
      for (int round = 0; round < kRounds; ++round) {
        const uint64_t low = value & mask;
        value = low << half_bits | (((value >> half_bits) ^ random_word(node_key, low * kRounds + round)) & mask);
      }
    } while (value >= static_cast<uint64_t>(degree));
    return static_cast<int64_t>(value);
  }
};

}  // namespace featcache
