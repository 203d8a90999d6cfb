// A mutex whose rules clang's thread-safety analysis checks, as part of the lint. Other compilers ignore the
// annotations. The analysis takes a lambda for a function of its own, which is why conditions are waited for in loops.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#ifdef __clang__
#define FEATCACHE_LOCKING(rule) __attribute__((rule))
#else
#define FEATCACHE_LOCKING(rule)
#endif

/// On a member: it may be used only with the mutex held.
#define GUARDED_BY(mutex) FEATCACHE_LOCKING(guarded_by(mutex))
/// On a function: its caller must hold the mutex.
#define REQUIRES(mutex) FEATCACHE_LOCKING(requires_capability(mutex))
/// On a function that takes the mutex, or calls code of others that may: its caller must not hold it.
#define EXCLUDES(mutex) FEATCACHE_LOCKING(locks_excluded(mutex))

namespace featcache {

class FEATCACHE_LOCKING(capability("mutex")) Mutex {
 public:
  void lock() FEATCACHE_LOCKING(acquire_capability()) { native_.lock(); }
  void unlock() FEATCACHE_LOCKING(release_capability()) { native_.unlock(); }
  [[nodiscard]] bool try_lock() FEATCACHE_LOCKING(try_acquire_capability(true)) { return native_.try_lock(); }
  /// Tells the analysis what it cannot see: that this code runs on behalf of a caller who holds the mutex.
  void assume_held() const FEATCACHE_LOCKING(assert_capability(this)) {}

 private:
  friend class Condition;
  std::mutex native_;
};

/// Holds the mutex while it lives.
class FEATCACHE_LOCKING(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) FEATCACHE_LOCKING(acquire_capability(mutex)) : mutex_(mutex) { mutex.lock(); }
  Lock(Mutex& mutex, std::adopt_lock_t /*held*/) REQUIRES(mutex) : mutex_(mutex) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() FEATCACHE_LOCKING(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

/// Lets go of a held mutex while it lives.
class FEATCACHE_LOCKING(scoped_lockable) Unlock {
 public:
  explicit Unlock(Mutex& mutex) FEATCACHE_LOCKING(release_capability(mutex)) : mutex_(mutex) { mutex.unlock(); }
  Unlock(const Unlock&) = delete;
  Unlock& operator=(const Unlock&) = delete;
  ~Unlock() FEATCACHE_LOCKING(release_capability()) { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

/// A condition variable. A wait may end without a reason.
class Condition {
 public:
  void wait(Mutex& mutex) REQUIRES(mutex) {
    std::unique_lock held(mutex.native_, std::adopt_lock);
    native_.wait(held);
    held.release();
  }

  /// Returns false if the time ran out.
  bool wait_for(Mutex& mutex, std::chrono::milliseconds longest) REQUIRES(mutex) {
    std::unique_lock held(mutex.native_, std::adopt_lock);
    const std::cv_status status = native_.wait_for(held, longest);
    held.release();
    return status == std::cv_status::no_timeout;
  }

  void notify_one() { native_.notify_one(); }
  void notify_all() { native_.notify_all(); }

 private:
  std::condition_variable native_;
};

}  // namespace featcache
