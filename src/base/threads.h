// The CPU's workers, and parallel loops on them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/thread_pool.h"

namespace featcache {

/// The process's `num_threads()` workers. Their tasks must not wait for other tasks.
ThreadPool& cpu_workers();

/// As `ThreadAffinity::note_gpu_near`. Unless the user has set `num_threads`, that is then at most the number of CPUs
/// that the threads may use.
void keep_threads_near_gpu(const std::vector<int>& cpus);

/// Leaves the work to a worker or, if there is no memory or thread for that, does it at once.
template <class Work>
void run_on_worker(const Work& work) noexcept {
  if (error_of([&] { cpu_workers().post(work); })) run_unattended(work);
}

using RangeWork = std::function<void(int64_t, int64_t)>;

/// Calls `body(begin, end)` on ranges of `grain` items that cover [0, count), on this thread and on idle workers.
/// If calls throw, it rethrows the error of the earliest range.
void parallel_for(int64_t count, int64_t grain, const RangeWork& body);
/// The same, and `then` follows `body` for each range: in their order and one at a time, while the other threads go on.
void parallel_for(int64_t count, int64_t grain, const RangeWork& body, const RangeWork& then);

}  // namespace featcache
