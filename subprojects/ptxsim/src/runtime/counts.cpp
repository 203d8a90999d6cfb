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
  std::map<std::string_view, uint64_t> functions;
  std::map<int, uint64_t> devices;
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
  total.warp_instructions += part.warp_instructions;
  total.longest_load_chain = std::max(total.longest_load_chain, part.longest_load_chain);
  total.bus_bytes += part.bus_bytes;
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

void count_call(uint64_t PtxsimCallCounts::* which, uint64_t amount) {
  const std::lock_guard lock(counts().mutex);
  counts().calls.*which += amount;
  thread_calls().*which += amount;
}

void count_function(std::string_view name, int device) {
  constexpr std::string_view kWithoutContext[] = {"cudaGetDevice",           "cudaGetDeviceCount",
                                                  "cudaGetDeviceProperties", "cudaDeviceGetAttribute",
                                                  "cudaGetLastError",        "cudaPeekAtLastError"};
  count_call(&PtxsimCallCounts::calls);
  const std::lock_guard lock(counts().mutex);
  ++counts().functions[name];
  if (std::ranges::count(kWithoutContext, name) == 0) ++counts().devices[device];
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
    std::fprintf(stderr,
                 "ptxsim: %s\n  %lu launches, %lu thread-instructions, %lu atomics\n"
                 "  %lu warp instructions, a longest chain of %lu loads, %lu bytes over the bus\n",
                 abbreviate(name).c_str(), kernel.launches, kernel.thread_instructions, kernel.atomics,
                 kernel.warp_instructions, kernel.longest_load_chain, kernel.bus_bytes);
    print_traffic("loads", kernel.loads);
    print_traffic("stores", kernel.stores);
  }
  for (const auto& [name, count] : counts().functions)
    std::fprintf(stderr, "ptxsim: %lu calls of %s\n", count, std::string(name).c_str());
  const PtxsimCallCounts& calls = counts().calls;
  std::fprintf(stderr, "ptxsim: %lu calls, %lu memsets, %lu bytes copied over the bus\n", calls.calls, calls.memsets,
               calls.bus_bytes);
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
  counts().functions.clear();
  counts().devices.clear();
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

uint64_t ptxsim_calls_named(const char* name_part) {
  const std::lock_guard lock(counts().mutex);
  uint64_t total = 0;
  for (const auto& [name, count] : counts().functions) {
    if (name.find(name_part) != std::string_view::npos) total += count;
  }
  return total;
}

uint64_t ptxsim_calls_on_device(int device) {
  const std::lock_guard lock(counts().mutex);
  return counts().devices[device];
}
