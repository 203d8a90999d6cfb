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
#include "table/update_request.h"

namespace featcache {

/// Something that holds copies of a table's rows.
class UpdateListener {
 public:
  /// The table has the update, as have the listeners that were added earlier.
  virtual void updated(const Update& update) = 0;
  /// Called with what `updated` has thrown, or with null if the table has changed as a whole: none of the copies may be
  /// served again.
  virtual void distrust_all(const std::exception_ptr& error) noexcept = 0;

 protected:
  ~UpdateListener() = default;
};

/// Any thread may call any method. Tasks that have to wait run on a few threads that all tables share.
class UpdateQueue {
 private:
  class State;

 public:
  /// What `edit` may do.
  class Editor {
   public:
    /// Writes to the table, and tells the listeners.
    void write(Update& update);
    /// Tells the listeners of rows that were changed in the table itself.
    void notify(const Update& update);
    [[nodiscard]] size_t num_listeners() const;
    void distrust_copies();

   private:
    friend class UpdateQueue;
    Editor(UpdateTarget& target, State& state) : target_(target), state_(state) {}

    UpdateTarget& target_;
    State& state_;
  };

  explicit UpdateQueue(UpdateTarget& target);
  UpdateQueue(const UpdateQueue&) = delete;
  UpdateQueue& operator=(const UpdateQueue&) = delete;
  /// Waits for all tasks, and prints the error of an update that failed unseen.
  ~UpdateQueue();

  void apply(const UpdateRequest& request);
  std::shared_ptr<detail::FutureState<void>> apply_async(UpdateRequest request);
  /// Runs `work` on the caller's thread in the place of an update, so it may read rows and change them with no other
  /// update in between. Its reads must not wait for pending updates. It may `edit` a companion of the table too.
  void edit(const std::function<void(Editor&)>& work);
  /// As Feature's methods.
  void flush();
  void close();
  void require_open() const;
  [[nodiscard]] bool is_open() const { return !closed_; }

  [[nodiscard]] bool has_pending() const { return pending_ > 0; }
  /// Blocks until the updates issued so far are in every tier.
  void wait_for_pending();
  /// The same, and then runs `work` while no update does.
  void run_between_updates(const std::function<void()>& work);
  /// Runs `start` in the background once the updates issued so far are in every tier. What it throws goes to
  /// `fail`.
  void start_later(const void* owner, std::function<void()> start, Completion fail);
  /// Drops the owner's tasks that have not started, and waits for one that has.
  void cancel(const void* owner) noexcept;

  /// Listeners hear of each update in the order in which they were added, so a cache does after its fallback.
  void add_listener(UpdateListener& listener);
  /// For one that needs no place in that order, and must hear only of the updates that are issued from now on.
  void add_listener_after_pending(UpdateListener& listener);
  void remove_listener(UpdateListener& listener) noexcept;

 private:
  class Outcome;

  State& state();
  /// Only from a task.
  void write(State& state, const UpdateRequest& request);
  /// Runs `work` as a task, and then throws the first error that nobody has seen.
  void settle(const std::function<void()>& work);

  UpdateTarget& target_;
  std::atomic<int64_t> pending_ = 0;
  std::atomic<bool> closed_ = false;
  /// A forked child has no thread, no tasks and no cache that works.
  ProcessLocal<State> state_;
};

}  // namespace featcache
