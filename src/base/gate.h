#pragma once

#include <memory>

#include "base/mutex.h"
#include "base/threads.h"

namespace featcache {

/// Lets the completions of background work call into an object that may be destroyed first. The object closes its gate
/// before its members go. Copies share one gate, and any thread may call any method.
class Gate {
 public:
  /// As the function of that name, but the work is dropped if the gate is closed before it starts.
  template <class Work>
  void run_on_worker(const Work& work) const noexcept {
    featcache::run_on_worker([state = state_, work] {
      {
        const Lock lock(state->mutex);
        if (state->closed) return;
        ++state->running;
      }
      run_unattended(work);
      const Lock lock(state->mutex);
      if (--state->running == 0) state->idle.notify_all();
    });
  }

  /// Waits for the work that has started.
  void close() const {
    const Lock lock(state_->mutex);
    state_->closed = true;
    while (state_->running > 0) state_->idle.wait(state_->mutex);
  }

 private:
  struct State {
    Mutex mutex;
    Condition idle;
    bool closed GUARDED_BY(mutex) = false;
    int running GUARDED_BY(mutex) = 0;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace featcache
