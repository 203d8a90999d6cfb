#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace featcache {

/// Runs tasks one at a time, in the order of the calls, on a thread that starts with the first `post`.
/// A caller that would wait anyway runs its task itself, which spares two wake-ups.
class SerialQueue {
 public:
  using Task = std::function<void()>;

  SerialQueue() = default;
  SerialQueue(const SerialQueue&) = delete;
  SerialQueue& operator=(const SerialQueue&) = delete;
  /// Waits for all tasks.
  ~SerialQueue();

  /// The task must not throw. `owner` is for `cancel`.
  void post(Task task, const void* owner = nullptr);
  /// Waits for the earlier tasks, and runs this one on the caller's thread.
  void run(const Task& task);
  /// Drops the owner's tasks that have not started, and waits for one that has.
  void cancel(const void* owner);
  /// That thread must not call `run` or `cancel`, nor destroy the queue.
  [[nodiscard]] bool is_own_thread();

 private:
  struct Entry {
    /// Empty if the thread that owns the entry runs the task.
    Task task;
    const void* owner;
  };

  void work();
  void finish_front();

  std::mutex mutex_;
  std::condition_variable front_changed_;
  std::condition_variable work_ready_;
  /// The first one is running, or about to.
  std::list<Entry> entries_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace featcache
