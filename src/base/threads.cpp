#include "base/threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/limits.h"
#include "base/portable.h"
#include "base/process.h"
#include "base/thread_affinity.h"
#include "featcache/device.h"

namespace featcache {
namespace {

constexpr int kMaxThreads = 1024;

/// 0 until `set_num_threads` is called.
std::atomic<int> chosen_threads = 0;
std::atomic<int> cpus_near_gpu = kMaxThreads;

/// One parallel_for. A worker that starts after the last range was taken finds nothing, and never touches `body`.
class Loop {
 public:
  Loop(int64_t count, int64_t grain, const RangeWork& body)
      : count_(count), grain_(grain), ranges_(ceil_div(count, grain)), body_(body), failed_range_(ranges_) {}

  void work() {
    int64_t finished = 0;
    for (int64_t range = next_++; range < ranges_; range = next_++, ++finished) {
      try {
        body_(range * grain_, std::min(count_, (range + 1) * grain_));
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (range < failed_range_) {
          failed_range_ = range;
          error_ = std::current_exception();
        }
      }
    }
    if (finished_.fetch_add(finished) + finished < ranges_) return;
    const std::lock_guard lock(mutex_);
    done_.notify_one();
  }

  void wait() {
    linger_until([this] { return finished_ == ranges_; });
    std::unique_lock lock(mutex_);
    done_.wait(lock, [this] { return finished_ == ranges_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  int64_t count_;
  int64_t grain_;
  int64_t ranges_;
  const RangeWork& body_;
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::condition_variable done_;
  std::atomic<int64_t> finished_ = 0;
  int64_t failed_range_;
  std::exception_ptr error_;
};

}  // namespace

ThreadPool& cpu_workers() {
  ThreadPool& pool = shared_threads<struct CpuWork, 0>();
  pool.grow_to(num_threads());
  return pool;
}

void parallel_for(int64_t count, int64_t grain, const RangeWork& body) {
  grain = std::max<int64_t>(grain, 1);
  const int64_t helpers = std::min<int64_t>(num_threads(), ceil_div(count, grain)) - 1;
  std::shared_ptr<Loop> loop;
  // This thread does the work of any helpers for which there is no memory or thread.
  error_of([&] {
    if (helpers <= 0) return;
    ThreadPool& pool = cpu_workers();
    loop = std::make_shared<Loop>(count, grain, body);
    for (int64_t i = 0; i < helpers; ++i) pool.post([loop] { loop->work(); }, /*linger=*/true);
  });
  if (!loop) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(count, begin + grain));
    return;
  }
  loop->work();
  loop->wait();
}

void parallel_for(int64_t count, int64_t grain, const RangeWork& body, const RangeWork& then) {
  grain = std::max<int64_t>(grain, 1);
  std::mutex mutex;
  // With one more, which is never done.
  std::vector<bool> done(ceil_div(count, grain) + 1);
  int64_t next = 0;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    body(begin, end);
    std::unique_lock lock(mutex);
    done[begin / grain] = true;
    // Whoever did the range that is due also follows up the later ones that are done.
    if (begin / grain != next) return;
    for (; done[next]; ++next) {
      const int64_t first = next * grain;
      lock.unlock();
      then(first, std::min(count, first + grain));
      lock.lock();
    }
  });
}

thread_local void (*interrupt_check)() = nullptr;

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads)
    fail<ValueError>("the thread count is {}, but must be 1 to {}", count, kMaxThreads);
  chosen_threads = count;
}

int num_threads() {
  if (const int chosen = chosen_threads; chosen > 0) return chosen;
  static const auto cpus = static_cast<int>(std::min<int64_t>(usable_cpus(), kMaxThreads));
  return std::min<int>(cpus, cpus_near_gpu);
}

void keep_threads_near_gpu(const std::vector<int>& cpus) {
  cpus_near_gpu = ThreadAffinity::of_process().note_gpu_near(cpus).value_or(kMaxThreads);
}

}  // namespace featcache
