// Collects what include/ptxsim/counters.h reports. Thread-safe, and independent of the runtime's lock.
#pragma once

#include <cstdint>
#include <string>

#include "ptxsim/counters.h"

namespace ptxsim {

void count_call(uint64_t PtxsimCallCounts::* which);

/// Counts a launch as it is queued. Pass the result to count_run.
uint64_t count_launch(const std::string& kernel);

/// Adds what a launch did, unless the counts have been reset since it was queued.
void count_run(const std::string& kernel, uint64_t generation, const PtxsimKernelCounts& run);

/// Writes the report of PTXSIM_STATS to stderr.
void print_counts();

}  // namespace ptxsim
