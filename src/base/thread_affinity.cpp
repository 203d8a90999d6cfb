#include "base/thread_affinity.h"

#include <unistd.h>

#include "base/process.h"

namespace featcache {

ThreadAffinity& ThreadAffinity::of_process() { return process_instance<ThreadAffinity>(); }

std::optional<int> ThreadAffinity::note_gpu_near(const std::vector<int>& cpus) {
  // The main thread's, as the caller may be a thread that is confined already.
  cpu_set_t given;
  if (sched_getaffinity(getpid(), sizeof given, &given) != 0) return std::nullopt;
  cpu_set_t near;
  CPU_ZERO(&near);
  for (const int cpu : cpus) {
    if (cpu < CPU_SETSIZE && CPU_ISSET(cpu, &given)) CPU_SET(cpu, &near);
  }

  const Lock lock(mutex_);
  if (near_cpus_.empty()) near_cpus_ = cpus;
  has_distant_gpus_ |= near_cpus_ != cpus;
  const bool confines = !has_distant_gpus_ && CPU_COUNT(&near) > 0;
  const cpu_set_t& wanted = cpus_.emplace(confines ? near : given);
  for (const pthread_t thread : threads_) pthread_setaffinity_np(thread, sizeof wanted, &wanted);
  return confines ? std::optional(CPU_COUNT(&near)) : std::nullopt;
}

ThreadAffinity::Member::Member(ThreadAffinity& affinity, Entry& entry) noexcept
    : affinity_(affinity), place_(entry.begin()) {
  *place_ = pthread_self();
  const Lock lock(affinity.mutex_);
  affinity.threads_.splice(affinity.threads_.end(), entry);
  if (affinity.cpus_) pthread_setaffinity_np(*place_, sizeof *affinity.cpus_, &*affinity.cpus_);
}

ThreadAffinity::Member::~Member() {
  const Lock lock(affinity_.mutex_);
  affinity_.threads_.erase(place_);
}

}  // namespace featcache
