#include "runtime/cuda_error.h"

namespace featcache::cuda {
namespace {

__global__ void probe() {}

}  // namespace

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, probe);
}

}  // namespace featcache::cuda
