// Collects what include/ptxsim/counters.h reports. Thread-safe, and independent of the runtime's lock.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ptxsim/counters.h"

namespace ptxsim {

void count_call(uint64_t PtxsimCallCounts::* which, uint64_t amount = 1);

/// Counts a call of a runtime function that left `device` current. The name must last for ever.
void count_function(std::string_view name, int device);

/// Counts a launch as it is queued. Pass the result to count_run.
uint64_t count_launch(const std::string& kernel);

/// Adds what a launch did, unless the counts have been reset since it was queued.
void count_run(const std::string& kernel, uint64_t generation, const PtxsimKernelCounts& run);

/// Writes the report of PTXSIM_STATS to stderr.
void print_counts();

}  // namespace ptxsim
