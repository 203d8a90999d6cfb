#include "core/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>

#include "core/fail.h"
#include "core/interrupt.h"
#include "core/portable.h"
#include "core/process.h"
#include "featcache/device.h"

namespace featcache {
namespace {

constexpr int kMaxThreads = 1024;

int usable_cpus() {
  cpu_set_t cpus;
  const int count =
      sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : std::thread::hardware_concurrency();
  return std::clamp(count, 1, kMaxThreads);
}

std::atomic<int>& thread_setting() {
  static std::atomic<int> count = usable_cpus();
  return count;
}

struct CpuWorkers : ThreadPool {
  CpuWorkers() : ThreadPool(0) {}
};

/// One parallel_for. A worker that starts after the last range was taken finds nothing, and never touches `body`.
class Loop {
 public:
  Loop(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body)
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
    const std::lock_guard lock(mutex_);
    finished_ += finished;
    if (finished_ == ranges_) done_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    done_.wait(lock, [this] { return finished_ == ranges_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  int64_t count_;
  int64_t grain_;
  int64_t ranges_;
  const std::function<void(int64_t, int64_t)>& body_;
  std::atomic<int64_t> next_ = 0;
  std::mutex mutex_;
  std::condition_variable done_;
  int64_t finished_ = 0;
  int64_t failed_range_;
  std::exception_ptr error_;
};

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    grow_to(threads);
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::grow_to(int threads) {
  const std::lock_guard lock(mutex_);
  while (std::ssize(threads_) < threads) threads_.emplace_back([this] { work(); });
}

void ThreadPool::post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void ThreadPool::stop() {
  std::deque<Task> dropped;
  std::vector<std::thread> threads;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    dropped.swap(tasks_);
    threads.swap(threads_);
  }
  changed_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

ThreadPool& cpu_workers() {
  ThreadPool& pool = process_instance<CpuWorkers>();
  pool.grow_to(num_threads());
  return pool;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  grain = std::max<int64_t>(grain, 1);
  const int64_t helpers = std::min<int64_t>(num_threads(), ceil_div(count, grain)) - 1;
  if (helpers <= 0) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(count, begin + grain));
    return;
  }
  const auto loop = std::make_shared<Loop>(count, grain, body);
  ThreadPool& pool = cpu_workers();
  for (int64_t i = 0; i < helpers; ++i) pool.post([loop] { loop->work(); });
  loop->work();
  loop->wait();
}

thread_local void (*interrupt_check)() = nullptr;

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads)
    fail<ValueError>("the thread count is {}, but must be 1 to {}", count, kMaxThreads);
  thread_setting() = count;
}

int num_threads() { return thread_setting(); }

}  // namespace featcache
