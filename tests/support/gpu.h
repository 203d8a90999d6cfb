#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "featcache/device.h"

namespace featcache::test {

void check_cuda(cudaError_t code);

/// A stream of the user's that does not synchronise with the default one. The destructor waits for it.
class UserStream {
 public:
  explicit UserStream(int device = 0);
  UserStream(const UserStream&) = delete;
  UserStream& operator=(const UserStream&) = delete;
  ~UserStream();

  operator Stream() const { return handle_; }
  [[nodiscard]] cudaStream_t handle() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

bool is_simulated();
/// Empty if it was not built.
std::string simulator_path();

/// For a test that needs a machine of its own: `if (!enter_simulation({"PTXSIM_DEVICES=80,90"})) return;`.
/// Runs the current test again in a new process with these settings, and returns true only in there.
bool enter_simulation(std::vector<std::string> settings);

}  // namespace featcache::test
