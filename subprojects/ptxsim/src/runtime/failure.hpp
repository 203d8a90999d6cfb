// How a runtime function fails.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "report.hpp"
#include "settings.hpp"

namespace ptxsim {

/// Thrown to make the current runtime function return `code`.
struct Failure {
  cudaError_t code;
};

/// For failures that a correct program can meet, such as running out of memory.
inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) throw Failure{otherwise};
}

/// For failures that only a bug can cause. Hardware would return `code`, which programs often ignore.
[[noreturn]] inline void misuse(cudaError_t code, const std::string& message) {
  if (settings().misuse_returns_error) throw Failure{code};
  fault(message);
}

}  // namespace ptxsim
