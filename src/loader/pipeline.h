// The one scheduler of reads ahead of a consumer. The Loader, the PyG loaders and the sharded loader all use it.
//
// A batch has one or more lists of ids, and each of the pipeline's requests reads one list from one feature. One thread
// takes batches from a source, in order, through these states:
//
//   announced     The caches know its ids. This is skipped if they have no room, or none of them looks ahead.
//   started       Its reads are under way, in the features' own background.
//   handed over   The consumer has taken it, but the consumer's CUDA stream has not got that far.
//   abandoned     It was started, and then the source was replaced. It stays until its reads have ended.
//
// Invariants: taken <= started <= available; and the batches in the last three states, which
// hold memory for their rows, are the ones *in flight*, of which there are never more than `batches_in_flight`.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "table/prefetch.h"

namespace featcache {

struct FeatureRequest {
  std::shared_ptr<Feature> feature;
  /// Which of each batch's lists of ids it reads.
  size_t id_list = 0;
  /// A packed copy, and not a lease.
  bool gather = false;
  /// If the feature's batches were packed.
  std::shared_ptr<PackedBatches> packed = nullptr;
};

/// One batch, as its source knows it. The pipeline's thread makes these calls, in this order.
class SourceBatch {
 public:
  virtual ~SourceBatch() = default;

  /// Samples, unless the sample is at hand. The ids never change, and lie on the host or, complete, on a device.
  virtual std::vector<Array> id_lists() = 0;
  /// The memory that `forget_sample` would free.
  [[nodiscard]] virtual int64_t sample_bytes() const { return 0; }
  /// For an announced batch whose sample is too large to keep. `id_lists` is called again before it starts.
  virtual void forget_sample() noexcept {}
  /// The id lists where the batch is delivered, ready in the order of the pipeline's stream.
  virtual std::vector<Array> delivered_id_lists() { return id_lists(); }
  /// Does the rest of the batch's work. It comes after the reads have started, as those take longest.
  virtual void complete() {}
};

/// Gives batch number `index`, on the pipeline's thread. After it has thrown it is asked for that batch again.
using BatchSource = std::function<std::shared_ptr<SourceBatch>(int64_t index)>;

/// As in LoaderOptions.
struct PipelineLimits {
  int64_t batches_in_flight = 4;
  std::optional<int64_t> lookahead = std::nullopt;

  /// Throws unless they are valid.
  void check() const;
  /// The most batches that are announced at once. The first of them is the next to start, and so no lookahead.
  [[nodiscard]] int64_t most_announced() const;
};

/// Any thread may call any method.
class Pipeline {
 public:
  /// A window fills over the first batches, so that the very first does not wait for it.
  static constexpr int64_t kMaxAnnouncedInARow = 8;

  /// Gets a started batch, and its reads in the order of the requests. If the batch goes to a device, it returns the
  /// point at which the consumer's stream gets it.
  using HandOver = std::function<cuda::Event(SourceBatch& batch, std::deque<Prefetch>& reads)>;

  /// The thread queues its work on `stream`.
  Pipeline(const std::vector<FeatureRequest>& requests, const PipelineLimits& limits, Stream stream);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// Abandons all batches that are not taken, and goes on with those of the source from `begin` to `end`.
  /// Up to `beyond_end` of its batches after the end are announced too, so that the caches' plans need no new start.
  void restart(BatchSource source, int64_t begin, int64_t end, int64_t beyond_end = 0);
  /// If the source goes on beyond its end, and all batches up to that have been taken, moves the end on by that many.
  /// Otherwise it returns false.
  bool go_on(int64_t batches);
  /// Says that the source has one more batch.
  void extend();
  /// Waits until the next batch has started, and calls `hand_over`. Returns false if the source has no more. A batch
  /// that failed throws here, and counts as taken.
  bool take(const HandOver& hand_over);

  /// The number of the next batch to be taken.
  [[nodiscard]] int64_t taken();
  /// The most ids that a cache of the list's features can track.
  [[nodiscard]] int64_t window_ids(size_t id_list) const;
  [[nodiscard]] size_t num_id_lists() const { return num_id_lists_; }
  /// Spent on announcing, and on starting reads.
  [[nodiscard]] double request_seconds() const { return request_seconds_; }
  [[nodiscard]] int64_t refreshed_rows() const { return refreshed_rows_; }

