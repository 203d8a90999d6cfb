// Launching kernels, and asking about them.
#include <cstring>

#include "interpreter/launch.hpp"
#include "runtime/counts.hpp"
#include "runtime/devices.hpp"
#include "runtime/programs.hpp"
#include "runtime/runtime.hpp"

using namespace ptxsim;

namespace {

Function& function_of(Runtime& runtime, const void* stub) {
  return load_function(stub, this_thread().device, runtime.memory);
}

const cudaDeviceProp& current_properties() { return properties_of(this_thread().device); }

size_t dynamic_shared_limit(const Function& function) {
  const int default_limit = current_properties().sharedMemPerBlock - function.kernel.static_shared_bytes;
  return function.max_dynamic_shared_bytes.value_or(std::max(default_limit, 0));
}

bool fits(dim3 size, const int (&limit)[3]) {
  const auto within = [](int64_t extent, int most) { return extent >= 1 && extent <= most; };
  return within(size.x, limit[0]) && within(size.y, limit[1]) && within(size.z, limit[2]);
}

void check_limits(const Function& function, dim3 grid, dim3 block, size_t shared_bytes) {
  const auto refuse = [&](cudaError_t code, const std::string& what) {
    misuse(code, "invalid launch: " + what + " for " + abbreviate(function.kernel.name));
  };
  if (!fits(grid, current_properties().maxGridSize)) {
    refuse(cudaErrorInvalidConfiguration, format("a grid of (%u,%u,%u) blocks", grid.x, grid.y, grid.z));
  }
  if (!fits(block, current_properties().maxThreadsDim) || block.x * block.y * block.z > function.kernel.max_threads) {
    refuse(cudaErrorInvalidConfiguration, format("a block of (%u,%u,%u) threads, where the limit is %u,", block.x,
                                                 block.y, block.z, function.kernel.max_threads));
  }
  if (function.kernel.static_shared_bytes > current_properties().sharedMemPerBlock) {
    refuse(cudaErrorInvalidValue, format("%u bytes of static shared memory", function.kernel.static_shared_bytes));
  }
  if (shared_bytes > dynamic_shared_limit(function)) {
    refuse(cudaErrorInvalidValue, format("%zu bytes of dynamic shared memory, where the limit is %zu,", shared_bytes,
                                         dynamic_shared_limit(function)));
  }
}

std::vector<std::byte> pack_parameters(const Kernel& kernel, void** arguments) {
  std::vector<std::byte> packed(kernel.parameter_bytes);
  for (const Extent& parameter : kernel.parameters) {
    require(arguments != nullptr);
    std::memcpy(&packed[parameter.offset], *arguments++, parameter.bytes);
  }
  return packed;
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream_handle) {
  return call(__func__, [&](Runtime& runtime) {
    const Function& function = function_of(runtime, stub);
    const Kernel& kernel = function.kernel;
    Stream& stream = runtime.stream(stream_handle);
    if (stream.device != this_thread().device) {
      misuse(cudaErrorInvalidResourceHandle,
             format("wrong device: a stream of device %d is used while device %d is current, to launch %s",
                    stream.device, this_thread().device, abbreviate(kernel.name).c_str()));
    }
    check_limits(function, grid, block, shared_bytes);

    // Each launch gets its own schedule, so that repeating one explores more of them.
    const uint64_t seed = settings().seed ? (settings().seed << 32) + runtime.scheduler.next_sequence() : 0;
    Launch launch{.kernel = &kernel,
                  .grid = {grid.x, grid.y, grid.z},
                  .block = {block.x, block.y, block.z},
                  .dynamic_shared_bytes = static_cast<uint32_t>(shared_bytes),
                  .parameters = pack_parameters(kernel, arguments),
                  .device = stream.device,
                  .next_allocation = runtime.memory.next_serial(),
                  .seed = seed};
    auto run = [&runtime, launch = std::move(launch), generation = count_launch(kernel.name)](Footprint& footprint) {
      count_run(launch.kernel->name, generation, run_kernel(launch, runtime.memory, footprint));
    };
    runtime.scheduler.enqueue(stream, {Operation::kWork, kernel.name, std::move(run)});
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** arguments) {
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttributeID id = config->attrs[i].id;
    const bool only_a_hint = id == cudaLaunchAttributeIgnore || id == cudaLaunchAttributePriority ||
                             id == cudaLaunchAttributeProgrammaticStreamSerialization;
    if (!only_a_hint) unsupported(format("launch attribute %d", id));
  }
  return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return call(__func__, [&](Runtime& runtime) {
    const Function& function = function_of(runtime, stub);
    set(attributes, {});
    attributes->ptxVersion = function.ptx_arch;  // CUB picks its tuning by this, so it must match the code that runs.
    attributes->binaryVersion = capability_of(this_thread().device);
    attributes->maxThreadsPerBlock = function.kernel.max_threads;
    attributes->sharedSizeBytes = function.kernel.static_shared_bytes;
    attributes->localSizeBytes = function.kernel.local_bytes;
    attributes->maxDynamicSharedSizeBytes = dynamic_shared_limit(function);
    attributes->numRegs = 32;  // Only ptxas knows. This many never limits occupancy.
  });
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return call(__func__, [&](Runtime& runtime) {
    Function& function = function_of(runtime, stub);
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
      unsupported(format("function attribute %d", attribute));
    require(value >= 0 && value + function.kernel.static_shared_bytes <= current_properties().sharedMemPerBlockOptin);
    function.max_dynamic_shared_bytes = value;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub, int threads,
                                                                   size_t shared_bytes, unsigned /*flags*/) {
  return call(__func__, [&](Runtime& runtime) {
    const Function& function = function_of(runtime, stub);
    const cudaDeviceProp& device = current_properties();
    require(threads > 0);
    set(blocks, 0);
    if (static_cast<uint32_t>(threads) > function.kernel.max_threads) return;
    if (shared_bytes > dynamic_shared_limit(function)) return;
    const int warps = (threads + kWarpSize - 1) / kWarpSize;
    const size_t shared = shared_bytes + function.kernel.static_shared_bytes + device.reservedSharedMemPerBlock;
    *blocks = std::min({device.maxBlocksPerMultiProcessor, device.maxThreadsPerMultiProcessor / kWarpSize / warps,
                        static_cast<int>(device.sharedMemPerMultiprocessor / std::max<size_t>(shared, 1))});
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub, int threads,
                                                          size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared_bytes, 0);
}
