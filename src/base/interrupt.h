// Lets a binding break off waits that can be given up at any moment, to honour Ctrl-C.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace featcache {

/// If a thread sets it, its waits call it now and then with no lock held, and it may throw. Blocking calls of features
/// wait on futures too, and cannot be given up, so set it only around `Future` and `Loader` calls.
extern thread_local void (*interrupt_check)();

template <class Done>
void wait_interruptibly(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, const Done& done) {
  if (interrupt_check == nullptr) return changed.wait(lock, done);
  while (!changed.wait_for(lock, std::chrono::milliseconds(50), done)) {
    lock.unlock();
    interrupt_check();
    lock.lock();
  }
}

}  // namespace featcache
