#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace featcache {

/// Starts tasks in the order in which they were posted. Tasks must not throw.
class ThreadPool {
 public:
  using Task = std::function<void()>;

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  void grow_to(int threads);
  /// With `linger`, the thread that has run the task stays awake for a moment, as another is likely to follow.
  void post(Task task, bool linger = false);
  /// Waits for the running tasks. Queued and later ones are dropped.
  void stop();

 private:
  struct Queued {
    Task task;
    bool linger;
  };

  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Queued> tasks_;
  /// The size of `tasks_`, for threads that do not hold the lock.
  std::atomic<size_t> queued_ = 0;
  size_t lingering_ = 0;
  std::vector<std::thread> threads_;
  bool stopped_ = false;
};

/// The process's `num_threads()` workers. Their tasks must not wait for other tasks.
ThreadPool& cpu_workers();

using RangeWork = std::function<void(int64_t, int64_t)>;

/// Calls `body(begin, end)` on ranges of `grain` items that cover [0, count), on this thread and on idle workers.
/// If calls throw, it rethrows the error of the earliest range.
void parallel_for(int64_t count, int64_t grain, const RangeWork& body);
/// The same, and `then` follows `body` for each range: in their order and one at a time, while the other threads go on.
void parallel_for(int64_t count, int64_t grain, const RangeWork& body, const RangeWork& then);

}  // namespace featcache
