// When the announced batches will ask for each key of a host cache.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/prefetch.h"
#include "cache/cache_layout.h"

namespace featcache {

/// Each set has a ring of the uses of its keys. Each slot has the sequence number of its row's next use, which is
/// looked up in the ring when the row is used. Not thread-safe.
class UpcomingUses {
 public:
  explicit UpcomingUses(const CacheLayout& layout);
  [[nodiscard]] static int64_t bytes_for(const CacheLayout& layout) {
    return layout.sets * (layout.uses_per_set * int64_t{sizeof(uint32_t)} + 1) +
           layout.slots() * int64_t{sizeof(uint16_t)};
  }

  /// A use for which its set has no room is left out. `gaps` is that of the window.
  void add(const Home& key, int64_t sequence, LiveBatches live_batches, bool gaps) {
    const int32_t size = uses_per_set_;
    uint32_t* uses = uses_of(key.set);
    int32_t at = cursors_[key.set];
    // Batches that leave in order free the ring in order.
    for (int32_t tries = gaps ? size : 1; live_batches.is_live(uses[at]) && --tries > 0;)
      at = at + 1 < size ? at + 1 : 0;
    if (live_batches.is_live(uses[at])) return;
    uses[at] = use_of(key, sequence);
    cursors_[key.set] = at + 1 < size ? at + 1 : 0;
  }
  void prefetch_end(int32_t set) const { prefetch(uses_of(set) + cursors_[set]); }

  /// To the key's next use, or kMaxWindow.
  [[nodiscard]] uint32_t distance(const Home& key, LiveBatches live_batches, bool gaps);
  void prefetch_ring(int32_t set) const {
    for (int32_t word = 0; word < uses_per_set_; word += 16) prefetch(uses_of(set) + word);
  }

  /// The low halves of sequence numbers, by slot. One that is not live means no use.
  [[nodiscard]] uint16_t* next_uses() { return next_uses_.data(); }
  void set_next_use(int32_t slot, LiveBatches live_batches, uint32_t distance) {
    // Threads that note the hits of a repeated id write the same value.
    std::atomic_ref(next_uses_[slot])
        .store(live_batches.first + (distance < kMaxWindow ? distance : -1), std::memory_order_relaxed);
  }

 private:
  [[nodiscard]] uint32_t* uses_of(int64_t set) const {
    return reinterpret_cast<uint32_t*>(rings_.get()) + set * uses_per_set_;
  }

  int32_t uses_per_set_;
  std::shared_ptr<std::byte> rings_;
  /// Per set, where its next use goes.
  std::vector<uint8_t> cursors_;
  std::vector<uint16_t> next_uses_;
};

}  // namespace featcache
