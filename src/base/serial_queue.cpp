#include "base/serial_queue.h"

#include <cassert>
#include <list>

namespace featcache {
namespace {

thread_local bool in_posted_task = false;

}  // namespace

/// Invariants: only the first entry can be running, and if the first entry is a posted task then a *runner* is queued
/// on the pool or at work. The runner shares the state, so a queue need not wait for one that has nothing left to do.
class SerialQueue::State : public std::enable_shared_from_this<State> {
 public:
  explicit State(ThreadPool& threads) : threads_(threads) {}

  void post(Task task, const void* owner) {
    std::list<Entry> entry;
    entry.push_back({std::move(task), owner});
    const Lock lock(mutex_);
    if (closed_) return;
    if (entries_.empty() && !has_runner_) queue_runner();
    entries_.splice(entries_.end(), entry);
  }

  void run(const Task& task) {
    const Lock lock(mutex_);
    const auto own = entries_.insert(entries_.end(), {.owner = this, .run_by_caller = true});
    while (own != entries_.begin()) front_changed_.wait(mutex_);
    std::exception_ptr error;
    {
      const Unlock unlock(mutex_);
      error = error_of(task);
    }
    entries_.pop_front();
    front_changed_.notify_all();
    if (is_posted_task_next() && !has_runner_ && !try_to_queue_runner()) run_posted_tasks();
    if (error) std::rethrow_exception(error);
  }

  void cancel(const void* owner, bool close) {
    std::list<Entry> dropped;  // Before the lock, as what tasks hold may be slow to destroy.
    const Lock lock(mutex_);
    closed_ |= close;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->owner == owner && !entry->running) dropped.splice(dropped.end(), entries_, entry);
    }
    front_changed_.notify_all();
    while (!entries_.empty() && entries_.front().owner == owner && entries_.front().running)
      front_changed_.wait(mutex_);
  }

  void wait_until_empty() {
    const Lock lock(mutex_);
    while (!entries_.empty()) front_changed_.wait(mutex_);
  }

 private:
  struct Entry {
    Task task = nullptr;
    const void* owner = nullptr;
    bool run_by_caller = false;
    bool running = false;
  };

  [[nodiscard]] bool is_posted_task_next() const REQUIRES(mutex_) {
    return !entries_.empty() && !entries_.front().run_by_caller;
  }

  void queue_runner() REQUIRES(mutex_) {
    threads_.post([self = shared_from_this()] {
      State& state = *self;
      const Lock lock(state.mutex_);
      state.run_posted_tasks();
    });
    has_runner_ = true;
  }

  bool try_to_queue_runner() REQUIRES(mutex_) {
    try {
      queue_runner();
      return true;
    } catch (...) {
      return false;
    }
  }

  void run_posted_tasks() REQUIRES(mutex_) {
    has_runner_ = true;
    while (is_posted_task_next()) {
      Entry& entry = entries_.front();
      assert(!entry.running);
      entry.running = true;
      {
        const Unlock unlock(mutex_);
        const bool was_in_task = std::exchange(in_posted_task, true);
        run_unattended(std::exchange(entry.task, nullptr));
        in_posted_task = was_in_task;
      }
      entries_.pop_front();
      front_changed_.notify_all();
      // A queue that is never empty must not keep others from the pool.
      if (is_posted_task_next() && threads_.has_backlog() && try_to_queue_runner()) return;
    }
    has_runner_ = false;
  }

  ThreadPool& threads_;
  Mutex mutex_;
  Condition front_changed_;
  std::list<Entry> entries_ GUARDED_BY(mutex_);
  bool has_runner_ GUARDED_BY(mutex_) = false;
  bool closed_ GUARDED_BY(mutex_) = false;
};

SerialQueue::SerialQueue(ThreadPool& threads) : state_(std::make_shared<State>(threads)) {}

SerialQueue::~SerialQueue() { wait_until_empty(); }

void SerialQueue::wait_until_empty() { state_->wait_until_empty(); }

void SerialQueue::post(Task task, const void* owner) { state_->post(std::move(task), owner); }

void SerialQueue::run(const Task& task) { state_->run(task); }

void SerialQueue::cancel(const void* owner) { state_->cancel(owner, false); }

void SerialQueue::close() { state_->cancel(nullptr, true); }

bool SerialQueue::is_in_task() { return in_posted_task; }

}  // namespace featcache
