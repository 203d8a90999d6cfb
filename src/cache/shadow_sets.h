// Whether frequency or recency would serve a cache's accesses better.
//
// Frequency wins by far on a graph's steady skew. But once a hot set moves on, the counts of its old rows keep the new
// ones out. So the keys of a few of the cache's sets are also played through both policies, with no rows. Keys are
// hashed to sets, so those few are a fair sample. This is known as miniature simulation.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/cache_layout.h"

namespace featcache {

/// Not thread-safe.
class ShadowSets {
 public:
  /// The layout must have counters.
  explicit ShadowSets(const CacheLayout& layout);

  /// It shadows the cache's first sets, and that many.
  [[nodiscard]] int32_t sets() const { return sets_; }
  /// For a key of those sets.
  void note_access(uint64_t key);
  /// It changes its answer only for a clear lead, as the cache forgets what it knew with each change.
  [[nodiscard]] bool recency_leads() const { return recency_leads_; }

 private:
  struct Way {
    uint64_t key = 0;
    /// 0 while it is empty.
    uint64_t score = 0;
  };

  /// Each returns whether the access hit.
  bool access_by_recency(uint64_t key, std::span<Way> set) const;
  bool access_by_frequency(uint64_t key, const Home& home, std::span<Way> set);
  uint8_t& counter(const Home& home) { return counters_[home.set * layout_.counters_per_set + home.counter]; }

  CacheLayout layout_;
  int32_t sets_;
  std::vector<Way> by_recency_;
  std::vector<Way> by_frequency_;
  std::vector<uint8_t> counters_;
  int64_t accesses_ = 0;
  /// The hit rate by recency less that by frequency, as a moving average.
  double lead_of_recency_ = 0;
  bool recency_leads_ = false;
};

}  // namespace featcache
