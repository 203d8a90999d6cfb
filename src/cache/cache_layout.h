// The set-associative table that both caches use, on the host and on a device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "featcache/tiers.h"

namespace featcache {

struct alignas(16) Slot {
  uint64_t key;
  /// The higher, the more the row is worth keeping.
  uint32_t score;
  union {
    /// On a device: the reads and leases that use the row. It stays while there are any, even if its tag is cleared.
    uint32_t pins;
    /// On the host: where in the pool the row lies, with its pins.
    int32_t row;
  };
};

/// One 16-byte compare covers a set's tags on the host. On a device they are one memory sector.
inline constexpr int32_t kHostWays = 16;
inline constexpr int32_t kDeviceWays = 32;

inline constexpr int32_t kNoSlot = -1;
inline constexpr uint8_t kEmptyTag = 0;
/// Hits stop counting here, so that a score cannot wrap around.
inline constexpr uint32_t kMaxScore = uint32_t{1} << 30;
inline constexpr uint32_t kMaxCount = 255;

/// Where a key belongs.
struct Home {
  int32_t set;
  /// Never kEmptyTag.
  uint8_t tag;
  /// Which of the set's counters holds its frequency while it is not cached.
  uint16_t counter;
  /// A longer tag, by which upcoming uses name the key. Never 0.
  uint16_t mark;
};

/// A cache looks at most this many batches ahead. As a distance it means that no use is known.
inline constexpr uint32_t kMaxWindow = 1024;
/// The optimal policy seldom keeps a row for longer than it takes to ask for five times the slots.
inline constexpr int32_t kMaxUsesPerSlot = 8;

/// An announced batch will ask for a key: its mark, and the low half of the batch's sequence number. 0 is no use.
FEATCACHE_HOST_DEVICE inline uint32_t use_of(const Home& key, int64_t sequence) {
  return uint32_t{key.mark} << 16 | static_cast<uint16_t>(sequence);
}

/// Which announced batches are still to come. Batches get consecutive sequence numbers as they enter a window, and a
/// *distance* counts from `first`, the number of the earliest that is still to come.
struct LiveBatches {
  /// By sequence number, modulo kMaxWindow.
  const uint8_t* live;
  uint16_t first;

  /// Of a sequence number or a use.
  [[nodiscard]] FEATCACHE_HOST_DEVICE uint32_t distance(int64_t sequence) const {
    return static_cast<uint16_t>(sequence - first);
  }
  [[nodiscard]] FEATCACHE_HOST_DEVICE bool is_live(uint32_t use) const {
    return use != 0 && distance(use) < kMaxWindow && live[use % kMaxWindow] != 0;
  }
};

/// A row's retention: how strongly the cache wants to keep it. The row with the lowest is evicted first. A row with a
/// known next use outranks all others, the sooner the higher, and its score only breaks ties.
FEATCACHE_HOST_DEVICE inline uint32_t retention_of(uint32_t score, uint32_t distance) {
  constexpr uint32_t kTies = uint32_t{1} << 20;
  return distance < kMaxWindow ? kMaxScore + (kMaxWindow - distance) * kTies + (score < kTies ? score : kTies - 1)
                               : score;
}
/// Above any retention.
inline constexpr uint32_t kUnavailable = ~uint32_t{0};

/// What a cache is planned for.
struct CachedRows {
  /// Negative if there is no row count.
  int64_t count = 0;
  int64_t row_bytes = 0;
  /// A row that is updated under a lease takes a second slot, so up to twice the rows are of use.
  bool updatable = false;
  /// Set memory aside for announcements, unless all rows fit.
  bool lookahead = false;
  /// Do so for narrow rows too. A trained row that is not kept until its step is read from the disk again.
  bool trained = false;
};

struct CacheLayout {
  int64_t sets = 0;
  /// Slots per set, and the bytes from one set's tags to the next's. Tags without a slot stay empty.
  int32_t ways = 0;
  int32_t tag_stride = 0;
  int32_t counters_per_set = 0;
  int64_t row_bytes = 0;
  /// The keys are arbitrary, and not the numbers below a row count.
  bool sparse = false;
  /// The room for upcoming uses: a multiple of the ways.
  int32_t uses_per_set = 0;
  /// What a set takes besides its metadata and its rows.
  int32_t extra_bytes_per_set = 0;
  /// The most spare rows that a host cache may add for announced batches. By default that is for four batches in
  /// flight, each of which evicts the whole cache.
  int32_t spares_per_slot = 4;

