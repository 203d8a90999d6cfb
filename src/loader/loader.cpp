#include "featcache/loader.h"

#include "base/fail.h"
#include "base/process.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "loader/batch_sampler.h"
#include "loader/packed_requests.h"
#include "loader/schedule.h"

namespace featcache {
namespace {

PipelineLimits limits_of(const LoaderOptions& options) { return {options.batches_in_flight, options.lookahead}; }

LoaderOptions checked(LoaderOptions options) {
  if (options.batch_size < 1) fail<ValueError>("the batch size is {}, but must be at least 1", options.batch_size);
  limits_of(options).check();
  if (const int64_t most = options.max_batches.value_or(0); most < 0)
    fail<ValueError>("max_batches is {}, but must not be negative", most);
  if (options.world_size < 1) fail<ValueError>("world_size is {}, but must be at least 1", options.world_size);
  if (!in_range(options.rank, options.world_size))
    fail<ValueError>("the rank is {}, but must be from 0 to {}", options.rank, options.world_size - 1);
  if (options.distinct_epochs < 1)
    fail<ValueError>("distinct_epochs is {}, but must be at least 1", options.distinct_epochs);
  if (options.distinct_epochs != 1 && options.packed.paths.empty())
    fail<ValueError>("distinct_epochs counts packed epochs, but no folder is given as packed");
  return options;
}

}  // namespace

/// Gives the pipeline one epoch after another as its source.
class Loader::Epochs {
 public:
  Epochs(BatchFeatures features, Graph&& graph, const ArrayView& seeds, const LoaderOptions& options, Stream stream)
      : features_(std::move(features)),
        sampler_(std::move(graph), features_, seeds, checked(options), stream),
        schedule_(sampler_.items(), options),
        num_batches_(schedule_.num_batches()),
        // Each epoch shuffles all the seeds, which is dear beside one that is cut short.
        epochs_ahead_(options.max_batches ? 2 : 64),
        is_packed_(!options.packed.paths.empty()),
        seed_(options.seed),
        pipeline_(requests_for(options), limits_of(options), sampler_.own_stream()) {}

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

  std::optional<Batch> next(Stream stream) {
    mark_.require_own("Loader");
    sampler_.check_stream(stream);
    const TraceSpan span("wait for a batch");
    const Stopwatch clock;
    {
      const Lock lock(mutex_);
      if (!in_epoch_) advance_epoch();
    }
    std::optional<Batch> taken;
    pipeline_.take([&](SourceBatch& started, std::deque<Prefetch>& reads) {
      return sampler_.hand_over(started, stream, [&](Batch& batch) {
        features_.take(reads, batch, stream);
        taken = std::move(batch);
      });
    });
    wait_seconds_ += clock.seconds();
    return taken;
  }

  [[nodiscard]] int64_t num_batches() const { return num_batches_; }
  [[nodiscard]] LoaderStats stats() const {
    return {sampler_.sample_seconds(), pipeline_.request_seconds(), wait_seconds_, pipeline_.refreshed_rows()};
  }

 private:
  std::shared_ptr<SourceBatch> batch_at(uint64_t seed, uint64_t epoch, int64_t batch) {
    schedule_.set_seed(seed);
    const Schedule::Origin origin = schedule_.origin_of(epoch, batch);
    return sampler_.batch_of(schedule_.items_of(origin.epoch, origin.batch), origin.epoch * num_batches_ + origin.batch,
                             seed);
  }

  std::vector<FeatureRequest> requests_for(const LoaderOptions& options) {
    if (options.packed.paths.empty()) return features_.requests();
    const auto id_lists = [this, seed = options.seed](int64_t index) {
      return batch_at(seed, index / num_batches_, index % num_batches_)->id_lists();
    };
    return with_packs(features_.requests(), {options.packed.paths, options.rank, num_batches_, options.distinct_epochs,
                                             id_lists, sampler_.own_stream()});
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
  BatchFeatures features_;
  /// Only the pipeline's thread samples, and asks the schedule for items.
  BatchSampler sampler_;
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

Loader::Loader(Graph graph, const std::shared_ptr<Feature>& features, const ArrayView& seeds,
               const LoaderOptions& options, Stream stream)
    : epochs_(make_process_bound<Epochs>(BatchFeatures::of(features, graph, options), std::move(graph), seeds, options,
                                         stream)) {}

Loader::Loader(Graph graph, const FeatureStore& features, const ArrayView& seeds, const LoaderOptions& options,
               Stream stream)
    : epochs_(make_process_bound<Epochs>(BatchFeatures::of(features, graph, options), std::move(graph), seeds, options,
                                         stream)) {}

Loader::Loader(Graph graph, const ArrayView& seeds, const LoaderOptions& options, Stream stream)
    : epochs_(make_process_bound<Epochs>(BatchFeatures::none(options), std::move(graph), seeds, options, stream)) {}

void Loader::start_epoch() { epochs_->start_epoch(); }

void Loader::resume(int64_t epoch, int64_t batch) { epochs_->resume(epoch, batch, std::nullopt); }

void Loader::resume(int64_t epoch, int64_t batch, uint64_t seed) { epochs_->resume(epoch, batch, seed); }

std::optional<Batch> Loader::next(Stream stream) { return epochs_->next(stream); }

int64_t Loader::num_batches() const { return epochs_->num_batches(); }

LoaderStats Loader::stats() const { return epochs_->stats(); }

}  // namespace featcache
