#include "io/disk_speed.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/limits.h"
#include "base/portable.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

struct Trial {
  int64_t read_bytes;
  /// For each queue.
  int64_t max_reads;
  int depth;
};

/// One queue's part in a trial.
class TrialQueue {
 public:
  TrialQueue(std::unique_ptr<Reader> reader, const MeasuredFile& file, const Trial& trial, uint64_t seed)
      : file_(file),
        trial_(trial),
        seed_(seed),
        buffers_(map_pages(trial.read_bytes * trial.depth, InChild::kAbsent)),
        reader_(std::move(reader)) {
    std::memset(buffers_.get(), 0, trial.read_bytes * trial.depth);  // Page faults are not the disk's time.
    results_.reserve(kReadDepth);
  }

  /// Returns once no read is in flight.
  void run(const Stopwatch& clock) noexcept {
    constexpr double kMaxSeconds = 0.05;
    for (int tag = 0; tag < trial_.depth; ++tag) push(tag);
    for (int64_t completed = 0; completed < reads_; completed += std::ssize(results_)) {
      results_.clear();
      reader_->wait(results_);
      for (const ReadResult& result : results_) {
        failed_ |= result.result < 0;
        if (!failed_ && reads_ < trial_.max_reads && clock.seconds() < kMaxSeconds) push(result.tag);
      }
    }
  }

  [[nodiscard]] int64_t reads() const { return reads_; }
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  void push(uint64_t tag) {
    const int64_t bytes = trial_.read_bytes;
    const auto block = static_cast<int64_t>(scale_to(random_word(seed_, reads_), file_.bytes / bytes));
    const ReadOp read{file_.descriptor, buffers_.get() + tag * bytes, block * bytes, bytes, tag};
    if (error_of([&] { reader_->push(read); })) {
      failed_ = true;
    } else {
      ++reads_;
    }
  }

  MeasuredFile file_;
  Trial trial_;
  uint64_t seed_;
  std::shared_ptr<std::byte> buffers_;
  std::unique_ptr<Reader> reader_;
  std::vector<ReadResult> results_;
  int64_t reads_ = 0;
  bool failed_ = false;
};

double reads_per_second(const ReaderFactory& make_reader, const MeasuredFile& file, const Trial& trial, int count) {
  std::vector<TrialQueue> queues;
  queues.reserve(count);
  // The limits on locked memory and on open files may leave room for the disk's own queue, but not for these.
  const std::exception_ptr refused = error_of([&] {
    // Each queue of each trial has blocks of its own, as a cache in the disk might know those of another.
    for (int i = 0; i < count; ++i) queues.emplace_back(make_reader(), file, trial, trial.read_bytes + count + i);
  });
  if (refused) return 0;
  std::vector<std::thread> threads;
  threads.reserve(count);
  const Stopwatch clock;
  // A queue that gets no thread reads nothing, and so is not found to help.
  error_of([&] {
    for (int i = 1; i < count; ++i) threads.push_back(start_thread([&, i] { queues[i].run(clock); }));
  });
  queues[0].run(clock);
  for (std::thread& thread : threads) thread.join();
  const double seconds = clock.seconds();
  int64_t reads = 0;
  for (const TrialQueue& queue : queues) reads += queue.reads();
  return std::ranges::any_of(queues, &TrialQueue::failed) ? 0 : static_cast<double>(reads) / seconds;
}

}  // namespace

int affordable_queues() { return static_cast<int>(std::clamp<int64_t>(usable_cpus() / 2, 1, 8)); }

DiskSpeed find_queues(const std::function<double(int)>& reads_per_second, int most_queues) {
  constexpr double kLeastGain = 1.25;
  DiskSpeed best{.reads_per_second = reads_per_second(1)};
  while (best.reads_per_second > 0 && 2 * best.queues <= most_queues) {
    const double with_more = reads_per_second(2 * best.queues);
    if (with_more < kLeastGain * best.reads_per_second) break;
    best = {.reads_per_second = with_more, .queues = 2 * best.queues};
  }
  return best;
}

DiskSpeed measure_disk(const ReaderFactory& make_reader, const MeasuredFile& file, int most_queues) {
  const Trial small{std::max(kSmallReadBytes, file.alignment), 4096, kReadDepth};
  const Trial large{kMaxReadBytes, 256, 32};
  DiskSpeed speed =
      find_queues([&](int queues) { return reads_per_second(make_reader, file, small, queues); }, most_queues);
  speed.bytes_per_second = reads_per_second(make_reader, file, large, 1) * kMaxReadBytes;
  return speed;
}

int64_t merge_gap_for(const DiskSpeed& speed, int64_t row_bytes) {
  if (speed.reads_per_second <= 0 || speed.bytes_per_second <= 0) return kDefaultMergeGap;
  const double gap =
      speed.bytes_per_second / speed.reads_per_second - static_cast<double>(std::max(kSmallReadBytes, row_bytes));
  return static_cast<int64_t>(std::clamp<double>(gap, 0, kMaxReadBytes / 2.0));
}

}  // namespace featcache
