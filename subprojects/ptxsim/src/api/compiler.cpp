// What the code that nvcc generates calls, to register kernels and to launch them with <<<>>>.
#include <array>

#include "runtime/failure.hpp"
#include "runtime/programs.hpp"

using namespace ptxsim;

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

// A stack, because the arguments of one launch may launch others. It has no destructor, so static destructors can
// launch.
thread_local constinit std::array<Configuration, 8> configurations{};
thread_local size_t configuration_count = 0;

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) { return static_cast<void**>(register_module(wrapper)); }

void __cudaRegisterFunction(void** module, const char* stub, char* /*device_function*/, const char* symbol,
                            int /*thread_limit*/, uint3* /*thread*/, uint3* /*block*/, dim3* /*block_size*/,
                            dim3* /*grid_size*/, int* /*warp_size*/) {
  register_function(static_cast<void*>(module), stub, symbol);
}

// Variables are placed when a kernel that uses them is decoded, and modules are kept until the process ends.
void __cudaRegisterVar(void** /*module*/, char* /*host_variable*/, char* /*device_variable*/, const char* /*symbol*/,
                       int /*external*/, size_t /*bytes*/, int /*constant*/, int /*global*/) {}
void __cudaRegisterFatBinaryEnd(void** /*module*/) {}
void __cudaUnregisterFatBinary(void** /*module*/) {}
char __cudaInitModule(void** /*module*/) { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  if (configuration_count == configurations.size()) unsupported("launches nested this deeply");
  configurations[configuration_count++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  if (configuration_count == 0) return cudaErrorMissingConfiguration;
  const Configuration& configuration = configurations[--configuration_count];
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

}  // extern "C"
