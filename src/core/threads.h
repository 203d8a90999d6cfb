#pragma once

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
  void post(Task task);
  /// Waits for the running tasks. Queued and later ones are dropped.
  void stop();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::vector<std::thread> threads_;
  bool stopped_ = false;
};

/// The process's `num_threads()` workers. Their tasks must not wait for other tasks.
ThreadPool& cpu_workers();

/// Calls `body(begin, end)` on ranges of `grain` items that cover [0, count), on this thread and on idle workers.
/// If calls throw, it rethrows the error of the earliest range.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace featcache
