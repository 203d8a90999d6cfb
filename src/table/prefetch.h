// Reads that begin long before their rows are needed, and are still up to date when those are taken.
#pragma once

#include <memory>
#include <optional>

#include "featcache/feature_store.h"
#include "table/update_watch.h"

namespace featcache {

class Tier;

/// One feature, as a pipeline uses it.
class Prefetcher {
 public:
  explicit Prefetcher(const std::shared_ptr<Feature>& feature);

  [[nodiscard]] const Feature& feature() const;
  /// The most ids of upcoming batches that a cache of the feature can track.
  [[nodiscard]] int64_t window_ids() const;
  /// How many more ids may be announced by a caller who has `own` announced. Another caller may hold more than half of
  /// the window, but only until this one has taken its half.
  [[nodiscard]] int64_t room_for_announcements(int64_t own) const noexcept;
  /// The ids will not change, and on a device they are complete. After an error, which is counted in the feature's
  /// stats, the announcement is empty.
  [[nodiscard]] Announcement announce(const Array& ids, Stream stream) const noexcept;

 private:
  friend class Prefetch;
  std::shared_ptr<Tier> tier_;
};

/// The ids of a prefetch, which will not change.
struct PrefetchIds {
  /// On the host or, complete, on a device.
  Array complete;
  /// The same ids, perhaps elsewhere, and ready in the order of the prefetch's stream.
  Array queued;
};

/// One read or lease.
class Prefetch {
 public:
  /// Starts it.
  Prefetch(const Prefetcher& from, const PrefetchIds& ids, bool gather, Announcement announcement, Stream stream);
  Prefetch(const Prefetch&) = delete;
  Prefetch& operator=(const Prefetch&) = delete;
  ~Prefetch() { stop_watching(); }

  [[nodiscard]] bool ready() const { return lease_ ? lease_->ready() : !array_ || array_->ready(); }
  /// Once. Waits for the host's share of the read, and reads again the rows that were updated since it began. The
  /// result shows every update issued before this call, and is ready in the order of `stream`, as the queued ids must
  /// be.
  FeatureRows take(Stream stream);
  /// The rows that `take` has read again.
  [[nodiscard]] int64_t refreshed_rows() const { return refreshed_rows_; }

 private:
  void start(Stream stream);
  [[nodiscard]] FeatureRows result(Stream stream) const;
  void refresh(FeatureRows& rows, UpdatedIds changed, Stream stream);
  void stop_watching() noexcept;

  std::shared_ptr<Tier> tier_;
  Array ids_;
  bool gather_;
  /// Held until the rows are taken, as the caches below the first may hear of the read later.
  Announcement announcement_;
  /// Set while it listens, which it does if the table can be updated.
  std::optional<UpdateWatch> watch_;
  std::optional<Future<RowLease>> lease_;
  std::optional<Future<Array>> array_;
  int64_t refreshed_rows_ = 0;
};

}  // namespace featcache
