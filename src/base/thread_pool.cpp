#include "base/thread_pool.h"

#include "base/fail.h"
#include "base/limits.h"
#include "base/stopwatch.h"
#include "base/thread_affinity.h"

namespace featcache {
namespace {

thread_local bool started_by_library = false;

}  // namespace

std::thread start_thread(Task body) try {
  ThreadAffinity& affinity = ThreadAffinity::of_process();
  return std::thread([body = std::move(body), &affinity, entry = ThreadAffinity::Entry(1)]() mutable {
    started_by_library = true;
    const ThreadAffinity::Member member(affinity, entry);
    run_unattended(body);
  });
} catch (const std::system_error& error) {
  fail<MemoryError>("cannot start a thread: {}; {}", error.code().message(), limits_on_threads());
}

bool is_library_thread() { return started_by_library; }

std::atomic<int64_t>& background_errors() {
  static std::atomic<int64_t> count = 0;
  return count;
}

void linger_until(const std::function<bool()>& test) {
  constexpr double kSeconds = 100e-6;
  for (const Stopwatch clock; !test() && clock.seconds() < kSeconds;) std::this_thread::yield();
}

ThreadPool::~ThreadPool() {
  std::vector<std::thread> threads;
  {
    const Lock lock(mutex_);
    stopped_ = true;
    threads.swap(threads_);
  }
  changed_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::add_thread() {
  threads_.reserve(threads_.size() + 1);  // A running thread must not be dropped.
  threads_.push_back(start_thread([this] { work(); }));
  ++idle_;
}

void ThreadPool::grow_to(int threads) {
  const Lock lock(mutex_);
  while (std::ssize(threads_) < threads) add_thread();
}

void ThreadPool::post(Task task, bool linger) {
  {
    const Lock lock(mutex_);
    if (tasks_.size() >= idle_ && std::ssize(threads_) < most_threads_) {
      try {
        add_thread();
      } catch (...) {
        if (threads_.empty()) throw;  // Otherwise the task only starts later.
      }
    }
    tasks_.push_back({std::move(task), linger});
    if (++queued_ <= lingering_) return;
  }
  changed_.notify_one();
}

// The lock is taken again by trying, which the analysis cannot follow. Sleeping on it would cost what lingering saves.
void ThreadPool::linger() FEATCACHE_LOCKING(no_thread_safety_analysis) {
  ++lingering_;
  mutex_.unlock();
  bool locked = false;
  linger_until([&]()
                   FEATCACHE_LOCKING(no_thread_safety_analysis) { return locked = queued_ > 0 && mutex_.try_lock(); });
  if (!locked) mutex_.lock();
  --lingering_;
}

void ThreadPool::work() {
  const Lock lock(mutex_);
  for (;;) {
    while (!stopped_ && tasks_.empty()) changed_.wait(mutex_);
    if (stopped_) return;
    Queued next = std::move(tasks_.front());
    tasks_.pop_front();
    --queued_;
    --idle_;
    {
      const Unlock unlock(mutex_);
      run_unattended(std::exchange(next.task, nullptr));
    }
    ++idle_;
    if (next.linger && tasks_.empty()) linger();
  }
}

struct TaskGroup::State {
  Mutex mutex;
  Condition task_ended;
  int64_t running GUARDED_BY(mutex) = 0;
  bool closed GUARDED_BY(mutex) = false;

  void run(Task task) {
    const Lock lock(mutex);
    if (closed) return;
    ++running;
    {
      const Unlock unlock(mutex);
      run_unattended(std::exchange(task, nullptr));
    }
    --running;
    task_ended.notify_all();
  }
};

TaskGroup::TaskGroup(ThreadPool& threads) : threads_(threads), state_(std::make_shared<State>()) {}

TaskGroup::~TaskGroup() {
  State& state = *state_;
  const Lock lock(state.mutex);
  state.closed = true;
  while (state.running > 0) state.task_ended.wait(state.mutex);
}

void TaskGroup::post(Task task) {
  threads_.post([state = state_, task = std::move(task)]() mutable { state->run(std::exchange(task, nullptr)); });
}

}  // namespace featcache
