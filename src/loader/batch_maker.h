// The work of one batch, from its seeds to its rows.
#pragma once

#include <atomic>
#include <exception>
#include <optional>

#include "featcache/loader.h"
#include "runtime/cuda.h"
#include "table/update_watch.h"

namespace featcache {

/// Hears of the updates that are issued while it lives.
class BatchWatch {
 public:
  /// The ids are as UpdateWatch takes them. The queue must outlive the watch.
  BatchWatch(UpdateQueue& updates, Array ids) : updates_(updates), watch_(std::move(ids)) {
    updates.add_listener_after_pending(watch_);
  }
  BatchWatch(const BatchWatch&) = delete;
  BatchWatch& operator=(const BatchWatch&) = delete;
  ~BatchWatch() { updates_.remove_listener(watch_); }

  /// Waits for the updates that are pending.
  [[nodiscard]] UpdatedIds changes() {
    updates_.wait_for_pending();
    return watch_.changes();
  }

 private:
  UpdateQueue& updates_;
  UpdateWatch watch_;
};

/// A batch whose rows may still be on their way.
struct PendingBatch {
  Batch batch;
  /// Held until the batch is taken, as the caches below the first hear of its read later.
  Announcement announcement;
  std::optional<Future<RowLease>> lease;
  std::optional<Future<Array>> features;
  /// Set if the features can be updated.
  std::unique_ptr<BatchWatch> watch;
  /// After it, the batch's other arrays are complete.
  cuda::Event sampled;
  std::exception_ptr error;

  [[nodiscard]] bool ready() const { return (!lease || lease->ready()) && (!features || features->ready()); }
};

/// A batch that the caches have been told of.
struct ForeseenBatch {
  Announcement announcement;
  int64_t ids = 0;
  /// Without it the batch is sampled again.
  std::optional<Sample> sample;
  int64_t sample_bytes = 0;
};

class BatchMaker {
 public:
  /// Throws unless the parts fit each other. Those on a device must be ready in the order of `stream`.
  BatchMaker(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds, const LoaderOptions& options,
             Stream stream);

  /// What batches are made of, as int64 on the host: the seed nodes, or the seeds' numbers. They index the labels.
  [[nodiscard]] const Array& items() const { return items_; }

  /// How many more ids the caches would have announced, by a loader that has `own` announced.
  [[nodiscard]] int64_t room_for_announcements(int64_t own) const noexcept;
  /// Samples and announces, and keeps the sample if it takes at most `spare_bytes`. An error is left for `start` to
  /// meet again. Both are only for the loader's own thread.
  ForeseenBatch foresee(const Array& items, uint64_t batch_number, int64_t spare_bytes) noexcept;
  /// Samples unless that is done, and starts the read. An error is kept for `finish`.
  PendingBatch start(const Array& items, uint64_t batch_number, ForeseenBatch foreseen) noexcept;
  /// Waits for the host's share of the read, and reads again the rows that were updated since it began. The batch is
  /// then ready in the order of `stream`. On a device, `handed_over` is the point at which that stream gets it.
  Batch finish(PendingBatch pending, Stream stream, cuda::Event& handed_over);
  /// Throws if batches cannot be taken on the stream.
  void check_stream(Stream stream) const;

  /// How many batches like this one, up to `wanted` and at least one, may be in flight. The memory for `wanted` + 1
  /// batches' rows, and a fixed allowance, must also cover their blocks and bookkeeping.
  [[nodiscard]] int64_t affordable_in_flight(const Batch& batch, int64_t wanted) const;

  [[nodiscard]] double sample_seconds() const { return sample_seconds_; }
  [[nodiscard]] double request_seconds() const { return request_seconds_; }
  [[nodiscard]] int64_t refreshed_rows() const { return refreshed_rows_; }

 private:
  void take_seeds(const ArrayView& seeds, Stream stream);
  /// A mapped file would become resident as a whole, even if few of its nodes are seeds.
  void keep_only_seed_labels(const Array& labels);
  [[nodiscard]] bool has_seed_edges() const { return seed_ends_.size() == 2; }
  [[nodiscard]] Array seeds_of(const Array& items) const;
  [[nodiscard]] Stream own_stream() const { return stream_ ? Stream(*stream_) : Stream(); }
  [[nodiscard]] Sample draw(const Array& items, uint64_t batch_number);
  void fill(PendingBatch& pending, const Array& items, const Sample& drawn);
  /// A copy at the destination, ready in the order of the loader's stream, unless the array lies there already.
  [[nodiscard]] Array deliver(const Array& array) const;
  /// The same for the block of a layer. It is transposed too, if the trainer has needed that of this layer before.
  [[nodiscard]] Graph deliver(const Graph& block, size_t layer) const;
  void request_rows(PendingBatch& pending, Stream stream) const;
  void refresh(Batch& batch, UpdatedIds changed, Stream stream);

  Graph graph_;
  std::shared_ptr<Feature> features_;
  std::shared_ptr<Feature> labels_;
  Array items_;
  /// If the items are numbers: the seed nodes, or the sources and the destinations of the seed edges.
  std::vector<Array> seed_ends_;
  SampleOptions sampling_;
  bool gather_;
  Placement destination_;
  Placement sampled_at_;
  /// The one device that the graph, the features or the labels are on, or -1.
  int device_ = -1;
  std::optional<cuda::OwnedStream> stream_;
  /// By layer. See GraphFacts::transpose_wanted.
  std::vector<std::shared_ptr<std::atomic<bool>>> transposes_wanted_;
  std::atomic<double> sample_seconds_ = 0;
  std::atomic<double> request_seconds_ = 0;
  std::atomic<int64_t> refreshed_rows_ = 0;
};

}  // namespace featcache