  /// The largest table, of up to kHostWays or kDeviceWays slots a set, that fits the budget and is of use for these
  /// rows.
  static CacheLayout plan(int64_t budget_bytes, const CachedRows& rows, int32_t max_ways, Policy policy);

  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t slots() const { return sets * ways; }
  [[nodiscard]] int64_t metadata_bytes() const {
    return sets * (tag_stride + counters_per_set) + slots() * int64_t{sizeof(Slot)};
  }
  [[nodiscard]] int64_t total_bytes() const {
    return metadata_bytes() + slots() * row_bytes + sets * extra_bytes_per_set;
  }
  /// How many ids may be announced. Some sets get more than their share.
  [[nodiscard]] int64_t window_ids() const { return sets * uses_per_set * 3 / 4; }
  /// The same during a scan. That needs less memory for each id, and short rows let very many batches share a round.
  [[nodiscard]] int64_t scan_window_ids() const {
    const int64_t most = slots() * kMaxUsesPerSlot * 3 / 4;
    return 7 * window_ids() / 3 < most ? 7 * window_ids() / 3 : most;
  }

  /// Each run of `sets` consecutive keys is spread over all sets, from a random start. So a table that has room for all
  /// rows holds them all, the few keys of a set get a counter each, and strided keys do not pile up.
  [[nodiscard]] FEATCACHE_HOST_DEVICE Home home(uint64_t key) const {
    const auto count = static_cast<uint64_t>(sets);
    const uint64_t run = key / count;
    const uint64_t hash = mix(run);
    const uint64_t set = key - run * count + scale_to(hash, count);
    const auto low = static_cast<uint32_t>(sparse ? hash : run);
    return {static_cast<int32_t>(set < count ? set : set - count), static_cast<uint8_t>(1 + low % 255),
            static_cast<uint16_t>(counters_per_set > 0 ? low % static_cast<uint32_t>(counters_per_set) : 0),
            static_cast<uint16_t>(1 + low % 65535)};
  }

  /// On the host, a row with a known next use may go to a second set (two-choice hashing), which evens out the demand
  /// on sets.
  [[nodiscard]] Home second_home(uint64_t key, Home first) const {
    first.set = static_cast<int32_t>(scale_to(mix(key), sets));
    return first;
  }
};

class Table;
/// The layout of a cache of the table.
CacheLayout plan_cache(const Table& table, Capacity capacity, int32_t max_ways, Policy policy, bool lookahead,
                       bool trained = false);

/// A table's memory. Slot s is way s % ways of set s / ways.
struct CacheView : CacheLayout {
  CacheView() = default;
  /// `metadata` has `metadata_bytes()`, all zero in an empty table.
  CacheView(const CacheLayout& layout, std::byte* metadata, std::byte* row_memory)
      : CacheLayout(layout),
        all_tags(reinterpret_cast<uint8_t*>(metadata)),
        all_slots(reinterpret_cast<Slot*>(all_tags + sets * tag_stride)),
        all_counters(reinterpret_cast<uint8_t*>(all_slots + slots())),
        rows(row_memory) {}

  [[nodiscard]] FEATCACHE_HOST_DEVICE uint8_t* tags(int64_t set) const { return all_tags + set * tag_stride; }
  [[nodiscard]] FEATCACHE_HOST_DEVICE uint8_t* counter(const Home& at) const {
    return all_counters + int64_t{at.set} * counters_per_set + at.counter;
  }
  [[nodiscard]] FEATCACHE_HOST_DEVICE std::byte* row(int64_t slot) const { return rows + slot * row_bytes; }

  uint8_t* all_tags = nullptr;
  Slot* all_slots = nullptr;
  uint8_t* all_counters = nullptr;
  std::byte* rows = nullptr;
};

/// The keys in a table whose metadata is on the host, as int64, from the highest score to the lowest.
Array keys_by_score(const CacheView& cache);

/// Frequencies are halved after this many. A row at the edge of being worth a slot is then counted often enough to be
/// told from a cold one.
inline constexpr int64_t kAccessesPerSlotBetweenHalvings = 64;

/// What a policy makes of one batch's accesses.
struct Scoring {
  /// If so, a score counts accesses. Otherwise it is the time of the last one.
  bool by_frequency;
  uint32_t now;
  /// The accesses to the sets before this one are to be noted for the ShadowSets.
  int32_t shadowed_sets;

  [[nodiscard]] uint32_t after_hit(uint32_t score) const {
    return by_frequency ? score + (score < kMaxScore ? 1 : 0) : now;
  }
  /// Whether a missed row of this retention may replace a cached one.
  [[nodiscard]] FEATCACHE_HOST_DEVICE bool admits(uint32_t retention, uint32_t victim_retention) const {
    return retention > victim_retention || (!by_frequency && victim_retention <= kMaxScore);
  }
};

}  // namespace featcache
