#include "featcache/loader.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "core/arrays.h"
#include "core/completion.h"
#include "core/fail.h"
#include "core/interrupt.h"
#include "core/process.h"
#include "core/stopwatch.h"
#include "graph/shuffle.h"
#include "loader/batch_maker.h"

namespace featcache {
namespace {

LoaderOptions checked(LoaderOptions options) {
  if (options.batch_size < 1) fail<ValueError>("the batch size is {}, but must be at least 1", options.batch_size);
  if (options.batches_in_flight < 1)
    fail<ValueError>("batches_in_flight is {}, but must be at least 1", options.batches_in_flight);
  if (const int64_t most = options.max_batches.value_or(0); most < 0)
    fail<ValueError>("max_batches is {}, but must not be negative", most);
  return options;
}

int64_t count_batches(int64_t seeds, const LoaderOptions& options) {
  const int64_t all = options.drop_last ? seeds / options.batch_size : ceil_div(seeds, options.batch_size);
  return std::min(all, options.max_batches.value_or(all));
}

Array shuffled(const Array& seeds, uint64_t key) {
  Array order = Array::copy_of(seeds);
  shuffle(std::span(elements<int64_t>(order), order.size()), key);
  return order;
}

}  // namespace

/// One thread starts batches in order, as far ahead as the limit allows. Their reads go on in the feature's background.
class Loader::Pipeline {
 public:
  Pipeline(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds, LoaderOptions options, Stream stream)
      : options_(checked(std::move(options))),
        maker_(std::move(graph), std::move(features), seeds, options_, stream),
        num_batches_(count_batches(maker_.items().size(), options_)),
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

  std::optional<Batch> next(Stream stream) {
    mark_.require_own("Loader");
    const Stopwatch clock;
    std::unique_lock lock(mutex_);
    if (epoch_ < 0) advance_epoch();
    wait_interruptibly(changed_, lock, [this] { return !queue_.empty() || taken_ == num_batches_; });
    if (queue_.empty()) return std::nullopt;
    PendingBatch pending = std::move(queue_.front());
    queue_.pop_front();
    if (++taken_ == num_batches_) changed_.notify_all();
    lock.unlock();

    // The batch is in flight until it is handed over, or has failed.
    std::optional<Batch> batch;
    const std::exception_ptr error = error_of([&] { batch = maker_.finish(std::move(pending), stream); });
    lock.lock();
    --in_flight_;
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
    const uint64_t key = random_word(mix(options_.seed), epoch_ + 1);
    order_ = options_.shuffle ? shuffled(maker_.items(), random_word(key, 0)) : maker_.items();
    ++epoch_;
    started_ = 0;
    taken_ = 0;
    std::ranges::move(queue_, std::back_inserter(abandoned_));
    queue_.clear();
    changed_.notify_all();
  }

  void produce() {
    std::unique_lock lock(mutex_);
    while (!closing_) {
      in_flight_ -= std::erase_if(abandoned_, [](const PendingBatch& pending) { return pending.ready(); });
      if (epoch_ >= 0 && started_ < num_batches_ && in_flight_ < max_in_flight_) {
        start_batch(lock);
      } else if (abandoned_.empty()) {
        changed_.wait(lock);
      } else {
        changed_.wait_for(lock, std::chrono::milliseconds(1));  // Waiting for their futures would hold up closing.
      }
    }
  }

  void start_batch(std::unique_lock<std::mutex>& lock) {
    const int64_t epoch = epoch_;
    const int64_t begin = started_ * options_.batch_size;
    const Array items = slice(order_, begin, begin + std::min(options_.batch_size, order_.size() - begin));
    const uint64_t batch_number = epoch * num_batches_ + started_++;
    ++in_flight_;
    lock.unlock();
    PendingBatch pending = maker_.start(items, batch_number);
    lock.lock();
    max_in_flight_ = std::min(max_in_flight_, maker_.affordable_in_flight(pending.batch, options_.batches_in_flight));
    (epoch == epoch_ ? queue_ : abandoned_).push_back(std::move(pending));
    changed_.notify_all();
  }

  ProcessMark mark_;
  LoaderOptions options_;
  BatchMaker maker_;
  int64_t num_batches_;
  std::atomic<double> wait_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t epoch_ = -1;
  Array order_;
  int64_t started_ = 0;
  int64_t taken_ = 0;
  int64_t in_flight_ = 0;
  int64_t max_in_flight_ = options_.batches_in_flight;
  std::deque<PendingBatch> queue_;
  /// Batches of earlier epochs. Their reads still take memory, so they count as in flight until those end.
  std::deque<PendingBatch> abandoned_;
  bool closing_ = false;
  std::thread producer_;
};

Loader::Loader(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds, LoaderOptions options,
               Stream stream)
    : pipeline_(
          make_process_bound<Pipeline>(std::move(graph), std::move(features), seeds, std::move(options), stream)) {}

void Loader::start_epoch() { pipeline_->start_epoch(); }

std::optional<Batch> Loader::next(Stream stream) { return pipeline_->next(stream); }

int64_t Loader::num_batches() const { return pipeline_->num_batches(); }

LoaderStats Loader::stats() const { return pipeline_->stats(); }

}  // namespace featcache
