#include "featcache/loader.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/completion.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/process.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "cache/cache_layout.h"
#include "loader/batch_maker.h"
#include "loader/schedule.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

constexpr int64_t kMaxForeseenInARow = 8;
/// Announced batches beyond this are sampled a second time, as a cache's budget covers only their ids.
constexpr int64_t kMaxKeptSampleBytes = int64_t{8} << 20;

LoaderOptions checked(LoaderOptions options) {
  if (options.batch_size < 1) fail<ValueError>("the batch size is {}, but must be at least 1", options.batch_size);
  if (options.batches_in_flight < 1)
    fail<ValueError>("batches_in_flight is {}, but must be at least 1", options.batches_in_flight);
  if (const int64_t most = options.max_batches.value_or(0); most < 0)
    fail<ValueError>("max_batches is {}, but must not be negative", most);
  if (const int64_t ahead = options.lookahead.value_or(0); ahead < 0)
    fail<ValueError>("lookahead is {}, but must not be negative", ahead);
  if (options.world_size < 1) fail<ValueError>("world_size is {}, but must be at least 1", options.world_size);
  if (!in_range(options.rank, options.world_size))
    fail<ValueError>("the rank is {}, but must be from 0 to {}", options.rank, options.world_size - 1);
  return options;
}

}  // namespace

