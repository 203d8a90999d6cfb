// What only the simulator can tell. For tests that have called `enter_simulation`.
#pragma once

#include <dlfcn.h>
#include <ptxsim/counters.h>

#include <future>

#include "support/gpu.h"

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define FROM_SIMULATOR(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_DEFAULT, #function))

namespace featcache::test {

/// Waits for the current device first, so that no earlier kernel is counted.
inline void reset_counts() {
  check_cuda(cudaDeviceSynchronize());
  FROM_SIMULATOR(ptxsim_reset_counts)();
}

inline PtxsimCallCounts process_counts() { return FROM_SIMULATOR(ptxsim_process_counts)(); }
inline PtxsimCallCounts thread_counts() { return FROM_SIMULATOR(ptxsim_thread_counts)(); }

/// Of the kernels whose name contains `name`, once they have run. That wait adds to the counts of calls.
inline PtxsimKernelCounts kernel_counts(const char* name = "") {
  check_cuda(cudaDeviceSynchronize());
  return FROM_SIMULATOR(ptxsim_kernel_counts)(name);
}

/// Holds a stream back until it is opened or destroyed, like a long queue of a trainer's work.
class Gate {
 public:
  explicit Gate(const UserStream& stream) : stream_(stream) {
    const auto wait = [](void* gate) { static_cast<Gate*>(gate)->opened_.wait(); };
    check_cuda(cudaLaunchHostFunc(stream.handle(), wait, this));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() {
    open();
    cudaStreamSynchronize(stream_.handle());
  }

  void open() {
    if (!std::exchange(is_open_, true)) opener_.set_value();
  }

 private:
  const UserStream& stream_;
  bool is_open_ = false;
  std::promise<void> opener_;
  std::future<void> opened_ = opener_.get_future();
};

}  // namespace featcache::test
