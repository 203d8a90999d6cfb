#pragma once

#include <optional>

#include "cache/shadow_sets.h"

namespace featcache {

/// Says what a cache's scores mean from batch to batch, and when they are to shrink, so that old accesses fade and
/// times do not wrap around. Under Policy::kLfu they count accesses, unless the ShadowSets find that recency serves
/// better. Not thread-safe.
class Ageing {
 public:
  Ageing(Policy policy, const CacheLayout& layout);

  /// Starts a batch. The caller must first shift every score and counter to the right by the bits that it returns.
  /// While a cache `looks_ahead`, next uses follow any drift, and its plans count on frequencies.
  [[nodiscard]] int start_batch(int64_t ids, bool looks_ahead);
  [[nodiscard]] Scoring scoring() const { return {by_frequency_, now_, shadowed_sets_}; }
  /// For the keys of `Scoring::shadowed_sets`, of this batch or an earlier one.
  void note_shadowed(uint64_t key) {
    if (shadows_) shadows_->note_access(key);
  }

 private:
  bool by_frequency_;
  int64_t slots_;
  /// Set under Policy::kLfu, if the cache ever has to evict.
  std::optional<ShadowSets> shadows_;
  int32_t shadowed_sets_ = 0;
  /// Since the last halving.
  int64_t accesses_ = 0;
  int64_t batches_ = 0;
  uint32_t now_ = 0;
  /// Since the cache last looked ahead.
  int64_t accesses_without_lookahead_ = INT64_MAX / 2;
};

}  // namespace featcache
