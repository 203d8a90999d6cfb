#pragma once

#include "base/fail.h"
#include "base/process.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "featcache/loader.h"
#include "loader/packed_requests.h"
#include "loader/schedule.h"

namespace featcache {

PipelineLimits limits_of(const LoaderOptions& options);
/// Throws unless those that are not about sampling are valid.
LoaderOptions checked(const LoaderOptions& options);

/// What a Loader and a HeteroLoader share: it gives the pipeline one epoch after another as its source. `Batches` is
/// BatchSampler or TypedBatches, and is made from the arguments.
template <class Batches>
class EpochRunner {
 public:
  template <class... Arguments>
  explicit EpochRunner(const LoaderOptions& options, Arguments&&... arguments)
      : sampler_(std::forward<Arguments>(arguments)...),
        schedule_(sampler_.items(), options),
        num_batches_(schedule_.num_batches()),
        // Each epoch shuffles all the seeds, which is dear beside one that is cut short.
        epochs_ahead_(options.max_batches ? 2 : 64),
        is_packed_(!options.packed.paths.empty()),
        seed_(options.seed),
        pipeline_(requests_for(options), limits_of(options), sampler_.delivery().own_stream()) {}

  void start_epoch() {
    mark_.require_own("Loader");
    const Lock lock(mutex_);
    advance_epoch();
  }

  void resume(int64_t epoch, int64_t batch, std::optional<uint64_t> seed) {
    mark_.require_own("Loader");
    if (epoch < 0) fail<ValueError>("the epoch is {}, but must not be negative", epoch);
    if (batch < 0 || batch > num_batches_)
      fail<ValueError>("cannot resume at batch {} of an epoch of {} batches", batch, num_batches_);
    const Lock lock(mutex_);
    if (is_packed_ && seed.value_or(seed_) != seed_)
      fail<ValueError>("cannot resume a run whose seed was {}, as the epochs are packed with {}", seed.value_or(0),
                       seed_);
    seed_ = seed.value_or(seed_);
    pipeline_.restart(nullptr, 0, 0);
    in_epoch_ = false;
    next_epoch_ = epoch;
    next_first_batch_ = batch;
  }

  std::optional<typename Batches::Result> next(Stream stream) {
    mark_.require_own("Loader");
    sampler_.delivery().check_stream(stream);
    const TraceSpan span("wait for a batch");
    const Stopwatch clock;
    {
      const Lock lock(mutex_);
      if (!in_epoch_) advance_epoch();
    }
    std::optional<typename Batches::Result> taken;
    pipeline_.take([&](SourceBatch& started, std::deque<Prefetch>& reads) {
      return sampler_.delivery().hand_over(stream, [&] { taken = sampler_.take(started, reads, stream); });
    });
    wait_seconds_ += clock.seconds();
    return taken;
  }

  [[nodiscard]] int64_t num_batches() const { return num_batches_; }
  [[nodiscard]] LoaderStats stats() const {
    return {sampler_.delivery().sample_seconds(), pipeline_.request_seconds(), wait_seconds_,
            pipeline_.refreshed_rows()};
  }

 private:
  std::shared_ptr<SourceBatch> batch_at(uint64_t seed, uint64_t epoch, int64_t batch) {
    schedule_.set_seed(seed);
    const Schedule::Origin origin = schedule_.origin_of(epoch, batch);
    return sampler_.batch_of(schedule_.items_of(origin.epoch, origin.batch), origin.epoch * num_batches_ + origin.batch,
                             seed);
  }

  std::vector<FeatureRequest> requests_for(const LoaderOptions& options) {
    if (options.packed.paths.empty()) return sampler_.requests();
    const auto id_lists = [this, seed = options.seed](int64_t index) {
      return batch_at(seed, index / num_batches_, index % num_batches_)->id_lists();
    };
    return with_packs(sampler_.requests(), {options.packed.paths, options.rank, num_batches_, options.distinct_epochs,
                                            id_lists, sampler_.delivery().own_stream()});
  }

  void advance_epoch() REQUIRES(mutex_) {
    const auto source = [this, seed = seed_, epoch = next_epoch_](int64_t index) {
      return batch_at(seed, epoch + index / num_batches_, index % num_batches_);
    };
    // A loader may be used just once. One with so few batches would then have announced mostly in vain.
    const bool may_be_brief = !std::exchange(has_started_, true) && num_batches_ <= Pipeline::kMaxAnnouncedInARow;
    if (!pipeline_.go_on(num_batches_))
      pipeline_.restart(source, next_first_batch_, num_batches_, may_be_brief ? 0 : epochs_ahead_ * num_batches_);
    in_epoch_ = true;
    ++next_epoch_;
    next_first_batch_ = 0;
  }

  ProcessMark mark_;
  /// Only the pipeline's thread samples, and asks the schedule for items.
  Batches sampler_;
  Schedule schedule_;
  int64_t num_batches_;
  /// The most that are announced beyond the current one.
  int64_t epochs_ahead_;
  bool is_packed_;
  std::atomic<double> wait_seconds_ = 0;

  Mutex mutex_;
  uint64_t seed_ GUARDED_BY(mutex_);
  bool has_started_ GUARDED_BY(mutex_) = false;
  bool in_epoch_ GUARDED_BY(mutex_) = false;
  uint64_t next_epoch_ GUARDED_BY(mutex_) = 0;
  int64_t next_first_batch_ GUARDED_BY(mutex_) = 0;
  /// Last, as its thread uses the rest.
  Pipeline pipeline_;
};

}  // namespace featcache
