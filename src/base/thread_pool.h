// The library's threads. They are shared by all tables, and what a task throws does not end the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "base/completion.h"
#include "base/mutex.h"
#include "base/process.h"

namespace featcache {

using Task = std::function<void()>;

/// Starts every thread of the library. Throws a MemoryError if the system refuses.
std::thread start_thread(Task body);
/// Whether `start_thread` started the calling thread.
bool is_library_thread();

/// How many errors had nobody to go to, since the process began.
std::atomic<int64_t>& background_errors();
/// For work on a library thread, or in a destructor: what it throws is counted, and goes no further. Work that somebody
/// waits for must hand its errors to them itself.
template <class Work>
void run_unattended(const Work& work) noexcept {
  if (error_of(work)) ++background_errors();
}

/// Starts tasks in the order in which they were posted. A thread is added when a task would otherwise have to wait.
class ThreadPool {
 public:
  explicit ThreadPool(int most_threads) : most_threads_(most_threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  /// Waits for the running tasks, and drops the others.
  ~ThreadPool();

  /// Starts threads now, until there are that many.
  void grow_to(int threads);
  /// If it throws, the task does not run. With `linger`, the thread that has run the task stays awake for a moment, as
  /// another is likely to follow.
  void post(Task task, bool linger = false);
  /// Whether tasks are waiting for a thread.
  [[nodiscard]] bool has_backlog() const { return queued_ > 0; }
  /// How many threads it has started.
  [[nodiscard]] int64_t size() {
    const Lock lock(mutex_);
    return std::ssize(threads_);
  }

 private:
  struct Queued {
    Task task;
    bool linger;
  };

  void add_thread() REQUIRES(mutex_);
  void work();
  void linger() REQUIRES(mutex_);

  const int most_threads_;
  Mutex mutex_;
  Condition changed_;
  std::deque<Queued> tasks_ GUARDED_BY(mutex_);
  /// The size of `tasks_`, for threads that do not hold the lock.
  std::atomic<size_t> queued_ = 0;
  std::vector<std::thread> threads_ GUARDED_BY(mutex_);
  /// Threads that are not running a task, and those of them that are awake.
  size_t idle_ GUARDED_BY(mutex_) = 0;
  size_t lingering_ GUARDED_BY(mutex_) = 0;
  bool stopped_ GUARDED_BY(mutex_) = false;
};

/// The process's pool for one purpose, which `Purpose` names. A forked child gets a new one.
template <class Purpose, int kMostThreads>
ThreadPool& shared_threads() {
  struct Threads : ThreadPool {
    Threads() : ThreadPool(kMostThreads) {}
  };
  return process_instance<Threads>();
}

/// One object's tasks on a shared pool. They may run side by side.
class TaskGroup {
 public:
  explicit TaskGroup(ThreadPool& threads);
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  /// Waits for the tasks that are running. The others never run.
  ~TaskGroup();

  void post(Task task);

 private:
  struct State;

  ThreadPool& threads_;
  std::shared_ptr<State> state_;
};

/// Yields until `test` holds, for 0.1 ms at most. Waking a thread takes as long as a small loop's work, so a short wait
/// is not slept through.
void linger_until(const std::function<bool()>& test);

}  // namespace featcache
