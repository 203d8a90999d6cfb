// The order of one table's updates, and of the reads that come after them.
//
// An update is written to the table first, and then to each cache from the bottom up. Reads that are under way do not
// hold it up. A read that begins while updates are pending takes its place in the queue behind them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/completion.h"
#include "base/process.h"
#include "featcache/future.h"
#include "storage/update.h"

namespace featcache {

/// Where a table's rows finally lie. One call runs at a time.
class UpdateTarget {
 public:
  /// All or nothing. It may put a copy in place of the values.
  virtual void write(Update& update) = 0;
  /// Makes what was written survive a power cut.
  virtual void sync() {}
  /// Syncs, and frees the table's files even if that throws.
  virtual void release_files() {}

 protected:
  ~UpdateTarget() = default;
};

/// Something that holds copies of a table's rows.
class UpdateListener {
 public:
  /// The table has the update, as have the listeners that were added earlier.
  virtual void updated(const Update& update) = 0;
  /// Called if `updated` throws: none of the copies may be served again.
  virtual void distrust_all() noexcept = 0;

 protected:
  ~UpdateListener() = default;
};

/// Any thread may call any method. Its thread starts with the first task that has to wait.
class UpdateQueue {
 public:
  /// The target lies in `place`.
  UpdateQueue(UpdateTarget& target, Placement place);
  UpdateQueue(const UpdateQueue&) = delete;
  UpdateQueue& operator=(const UpdateQueue&) = delete;
  ~UpdateQueue();

  void apply(const UpdateRequest& request);
  std::shared_ptr<detail::FutureState<void>> apply_async(UpdateRequest request);
  /// As Feature's methods.
  void flush();
  void close();
  /// Waits for all tasks, after which the target is not used.
  void drain() noexcept;
  void require_open() const;

  [[nodiscard]] bool has_pending() const { return pending_ > 0; }
  /// Blocks until the updates issued so far are in every tier.
  void wait_for_pending();
  /// Runs `start` on the queue's thread once the updates issued so far are in every tier. What it throws goes to
  /// `fail`.
  void start_later(const void* owner, std::function<void()> start, Completion fail);
  /// Drops the owner's tasks that have not started, and waits for one that has.
  void cancel(const void* owner) noexcept;

  [[nodiscard]] bool is_own_thread() noexcept;
  [[nodiscard]] Placement table_place() const { return place_; }

  /// Listeners hear of each update in the order in which they were added, so a cache does after its fallback.
  void add_listener(UpdateListener& listener);
  /// For one that needs no place in that order, and must hear only of the updates that are issued from now on.
  void add_listener_after_pending(UpdateListener& listener);
  void remove_listener(UpdateListener& listener) noexcept;

 private:
  class State;
  class Outcome;

  State& state();
  /// Only from a task.
  void write(State& state, const UpdateRequest& request);
  /// Runs `work` as a task, and then throws the first error that nobody has seen.
  void settle(const std::function<void()>& work);

  UpdateTarget& target_;
  Placement place_;
  std::atomic<int64_t> pending_ = 0;
  std::atomic<bool> closed_ = false;
  /// A forked child has no thread, no tasks and no cache that works.
  ProcessLocal<State> state_;
};

}  // namespace featcache
