// Reads that begin long before their rows are needed, and are still up to date when those are taken.
#pragma once

#include <memory>
#include <optional>

#include "featcache/feature_store.h"
#include "table/request.h"
#include "table/update_watch.h"

namespace featcache {

class Tier;

/// A lease or a packed copy of rows, on its way.
struct PendingRows {
  std::optional<Future<RowLease>> lease = std::nullopt;
  std::optional<Future<Array>> array = std::nullopt;

  [[nodiscard]] bool ready() const { return lease ? lease->ready() : !array || array->ready(); }
  /// As `Future::on`.
  [[nodiscard]] FeatureRows on(Stream stream) const {
    return {lease ? lease->on(stream) : RowLease(), array ? array->on(stream) : Array()};
  }
};

/// A faster way to the rows of batches that were known beforehand. It knows nothing of updates.
class PackedBatches {
 public:
  virtual ~PackedBatches() = default;

  /// Starts to read the rows, as the tier would deliver them. Gives nothing if it does not have this batch. The ids are
  /// packed int64 on the host.
  [[nodiscard]] virtual std::optional<PendingRows> read(const Array& ids, bool gather) = 0;
  /// Says that such a read has ended in an IoError. The rows are then read from the table.
  virtual void give_up(const std::exception_ptr& error) noexcept = 0;
};

/// One feature, as a pipeline uses it.
class Prefetcher {
 public:
  /// With `packed` batches nothing is announced.
  explicit Prefetcher(const std::shared_ptr<Feature>& feature, std::shared_ptr<PackedBatches> packed = nullptr);

  [[nodiscard]] const Feature& feature() const;
  /// What a row takes in a batch that is gathered, or else leased.
  [[nodiscard]] int64_t row_bytes(bool gather) const;
  /// The most ids of upcoming batches that a cache of the feature can track.
  [[nodiscard]] int64_t window_ids() const;
  [[nodiscard]] bool has_a_scan() const;
  /// How many more ids may be announced by a caller who has `own` announced. Another caller may hold more than half of
  /// the window, but only until this one has taken its half.
  [[nodiscard]] int64_t room_for_announcements(int64_t own) const noexcept;
  /// The ids will not change, and on a device they are complete. After an error, which is counted in the feature's
  /// stats, the announcement is empty.
  [[nodiscard]] Announcement announce(const Array& ids, Stream stream, Announcer announcer) const noexcept;

 private:
  friend class Prefetch;
  std::shared_ptr<Tier> tier_;
  std::shared_ptr<PackedBatches> packed_;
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

  [[nodiscard]] bool ready() const { return rows_.ready() && patch_.fresh.ready(); }
  /// Once. Waits for the host's share of the read, and reads again the rows that were updated since it began. The
  /// result shows every update issued before this call, and is ready in the order of `stream`, as the queued ids must
  /// be.
  FeatureRows take(Stream stream);
  /// The rows that `take` has read again.
  [[nodiscard]] int64_t refreshed_rows() const { return refreshed_rows_; }

 private:
  /// New values for some of the rows.
  struct Patch {
    UpdatedIds changed;
    PendingRows fresh;
  };

  [[nodiscard]] PendingRows start(const Array& ids, const Announcement& announcement, Stream stream) const;
  /// Returns false if the batch is not packed.
  bool start_packed(const Array& complete_ids, Stream stream);
  [[nodiscard]] Patch start_patch(UpdatedIds changed, Stream stream) const;
  void apply(const Patch& patch, FeatureRows& rows, Stream stream) const;
  /// The rows as of the start, or later.
  [[nodiscard]] FeatureRows result(Stream stream);
  void stop_watching() noexcept;

  std::shared_ptr<Tier> tier_;
  Array ids_;
  bool gather_;
  /// Held until the rows are taken, as the caches below the first may hear of the read later.
  Announcement announcement_;
  /// Set while it listens, which it does if the table can be updated.
  std::optional<UpdateWatch> watch_;
  /// Set if the rows come from there. `patch_` then has those that were updated before the start.
  std::shared_ptr<PackedBatches> packed_;
  PendingRows rows_;
  Patch patch_;
  int64_t refreshed_rows_ = 0;
};

}  // namespace featcache
