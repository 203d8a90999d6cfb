#include "runtime/cuda_error.h"

#include "base/fail.h"
#include "build_config.h"
#include "runtime/cuda.h"

namespace featcache::cuda {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string explain_driver() {
  const auto [runtime, driver] = versions();
  if (driver.empty())
    return fmt::format("no NVIDIA driver was found; install one for CUDA {}, or start the container with --gpus",
                       runtime);
  return fmt::format(
      "the NVIDIA driver supports CUDA {}, but this build uses CUDA {}; update the driver, or build featcache with a "
      "toolkit that is no newer than the driver",
      driver, runtime);
}

std::string explain_architecture() {
  constexpr int kOldestArchitecture = CUDART_VERSION >= 13000 ? 75 : 50;
  int device = 0;
  cudaDeviceProp properties{};
  if (cudaGetDevice(&device) != cudaSuccess || cudaGetDeviceProperties(&properties, device) != cudaSuccess) {
    return "this build holds no code for the device, only for " FEATCACHE_CUDA_CODE;
  }
  const int architecture = properties.major * 10 + properties.minor;
  const std::string cure =
      architecture >= kOldestArchitecture
          ? fmt::format("build with -Dgpu_archs={},{}", FEATCACHE_GPU_ARCHS, architecture)
          : fmt::format("CUDA {} cannot build for it, as it starts at sm_{}; use an older toolkit or another device",
                        version_text(CUDART_VERSION), kOldestArchitecture);
  return fmt::format("cuda:{} ({}) has compute capability {}.{}, but this build holds code for {}; {}", device,
                     static_cast<const char*>(properties.name), properties.major, properties.minor, FEATCACHE_CUDA_CODE,
                     cure);
}

}  // namespace

Versions versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return {version_text(CUDART_VERSION), driver > 0 ? version_text(driver) : ""};
}

std::string explain(cudaError_t code) {
  switch (code) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion: return explain_driver();
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction: return explain_architecture();
    case cudaErrorNoDevice: return "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case cudaErrorStubLibrary:
      return "the toolkit's stub of libcuda was loaded in place of the driver; take its folder out of LD_LIBRARY_PATH";
    case cudaErrorSystemDriverMismatch:
      return "the NVIDIA kernel module and libcuda have different versions; reboot, or reinstall the driver";
    case cudaErrorDevicesUnavailable:
      return "the GPU is in exclusive mode and in use; stop the other process or choose another device";
    case cudaErrorInitializationError:
      return "CUDA could not start, as happens in a child forked after its parent used it; start the child with spawn";
    case cudaErrorMemoryAllocation: return "out of memory; use a smaller cache or smaller batches";
    case cudaErrorInvalidResourceHandle: return "the stream was destroyed or belongs to another device";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorAssert:
      return fmt::format(
          "a kernel of this process failed ({}); the device is unusable until the process restarts, and "
          "compute-sanitizer can find the kernel",
          cudaGetErrorString(code));
    default:
      return fmt::format("{} ({}); `featcache doctor` examines the driver and the devices", cudaGetErrorString(code),
                         cudaGetErrorName(code));
  }
}

void raise(cudaError_t code, const std::string& doing) {
  const std::string cause = explain(code);
  cudaGetLastError();  // Or the next launch, ours or the caller's, would report it again.
  if (code == cudaErrorMemoryAllocation) fail<MemoryError>("cannot {}: {}", doing, cause);
  fail<DeviceError>("cannot {}: {}", doing, cause);
}

}  // namespace featcache::cuda
