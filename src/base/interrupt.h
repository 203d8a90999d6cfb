// Lets a binding break off waits that can be given up at any moment, to honour Ctrl-C.
#pragma once

#include <chrono>

#include "base/mutex.h"

namespace featcache {

/// If a thread sets it, its waits call it now and then with no lock held, and it may throw. Blocking calls of features
/// wait on futures too, and cannot be given up, so set it only around `Future` and `Loader` calls, and jobs that call
/// `check_interrupt`.
extern thread_local void (*interrupt_check)();

/// For a long job that can be given up between its steps.
inline void check_interrupt() {
  if (interrupt_check != nullptr) interrupt_check();
}

/// As `Condition::wait`, so call it in a loop.
inline void wait_interruptibly(Condition& changed, Mutex& mutex) REQUIRES(mutex) {
  if (interrupt_check == nullptr) return changed.wait(mutex);
  if (changed.wait_for(mutex, std::chrono::milliseconds(50))) return;
  const Unlock unlock(mutex);
  interrupt_check();
}

}  // namespace featcache