/// One thread starts batches in order, as far ahead as the limit allows, and announces those after them. Their reads go
/// on in the feature's background.
class Loader::Pipeline {
 public:
  Pipeline(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds, LoaderOptions options, Stream stream)
      : options_(checked(std::move(options))),
        maker_(std::move(graph), std::move(features), seeds, options_, stream),
        schedule_(maker_.items(), options_),
        num_batches_(schedule_.num_batches()),
        producer_([this] { produce(); }) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    producer_.join();
  }

  void start_epoch() {
    mark_.require_own("Loader");
    const std::lock_guard lock(mutex_);
    advance_epoch();
  }

  void resume(int64_t epoch, int64_t batch) {
    mark_.require_own("Loader");
    if (epoch < 0) fail<ValueError>("the epoch is {}, but must not be negative", epoch);
    if (batch < 0 || batch > num_batches_)
      fail<ValueError>("cannot resume at batch {} of an epoch of {} batches", batch, num_batches_);
    const std::lock_guard lock(mutex_);
    abandon_epoch();
    next_epoch_ = epoch;
    next_first_batch_ = batch;
  }

  std::optional<Batch> next(Stream stream) {
    mark_.require_own("Loader");
    maker_.check_stream(stream);
    const TraceSpan span("wait for a batch");
    const Stopwatch clock;
    std::unique_lock lock(mutex_);
    if (!in_epoch_) advance_epoch();
    wait_interruptibly(changed_, lock, [this] { return !queue_.empty() || taken_ == num_batches_ || !in_epoch_; });
    if (queue_.empty()) return std::nullopt;
    PendingBatch pending = std::move(queue_.front());
    queue_.pop_front();
    if (++taken_ == num_batches_) changed_.notify_all();
    lock.unlock();

    std::optional<Batch> batch;
    cuda::Event handed_over;
    const std::exception_ptr error = error_of([&] { batch = maker_.finish(std::move(pending), stream, handed_over); });
    lock.lock();
    handed_over_.push_back(std::move(handed_over));
    changed_.notify_all();
    wait_seconds_ += clock.seconds();
    if (error) std::rethrow_exception(error);
    return batch;
  }

  [[nodiscard]] int64_t num_batches() const { return num_batches_; }
  [[nodiscard]] LoaderStats stats() const {
    return {maker_.sample_seconds(), maker_.request_seconds(), wait_seconds_, maker_.refreshed_rows()};
  }

 private:
  void advance_epoch() {
    abandon_epoch();
    schedule_.start(epoch_ = next_epoch_++);
    started_ = taken_ = std::exchange(next_first_batch_, 0);
    in_epoch_ = true;
  }

  void abandon_epoch() {
    in_epoch_ = false;
    ++abandoned_epochs_;
    std::ranges::move(queue_, std::back_inserter(abandoned_));
    queue_.clear();
    foreseen_.clear();
    foreseen_ids_ = 0;
    kept_bytes_ = 0;
    changed_.notify_all();
  }

  void produce() {
    cuda::adopt_thread();
    std::unique_lock lock(mutex_);
    while (!closing_) {
      in_flight_ -= std::erase_if(abandoned_, [](const PendingBatch& pending) { return pending.ready(); });
      in_flight_ -= std::erase_if(handed_over_, std::mem_fn(&cuda::Event::known_reached));
      const bool has_more = in_epoch_ && started_ < num_batches_;
      const bool may_start = has_more && in_flight_ < max_in_flight_;
      // A window fills over the first batches of an epoch, so that the first of them does not wait for it.
      if ((!may_start || foreseen_in_a_row_ < kMaxForeseenInARow) && may_foresee()) {
        foresee_batch(lock);
      } else if (may_start) {
        start_batch(lock);
      } else if (has_more && !handed_over_.empty()) {
        wait_for_trainer(lock);
      } else if (abandoned_.empty()) {
        changed_.wait(lock);
      } else {
        changed_.wait_for(lock, std::chrono::milliseconds(1));  // Waiting for their futures would hold up closing.
      }
    }
  }

  /// Until the trainer's stream has got to the oldest batch that it was handed.
  void wait_for_trainer(std::unique_lock<std::mutex>& lock) {
    const cuda::Event oldest = handed_over_.front();
    lock.unlock();
    static_cast<void>(error_of([&] { oldest.wait(); }));  // If the device has failed, the next batch says so.
    lock.lock();
    handed_over_.pop_front();
    --in_flight_;
  }

  [[nodiscard]] uint64_t number_of(int64_t batch) const { return epoch_ * num_batches_ + batch; }

  [[nodiscard]] bool may_foresee() const {
    const int64_t ahead = std::ssize(foreseen_);
    // The first of them is the next to start, and so no lookahead.
    const int64_t most =
        options_.lookahead == 0 ? 0 : std::min<int64_t>(options_.lookahead.value_or(kMaxWindow), kMaxWindow - 1) + 1;
    return in_epoch_ && started_ + ahead < num_batches_ && ahead < most &&
           maker_.room_for_announcements(foreseen_ids_) > 0;
  }

  void foresee_batch(std::unique_lock<std::mutex>& lock) {
    const int64_t abandoned_before = abandoned_epochs_;
    const int64_t batch = started_ + std::ssize(foreseen_);
    const Array items = schedule_.items_of(batch);
    const uint64_t batch_number = number_of(batch);
    const int64_t spare_bytes = kMaxKeptSampleBytes - kept_bytes_;
    ++foreseen_in_a_row_;
    lock.unlock();
    ForeseenBatch foreseen = maker_.foresee(items, batch_number, spare_bytes);
    lock.lock();
    if (abandoned_before != abandoned_epochs_) return;
    foreseen_ids_ += foreseen.ids;
    kept_bytes_ += foreseen.sample_bytes;
    foreseen_.push_back(std::move(foreseen));
  }

  void start_batch(std::unique_lock<std::mutex>& lock) {
    const int64_t abandoned_before = abandoned_epochs_;
    const Array items = schedule_.items_of(started_);
    const uint64_t batch_number = number_of(started_++);
    ForeseenBatch foreseen;
    if (!foreseen_.empty()) {
      foreseen = std::move(foreseen_.front());
      foreseen_.pop_front();
      foreseen_ids_ -= foreseen.ids;
      kept_bytes_ -= foreseen.sample_bytes;
    }
    foreseen_in_a_row_ = 0;
    ++in_flight_;
    lock.unlock();
    PendingBatch pending = maker_.start(items, batch_number, std::move(foreseen));
    lock.lock();
    max_in_flight_ = std::min(max_in_flight_, maker_.affordable_in_flight(pending.batch, options_.batches_in_flight));
    (abandoned_before == abandoned_epochs_ ? queue_ : abandoned_).push_back(std::move(pending));
    changed_.notify_all();
  }

  ProcessMark mark_;
  LoaderOptions options_;
  BatchMaker maker_;
  Schedule schedule_;
  int64_t num_batches_;
  std::atomic<double> wait_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool in_epoch_ = false;
  uint64_t epoch_ = 0;
  uint64_t next_epoch_ = 0;
  int64_t next_first_batch_ = 0;
  int64_t abandoned_epochs_ = 0;
  int64_t started_ = 0;
  int64_t taken_ = 0;
  int64_t in_flight_ = 0;
  int64_t max_in_flight_ = options_.batches_in_flight;
  /// The batches after those that have started.
  std::deque<ForeseenBatch> foreseen_;
  int64_t foreseen_ids_ = 0;
  int64_t kept_bytes_ = 0;
  int64_t foreseen_in_a_row_ = 0;
  std::deque<PendingBatch> queue_;
  /// Batches of earlier epochs. Their reads still take memory, so they count as in flight until those end.
  std::deque<PendingBatch> abandoned_;
  /// For each batch that was taken, the point at which the trainer's stream gets it. It counts as in flight until then,
  /// or a trainer whose host runs far ahead of its GPU would have the memory of a whole epoch allocated.
  std::deque<cuda::Event> handed_over_;
  bool closing_ = false;
  std::thread producer_;
};

Loader::Loader(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds, LoaderOptions options,
               Stream stream)
    : pipeline_(
          make_process_bound<Pipeline>(std::move(graph), std::move(features), seeds, std::move(options), stream)) {}

void Loader::start_epoch() { pipeline_->start_epoch(); }

void Loader::resume(int64_t epoch, int64_t batch) { pipeline_->resume(epoch, batch); }

std::optional<Batch> Loader::next(Stream stream) { return pipeline_->next(stream); }

int64_t Loader::num_batches() const { return pipeline_->num_batches(); }

LoaderStats Loader::stats() const { return pipeline_->stats(); }

}  // namespace featcache
