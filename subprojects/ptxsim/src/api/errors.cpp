// The last error, and the names of errors. None of these starts the runtime.
#include <utility>

#include "runtime/counts.hpp"
#include "runtime/runtime.hpp"

using namespace ptxsim;

namespace {

struct Description {
  cudaError_t code;
  const char* name;
  const char* text;
};

#define DESCRIBE(code, text) {code, #code, text}
constexpr Description kDescriptions[] = {
    DESCRIBE(cudaSuccess, "no error"),
    DESCRIBE(cudaErrorInvalidValue, "invalid argument"),
    DESCRIBE(cudaErrorMemoryAllocation, "out of memory"),
    DESCRIBE(cudaErrorInitializationError, "initialization error"),
    DESCRIBE(cudaErrorCudartUnloading, "driver shutting down"),
    DESCRIBE(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    DESCRIBE(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    DESCRIBE(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    DESCRIBE(cudaErrorStubLibrary, "CUDA driver is a stub library"),
    DESCRIBE(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
    DESCRIBE(cudaErrorDevicesUnavailable, "CUDA-capable device(s) is/are busy or unavailable"),
    DESCRIBE(cudaErrorInvalidDeviceFunction, "invalid device function"),
    DESCRIBE(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    DESCRIBE(cudaErrorInvalidDevice, "invalid device ordinal"),
    DESCRIBE(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
    DESCRIBE(cudaErrorUnsupportedPtxVersion, "the provided PTX was compiled with an unsupported toolchain."),
    DESCRIBE(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    DESCRIBE(cudaErrorNotReady, "device not ready"),
    DESCRIBE(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    DESCRIBE(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    DESCRIBE(cudaErrorAssert, "device-side assert triggered"),
    DESCRIBE(cudaErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped"),
    DESCRIBE(cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
    DESCRIBE(cudaErrorMisalignedAddress, "misaligned address"),
    DESCRIBE(cudaErrorLaunchFailure, "unspecified launch failure"),
    DESCRIBE(cudaErrorNotPermitted, "operation not permitted"),
    DESCRIBE(cudaErrorNotSupported, "operation not supported"),
    DESCRIBE(cudaErrorSystemDriverMismatch, "system has unsupported display driver / cuda driver combination"),
    DESCRIBE(cudaErrorUnknown, "unknown error"),
};
#undef DESCRIBE

Description describe(cudaError_t code) {
  for (const Description& description : kDescriptions) {
    if (description.code == code) return description;
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

const char* cudaGetErrorName(cudaError_t error) { return describe(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return describe(error).text; }

cudaError_t cudaPeekAtLastError() {
  count_function(__func__, this_thread().device);
  return this_thread().last_error;
}

cudaError_t cudaGetLastError() {
  count_function(__func__, this_thread().device);
  return std::exchange(this_thread().last_error, cudaSuccess);
}
