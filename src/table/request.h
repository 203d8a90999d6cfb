// A read on its way down the tiers, and the announcement that it belongs to.
#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "base/mutex.h"
#include "featcache/feature.h"
#include "io/priority.h"

namespace featcache {

/// Who has announced a batch.
struct Announcer {
  /// A scan keeps its disk busy with so few reads under way. The memory of further ones is better spent on the scan.
  static constexpr int64_t kInFlightDuringAScan = 2;

  /// A pipeline, whose batches come in their order. Null for all that users announce themselves.
  const void* identity = nullptr;
  /// If it keeps to kInFlightDuringAScan: the batches in flight that it has memory for. Otherwise 0.
  int64_t batches_in_flight = 0;
};

/// Names an announced batch, or none. It does not keep the announcement alive: the user withdraws that by dropping it,
/// which runs no code, and whoever holds a name finds out by asking.
class AnnouncedBatch {
 public:
  AnnouncedBatch() = default;

  explicit operator bool() const { return num_ids_ >= 0; }
  [[nodiscard]] int64_t num_ids() const { return num_ids_; }
  [[nodiscard]] const void* announcer() const { return announcer_.identity; }
  [[nodiscard]] int64_t affordable_in_flight() const { return announcer_.batches_in_flight; }
  /// Also true once it has expired.
  [[nodiscard]] bool is_withdrawn() const;
  /// For a cache that has waited too long for the batch. All caches then forget it, and a pipeline announces it again.
  void expire() const;
  bool operator==(const AnnouncedBatch& other) const {
    return !facts_.owner_before(other.facts_) && !other.facts_.owner_before(facts_);
  }

 private:
  friend class OpenAnnouncements;
  struct Facts;
  explicit AnnouncedBatch(const std::shared_ptr<Facts>& facts);

  std::weak_ptr<Facts> facts_;
  int64_t num_ids_ = -1;
  Announcer announcer_;
};

/// What a tier is asked for. A cache passes it on to its fallback with the ids that it lacks, and does so even with no
/// ids if the batch was announced, so that every cache of a stack learns that the batch has come.
struct Request {
  Array ids;
  AnnouncedBatch announced = {};
  Priority priority = Priority::kNow;
  /// Whether the rows that a cache lacks may take its slots.
  bool admit = true;

  [[nodiscard]] Request with_ids(Array other_ids) const { return {std::move(other_ids), announced, priority, admit}; }
};

/// The announcements that a tier has heard of and whose reads are still to come. Any thread may call any method.
class OpenAnnouncements {
 public:
  static Announcement make(const ArrayView& ids, Announcer announcer = {});
  static AnnouncedBatch batch_of(const Announcement& announcement);
  /// For a read that names its announcement. Gives none if that is empty, or has been read already.
  static AnnouncedBatch take(const Announcement& announcement);

  void add(const AnnouncedBatch& batch);
  /// For a read that does not: the earliest announcement with as many ids, of which 16 are compared if both lie on the
  /// host. A mistake costs hits, and nothing else.
  AnnouncedBatch take_lookalike(const ArrayView& ids);

 private:
  /// Null if the batch was withdrawn, or has been read.
  static std::shared_ptr<AnnouncedBatch::Facts> facts_if_open(const AnnouncedBatch& batch);

  /// Spares a tier without announcements the lock, which a forked child might inherit held.
  std::atomic<bool> used_ = false;
  Mutex mutex_;
  std::list<AnnouncedBatch> batches_ GUARDED_BY(mutex_);
  size_t size_to_prune_at_ GUARDED_BY(mutex_) = 0;
};

}  // namespace featcache
