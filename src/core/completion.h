#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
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
