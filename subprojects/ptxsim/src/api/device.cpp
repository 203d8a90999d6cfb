// Versions, devices and their attributes.
#include "runtime/devices.hpp"
#include "runtime/runtime.hpp"

using namespace ptxsim;

namespace {

int attribute_of(const cudaDeviceProp& properties, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return properties.major;
    case cudaDevAttrComputeCapabilityMinor: return properties.minor;
    case cudaDevAttrMultiProcessorCount: return properties.multiProcessorCount;
    case cudaDevAttrWarpSize: return properties.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX: return properties.maxThreadsDim[0];
    case cudaDevAttrMaxBlockDimY: return properties.maxThreadsDim[1];
    case cudaDevAttrMaxBlockDimZ: return properties.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return properties.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return properties.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return properties.maxGridSize[2];
    case cudaDevAttrMaxThreadsPerMultiProcessor: return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return properties.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return properties.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return properties.regsPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return properties.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return properties.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return properties.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock: return properties.reservedSharedMemPerBlock;
    case cudaDevAttrTotalConstantMemory: return properties.totalConstMem;
    case cudaDevAttrMaxPitch: return properties.memPitch;
    case cudaDevAttrL2CacheSize: return properties.l2CacheSize;
    case cudaDevAttrGlobalMemoryBusWidth: return properties.memoryBusWidth;
    case cudaDevAttrPciBusId: return properties.pciBusID;
    case cudaDevAttrAsyncEngineCount: return properties.asyncEngineCount;
    case cudaDevAttrConcurrentKernels: return properties.concurrentKernels;
    case cudaDevAttrStreamPrioritiesSupported: return properties.streamPrioritiesSupported;
    case cudaDevAttrUnifiedAddressing: return properties.unifiedAddressing;
    case cudaDevAttrManagedMemory: return properties.managedMemory;
    case cudaDevAttrConcurrentManagedAccess: return properties.concurrentManagedAccess;
    case cudaDevAttrCanMapHostMemory: return properties.canMapHostMemory;
    case cudaDevAttrHostRegisterSupported: return properties.hostRegisterSupported;
    case cudaDevAttrCanUseHostPointerForRegisteredMem: return properties.canUseHostPointerForRegisteredMem;
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    case cudaDevAttrPciDeviceId:
    case cudaDevAttrPciDomainId:
    case cudaDevAttrIntegrated:
    case cudaDevAttrKernelExecTimeout:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrMemoryPoolsSupported:
    case cudaDevAttrPageableMemoryAccess:
    case cudaDevAttrHostNativeAtomicSupported:
    case cudaDevAttrHostRegisterReadOnlySupported: return 0;
    default: unsupported(format("device attribute %d", attribute));
  }
}

cudaError_t report_version(int* result, int version) {
  if (!result) return this_thread().last_error = cudaErrorInvalidValue;
  *result = version;
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaDriverGetVersion(int* version) { return report_version(version, settings().driver_version); }

cudaError_t cudaRuntimeGetVersion(int* version) { return report_version(version, CUDART_VERSION); }

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&](Runtime&) { set(count, device_count()); });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&](Runtime&) { set(device, this_thread().device); });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&](Runtime&) {
    require(device >= 0 && device < device_count(), cudaErrorInvalidDevice);
    this_thread().device = device;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call(__func__, [&](Runtime&) { set(properties, properties_of(device)); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call(__func__, [&](Runtime&) { set(value, attribute_of(properties_of(device), attribute)); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return call(__func__, [&](Runtime&) {
    require(std::min(device, peer) >= 0 && std::max(device, peer) < device_count(), cudaErrorInvalidDevice);
    set(can_access, 0);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__,
              [](Runtime& runtime) { runtime.synchronise(runtime.scheduler.device_frontier(this_thread().device)); });
}