 private:
  struct PlannedRead {
    Prefetcher feature;
    size_t id_list;
    bool gather;
    /// The first request for the same feature.
    size_t first_of_feature;
  };
  struct Entry {
    std::shared_ptr<SourceBatch> batch;
    /// By request, if it was announced.
    std::vector<Announcement> announcements;
    std::vector<int64_t> announced_ids;
    int64_t kept_sample_bytes = 0;
    std::deque<Prefetch> reads;
    std::exception_ptr error;
    cuda::Event handed_over;
  };
  /// An entry moves between these without allocating, so that no count can be left wrong by a lack of memory.
  using Entries = std::list<Entry>;

  void produce();
  void do_next_step() REQUIRES(mutex_);
  /// With other features beside it, their reads would suffer from fewer batches in flight.
  [[nodiscard]] bool yields_to_scans() const { return requests_.size() == 1; }
  [[nodiscard]] bool has_room_to_start() const REQUIRES(mutex_);
  [[nodiscard]] bool may_announce() const REQUIRES(mutex_);
  void announce_batch() REQUIRES(mutex_);
  /// Whether the caches have given up waiting for the next batch, as they do when another loader takes over.
  [[nodiscard]] bool has_expired() const REQUIRES(mutex_);
  void forget_announced() REQUIRES(mutex_);
  void start_batch() REQUIRES(mutex_);
  void wait_for_consumer() REQUIRES(mutex_);
  /// Adds the entry's announcements to the totals, or with a `sign` of -1 takes them out.
  void count_announced(const Entry& entry, int64_t sign) REQUIRES(mutex_);

  void announce(Entry& entry, int64_t spare_sample_bytes, int64_t most_in_flight) EXCLUDES(mutex_);
  /// Returns how many batches like this one may be in flight.
  int64_t start(Entry& entry) EXCLUDES(mutex_);
  [[nodiscard]] int64_t affordable_in_flight(const std::vector<Array>& id_lists, int64_t sample_bytes) const;

  std::vector<PlannedRead> requests_;
  size_t num_id_lists_ = 0;
  const PipelineLimits limits_;
  const Stream stream_;
  std::atomic<double> request_seconds_ = 0;
  std::atomic<int64_t> refreshed_rows_ = 0;

  Mutex mutex_;
  Condition changed_;
  std::shared_ptr<const BatchSource> source_ GUARDED_BY(mutex_);
  /// Numbers of the source's batches: the next to be taken, the next to start, and the end.
  int64_t next_taken_ GUARDED_BY(mutex_) = 0;
  int64_t next_started_ GUARDED_BY(mutex_) = 0;
  int64_t end_ GUARDED_BY(mutex_) = 0;
  int64_t beyond_end_ GUARDED_BY(mutex_) = 0;
  /// Announcing beyond the end was in vain once, as another loader ran in between. It would only be in that one's way.
  bool pauses_at_ends_ GUARDED_BY(mutex_) = false;
  int64_t in_flight_ GUARDED_BY(mutex_) = 0;
  int64_t most_in_flight_ GUARDED_BY(mutex_);
  Entries announced_ GUARDED_BY(mutex_);
  Entries started_ GUARDED_BY(mutex_);
  /// These count as in flight, or a trainer whose host runs far ahead of its GPU would have the memory of a whole epoch
  /// allocated.
  Entries handed_over_ GUARDED_BY(mutex_);
  Entries abandoned_ GUARDED_BY(mutex_);
  /// Of `announced_`. The ids are by `first_of_feature`.
  std::vector<int64_t> announced_ids_ GUARDED_BY(mutex_);
  int64_t kept_sample_bytes_ GUARDED_BY(mutex_) = 0;
  int64_t announced_in_a_row_ GUARDED_BY(mutex_) = 0;
  bool checked_expiry_ GUARDED_BY(mutex_) = false;
  /// An error that belongs to no batch. The thread goes on once a consumer has thrown it.
  std::exception_ptr stalled_ GUARDED_BY(mutex_);
  bool closing_ GUARDED_BY(mutex_) = false;
  std::thread producer_;
};

}  // namespace featcache
