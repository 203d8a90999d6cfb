#include "base/serial_queue.h"

#include <algorithm>

#include "base/completion.h"
#include "runtime/cuda.h"

namespace featcache {

SerialQueue::~SerialQueue() {
  std::unique_lock lock(mutex_);
  front_changed_.wait(lock, [this] { return entries_.empty(); });
  stopping_ = true;
  lock.unlock();
  work_ready_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void SerialQueue::post(Task task, const void* owner) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  entries_.push_back({std::move(task), owner});
  if (entries_.size() == 1) work_ready_.notify_one();
}

void SerialQueue::run(const Task& task) {
  std::unique_lock lock(mutex_);
  const char ticket = 0;
  entries_.push_back({nullptr, &ticket});
  front_changed_.wait(lock, [&] { return entries_.front().owner == &ticket; });
  lock.unlock();
  const std::exception_ptr error = error_of(task);
  lock.lock();
  finish_front();
  if (error) std::rethrow_exception(error);
}

void SerialQueue::cancel(const void* owner) {
  std::list<Entry> dropped;  // Before the lock, as what tasks hold may be slow to destroy.
  std::unique_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->owner == owner && entry != entries_.begin()) dropped.splice(dropped.end(), entries_, entry);
  }
  front_changed_.wait(lock, [&] { return entries_.empty() || entries_.front().owner != owner; });
}

bool SerialQueue::is_own_thread() {
  const std::lock_guard lock(mutex_);
  return thread_.get_id() == std::this_thread::get_id();
}

void SerialQueue::work() {
  cuda::adopt_thread();
  std::unique_lock lock(mutex_);
  for (;;) {
    work_ready_.wait(lock, [this] { return stopping_ || (!entries_.empty() && entries_.front().task); });
    if (stopping_) return;
    Task task = std::exchange(entries_.front().task, nullptr);
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    finish_front();
  }
}

void SerialQueue::finish_front() {
  entries_.pop_front();
  front_changed_.notify_all();
  if (!entries_.empty() && entries_.front().task) work_ready_.notify_one();
}

}  // namespace featcache
