// Prepares the main job's device and data, and runs it with each size of cache.
#pragma once

#include "bench/job.h"

namespace featcache::tools {

/// The job on one dataset, with a new host cache of each size. Those after the first are left out if they would take
/// more than half of the memory.
std::vector<JobResult> run_jobs(const JobOptions& options, const std::vector<Capacity>& host_caches);

/// The last epoch of the same job with the whole table in memory.
EpochResult run_from_memory(JobOptions options);

}  // namespace featcache::tools
