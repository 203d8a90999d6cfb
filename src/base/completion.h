#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

namespace featcache {

/// Called once, on any thread, with null or the error. It must not throw or wait for other work.
using Completion = std::function<void(const std::exception_ptr&)>;

/// Calls `start` with a Completion, blocks until that is called, and throws its error.
template <class Start>
void await(const Start& start) {
  std::mutex mutex;
  std::condition_variable changed;
  bool done = false;
  std::exception_ptr failure;
  start([&](const std::exception_ptr& error) {
    const std::lock_guard lock(mutex);
    failure = error;
    done = true;
    changed.notify_one();
  });
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return done; });
  if (failure) std::rethrow_exception(failure);
}

/// A Completion that must be called `parts` times, and then calls `done` with the first error.
inline Completion joined(int64_t parts, Completion done) {
  struct Join {
    std::mutex mutex;
    int64_t open;
    Completion done;
    std::exception_ptr error;
  };
  const auto join = std::make_shared<Join>();
  join->open = parts;
  join->done = std::move(done);
  return [join](const std::exception_ptr& error) {
    std::unique_lock lock(join->mutex);
    if (!join->error) join->error = error;
    if (--join->open > 0) return;
    lock.unlock();
    std::exchange(join->done, nullptr)(std::exchange(join->error, nullptr));
  };
}

/// Runs `work`, and returns null or what it threw.
template <class Work>
std::exception_ptr error_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace featcache
