#include "runtime/counts.hpp"

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>

#include "report.hpp"

namespace ptxsim {
namespace {

struct Counts {
  std::mutex mutex;
  uint64_t generation = 0;
  PtxsimCallCounts calls{};
  std::map<std::string, PtxsimKernelCounts> kernels;
};

Counts& counts() {
  static auto* const instance = new Counts;
  return *instance;
}

// A reset cannot reach other threads' counts, so each thread clears its own when it notices one.
PtxsimCallCounts& thread_calls() {
  thread_local PtxsimCallCounts calls{};
  thread_local uint64_t generation = 0;
  if (generation != counts().generation) calls = {};
  generation = counts().generation;
  return calls;
}

void add(PtxsimTraffic& total, const PtxsimTraffic& part) {
  total.accesses += part.accesses;
  total.accesses_16_byte += part.accesses_16_byte;
  total.widest_bytes = std::max(total.widest_bytes, part.widest_bytes);
  total.sectors += part.sectors;
  total.useful_bytes += part.useful_bytes;
}

void add(PtxsimKernelCounts& total, const PtxsimKernelCounts& part) {
  total.launches += part.launches;
  total.thread_instructions += part.thread_instructions;
  total.atomics += part.atomics;
  add(total.loads, part.loads);
  add(total.stores, part.stores);
}

void print_traffic(const char* label, const PtxsimTraffic& traffic) {
  if (traffic.sectors == 0) return;
  std::fprintf(stderr, "  %s: %lu useful bytes in %lu sectors (%.1f%%), at most %lu bytes wide\n", label,
               traffic.useful_bytes, traffic.sectors, 100.0 * traffic.useful_bytes / (32.0 * traffic.sectors),
               traffic.widest_bytes);
}

}  // namespace

void count_call(uint64_t PtxsimCallCounts::* which) {
  const std::lock_guard lock(counts().mutex);
  ++(counts().calls.*which);
  ++(thread_calls().*which);
}

uint64_t count_launch(const std::string& kernel) {
  count_call(&PtxsimCallCounts::launches);
  const std::lock_guard lock(counts().mutex);
  ++counts().kernels[kernel].launches;
  return counts().generation;
}

void count_run(const std::string& kernel, uint64_t generation, const PtxsimKernelCounts& run) {
  const std::lock_guard lock(counts().mutex);
  if (generation == counts().generation) add(counts().kernels[kernel], run);
}

void print_counts() {
  const std::lock_guard lock(counts().mutex);
  for (const auto& [name, kernel] : counts().kernels) {
    std::fprintf(stderr, "ptxsim: %s\n  %lu launches, %lu thread-instructions, %lu atomics\n", abbreviate(name).c_str(),
                 kernel.launches, kernel.thread_instructions, kernel.atomics);
    print_traffic("loads", kernel.loads);
    print_traffic("stores", kernel.stores);
  }
  const PtxsimCallCounts& calls = counts().calls;
  std::fprintf(stderr,
               "ptxsim: %lu launches, %lu copies, %lu device allocations, %lu pinned allocations, "
               "%lu host synchronisations\n",
               calls.launches, calls.copies, calls.device_allocations, calls.pinned_allocations,
               calls.synchronisations);
}

}  // namespace ptxsim

using ptxsim::counts;

void ptxsim_reset_counts() {
  const std::lock_guard lock(counts().mutex);
  ++counts().generation;
  counts().calls = {};
  counts().kernels.clear();
}

PtxsimKernelCounts ptxsim_kernel_counts(const char* name_part) {
  const std::lock_guard lock(counts().mutex);
  PtxsimKernelCounts total{};
  for (const auto& [name, kernel] : counts().kernels) {
    if (name.find(name_part) != std::string::npos) ptxsim::add(total, kernel);
  }
  return total;
}

PtxsimCallCounts ptxsim_process_counts() {
  const std::lock_guard lock(counts().mutex);
  return counts().calls;
}

PtxsimCallCounts ptxsim_thread_counts() {
  const std::lock_guard lock(counts().mutex);
  return ptxsim::thread_calls();
}
