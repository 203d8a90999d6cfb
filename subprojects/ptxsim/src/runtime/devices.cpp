#include "runtime/devices.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

#include "runtime/failure.hpp"

namespace ptxsim {
namespace {

constexpr int kDefaultCapability = 80;

struct Multiprocessor {
  int shared_kib;
  int threads;
  int blocks;
};

Multiprocessor multiprocessor_of(int capability) {
  if (capability < 75) return {96, 2048, 32};
  if (capability == 75) return {64, 1024, 16};
  if (capability == 80) return {164, 2048, 32};
  if (capability >= 90 && capability < 110) return {228, 2048, 32};
  return {100, 1536, 16};
}

cudaDeviceProp make_properties(int device) {
  const int capability = capability_of(device);
  const Multiprocessor multiprocessor = multiprocessor_of(capability);
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "ptxsim (simulated) sm_%d", capability);
  properties.uuid.bytes[0] = static_cast<char>(device + 1);
  properties.pciBusID = device + 1;
  properties.major = capability / 10;
  properties.minor = capability % 10;
  properties.totalGlobalMem = settings().device_bytes;
  properties.totalConstMem = 64 << 10;
  properties.l2CacheSize = 4 << 20;
  properties.memoryBusWidth = 256;
  properties.memPitch = 0x7fffffff;

  properties.multiProcessorCount = kMultiprocessors;
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  std::ranges::copy(std::array{1024, 1024, 64}, properties.maxThreadsDim);
  std::ranges::copy(std::array{0x7fffffff, 65535, 65535}, properties.maxGridSize);
  properties.maxThreadsPerMultiProcessor = multiprocessor.threads;
  properties.maxBlocksPerMultiProcessor = multiprocessor.blocks;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 64 << 10;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerMultiprocessor = multiprocessor.shared_kib << 10;
  properties.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
  properties.sharedMemPerBlockOptin = properties.sharedMemPerMultiprocessor - properties.reservedSharedMemPerBlock;

  properties.asyncEngineCount = 2;
  properties.concurrentKernels = properties.streamPrioritiesSupported = 1;
  properties.unifiedAddressing = properties.managedMemory = properties.concurrentManagedAccess = 1;
  properties.canMapHostMemory = properties.hostRegisterSupported = properties.canUseHostPointerForRegisteredMem = 1;
  return properties;
}

}  // namespace

int device_count() {
  const auto& capabilities = settings().capabilities;
  return capabilities ? static_cast<int>(capabilities->size()) : 1;
}

int capability_of(int device) {
  const auto& capabilities = settings().capabilities;
  return capabilities ? (*capabilities)[device] : kDefaultCapability;
}

const cudaDeviceProp& properties_of(int device) {
  static const auto* const all = [] {
    auto* properties = new std::vector<cudaDeviceProp>;
    for (int i = 0; i < device_count(); ++i) properties->push_back(make_properties(i));
    return properties;
  }();
  require(device >= 0 && device < device_count(), cudaErrorInvalidDevice);
  return (*all)[device];
}

}  // namespace ptxsim
