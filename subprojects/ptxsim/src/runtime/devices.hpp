// The simulated devices and their limits.
#pragma once

#include <cuda_runtime_api.h>

namespace ptxsim {

/// Few, so that kernels which size their grids by it stay quick and still stride.
constexpr int kMultiprocessors = 2;

int device_count();

/// 80 for compute capability 8.0.
int capability_of(int device);

/// Fails with cudaErrorInvalidDevice if there is no such device.
const cudaDeviceProp& properties_of(int device);

}  // namespace ptxsim
