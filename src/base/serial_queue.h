#pragma once

#include <memory>

#include "base/thread_pool.h"

namespace featcache {

/// Runs tasks one at a time, in the order of the calls. It has no thread of its own, but borrows one of a pool's while
/// it has posted tasks. A caller that would wait anyway runs its task itself, which spares two wake-ups.
///
/// A task must not call `run`, `cancel` or `close`, nor destroy a queue: those wait, perhaps for the thread that it is
/// on.
class SerialQueue {
 public:
  explicit SerialQueue(ThreadPool& threads);
  SerialQueue(const SerialQueue&) = delete;
  SerialQueue& operator=(const SerialQueue&) = delete;
  /// Waits for all tasks.
  ~SerialQueue();

  /// If it throws, the task does not run. `owner` is for `cancel`.
  void post(Task task, const void* owner = nullptr);
  /// Waits for the earlier tasks, and runs this one on the caller's thread.
  void run(const Task& task);
  /// Drops the owner's tasks that have not started, and waits for one that has.
  void cancel(const void* owner);
  /// The same for the tasks without an owner. Tasks that are posted later are dropped too.
  void close();
  void wait_until_empty();

  /// Whether the calling thread is in a posted task of any queue.
  [[nodiscard]] static bool is_in_task();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace featcache
