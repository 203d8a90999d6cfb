#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "featcache/loader.h"

namespace featcache {

/// Which of a loader's items make up each of its batches. The ranks take the items of an epoch's order in turn, so that
/// their batches of one number together are the batch that a single loader of their total batch size would make.
class Schedule {
 public:
  /// The items are packed int64 on the host.
  Schedule(const Array& items, const LoaderOptions& options);

  [[nodiscard]] int64_t num_batches() const { return num_batches_; }
  /// In place of that of the options.
  void set_seed(uint64_t seed);
  /// Where a batch takes its seeds and its samples from: itself, unless epochs are packed and it repeats another.
  struct Origin {
    uint64_t epoch;
    int64_t batch;
  };
  [[nodiscard]] Origin origin_of(uint64_t epoch, int64_t batch);
  /// Never empty. It shuffles whenever the epoch differs from that of the call before.
  [[nodiscard]] Array items_of(uint64_t epoch, int64_t batch);

 private:
  void shuffle_for(uint64_t epoch);
  /// Where the batch starts among the rank's items.
  [[nodiscard]] int64_t begin_of(int64_t batch) const;

  Array items_;
  Array order_;
  std::optional<uint64_t> ordered_epoch_;
  /// 0 if no epoch repeats.
  uint64_t distinct_epochs_;
  /// The order of the batches in one repeated epoch.
  std::vector<int64_t> batch_order_;
  std::optional<uint64_t> repeated_epoch_;
  bool shuffle_;
  uint64_t seed_;
  int64_t rank_;
  int64_t world_size_;
  int64_t batch_size_;
  /// Batches before `max_batches` applies.
  int64_t all_batches_;
  int64_t num_batches_;
  /// The rank's items. Only where it would otherwise have an empty batch does that include one of another rank's.
  int64_t share_;
};

}  // namespace featcache
