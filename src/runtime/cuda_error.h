// Turns CUDA's error codes into messages with a cause and a cure. Only for builds with CUDA.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace featcache::cuda {

std::string explain(cudaError_t code);

/// `doing` completes "cannot ...".
[[noreturn]] void raise(cudaError_t code, const std::string& doing);

inline void check(cudaError_t code, const char* doing) {
  if (code != cudaSuccess) raise(code, doing);
}

/// Asks the current device to load a kernel of this build, without launching it.
cudaError_t probe_kernels();

}  // namespace featcache::cuda
