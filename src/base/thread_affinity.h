#pragma once

#include <pthread.h>
#include <sched.h>

#include <list>
#include <optional>
#include <vector>

#include "base/mutex.h"

namespace featcache {

/// Keeps the library's threads on the CPUs next to the process's GPU. It never touches a thread of the user's, and
/// never leaves the CPUs that the process was given. Any thread may call any method.
class ThreadAffinity {
 public:
  static ThreadAffinity& of_process();

  /// Says that the process uses a GPU which is next to these CPUs. The threads keep to them, until it uses one that is
  /// next to others. Returns how many CPUs the threads are now confined to, or nothing if they are not.
  std::optional<int> note_gpu_near(const std::vector<int>& cpus);

  /// Made by whoever starts a thread, as it needs memory, and then handed to `Member`.
  using Entry = std::list<pthread_t>;
  /// Counts the calling thread among the library's while it lives.
  class Member {
   public:
    /// The entry has one element.
    Member(ThreadAffinity& affinity, Entry& entry) noexcept;
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

   private:
    ThreadAffinity& affinity_;
    Entry::iterator place_;
  };

 private:
  Mutex mutex_;
  Entry threads_ GUARDED_BY(mutex_);
  /// Those next to the first GPU.
  std::vector<int> near_cpus_ GUARDED_BY(mutex_);
  bool has_distant_gpus_ GUARDED_BY(mutex_) = false;
  /// What each thread is set to. Empty until there is a GPU.
  std::optional<cpu_set_t> cpus_ GUARDED_BY(mutex_);
};

}  // namespace featcache
