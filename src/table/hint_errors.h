#pragma once

#include <atomic>
#include <exception>
#include <string>

#include "base/completion.h"
#include "base/mutex.h"
#include "featcache/feature.h"

namespace featcache {

/// A tier's errors in work that is done only for speed. Nobody waits for such work, so without this count a broken
/// lookahead would only look slow. Any thread may call any method.
class HintErrors {
 public:
  /// Null is no error.
  void add(const std::exception_ptr& error) noexcept {
    if (!error) return;
    const Lock lock(mutex_);
    last_ = error;
    ++count_;
  }

  /// Runs the work, and counts what it throws.
  template <class Work>
  void attempt(const Work& work) noexcept {
    add(error_of(work));
  }

  void report(TierStats& stats) const {
    if (count_ == 0) return;
    const Lock lock(mutex_);
    stats.hint_errors = count_;
    try {
      std::rethrow_exception(last_);
    } catch (const std::exception& error) {
      stats.last_hint_error = error.what();
    }
  }

 private:
  mutable Mutex mutex_;
  std::atomic<int64_t> count_ = 0;
  std::exception_ptr last_ GUARDED_BY(mutex_);
};

}  // namespace featcache
