// The runtime, its devices, and their memory.
#include "runtime/cuda.h"

#include <atomic>
#include <vector>

#include "base/completion.h"
#include "base/fail.h"
#include "base/limits.h"
#include "base/numa.h"
#include "base/process.h"
#include "base/threads.h"
#include "runtime/cuda_thread.h"
#include "runtime/pages.h"

namespace featcache::cuda {
namespace {

std::atomic<bool> started = false;

/// What the first CUDA call found.
struct Runtime {
  Runtime() {
    if (const cudaError_t code = cudaGetDeviceCount(&devices); code != cudaSuccess) {
      devices = 0;
      problem = explain(code);
      cudaGetLastError();
    }
    probed = std::vector<std::atomic<bool>>(devices);
    multiprocessors = std::vector<std::atomic<int>>(devices);
  }

  ProcessMark mark;
  int devices = 0;
  std::string problem = "there is no GPU";
  std::vector<std::atomic<bool>> probed;
  /// 0 until it is asked for.
  std::vector<std::atomic<int>> multiprocessors;
};

Runtime& runtime() {
  static auto* const instance = new Runtime();  // Outlives arrays in static storage.
  if (!started.load(std::memory_order_relaxed)) started = true;
  return *instance;
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "query the device");
  return value;
}

bool registered_memory_keeps_its_address() {
  for (int device = 0; device < device_count(); ++device) {
    if (attribute(cudaDevAttrHostRegisterSupported, device) == 0) return false;
    if (attribute(cudaDevAttrCanUseHostPointerForRegisteredMem, device) == 0) return false;
  }
  return true;
}

/// For a device that the process uses: moves the library's threads next to it, and returns its NUMA node. On a machine
/// with one node it does nothing.
std::optional<int> settle_near(int device) {
  const NumaLayout& machine = NumaLayout::of_machine();
  if (!machine.has_several_nodes()) return std::nullopt;
  const std::optional<int> node = machine.node_of_pci_device(pci_address(device));
  if (node) keep_threads_near_gpu(machine.cpus_by_node.at(*node));
  return node;
}

void check_pinned(cudaError_t code, int64_t bytes) {
  constexpr int64_t kRefusedBySomeDrivers = int64_t{512} << 30;
  if (code == cudaSuccess) return;
  const char* hint =
      bytes < kRefusedBySomeDrivers ? "" : " (some drivers pin less than 512 GiB at once, whatever is free)";
  raise(code, fmt::format("pin {} bytes of host memory{}", bytes, hint));
}

std::shared_ptr<std::byte> register_pages(const std::shared_ptr<std::byte>& pages, int64_t bytes) {
  check_pinned(cudaHostRegister(pages.get(), bytes, cudaHostRegisterPortable | cudaHostRegisterMapped), bytes);
  return {pages.get(), [pages](std::byte* block) { release([&] { return cudaHostUnregister(block); }); }};
}

}  // namespace

bool inherited() { return started && runtime().devices > 0 && runtime().mark.inherited(); }

int device_count() { return inherited() ? 0 : runtime().devices; }

void require_present(int device) {
  const Runtime& state = runtime();
  if (state.devices == 0) fail<DeviceError>("cannot use cuda:{}: {}", device, state.problem);
  if (inherited()) {
    fail<DeviceError>("cannot use cuda:{} in a child forked after CUDA had started; start the child with spawn",
                      device);
  }
  if (device < 0 || device >= state.devices) {
    fail<DeviceError>("cannot use cuda:{}: the last device is cuda:{}", device, state.devices - 1);
  }
}

void require_device(int device) {
  require_present(device);
  std::atomic<bool>& probed = runtime().probed[device];
  if (probed) return;
  const DeviceScope scope(device);
  if (const cudaError_t code = probe_kernels(); code != cudaSuccess) raise(code, fmt::format("use cuda:{}", device));
  settle_near(device);
  probed = true;
}

std::string pci_address(int device) {
  require_present(device);
  return fmt::format("{:04x}:{:02x}:{:02x}.0", attribute(cudaDevAttrPciDomainId, device),
                     attribute(cudaDevAttrPciBusId, device), attribute(cudaDevAttrPciDeviceId, device));
}

DeviceInfo device_info(int device) {
  require_present(device);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "query the device");
  return {properties.name, fmt::format("{}.{}", properties.major, properties.minor),
          static_cast<int64_t>(properties.totalGlobalMem)};
}

int multiprocessors() {
  const int device = current_device();
  std::atomic<int>& count = runtime().multiprocessors[device];
  if (count == 0) count = attribute(cudaDevAttrMultiProcessorCount, device);
  return count;
}

Placement placement_of(const void* pointer) {
  if (pointer == nullptr || device_count() == 0) return Placement::cpu();
  bind_library_thread();
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "find where an array lies");
  switch (attributes.type) {
    case cudaMemoryTypeHost: return Placement::pinned();
    case cudaMemoryTypeDevice: return Placement::cuda(attributes.device);
    case cudaMemoryTypeManaged: return Placement(Placement::Kind::kManaged, attributes.device);
    default: return Placement::cpu();
  }
}

const std::byte* device_address(const void* pinned) {
  void* address = nullptr;
  if (cudaHostGetDevicePointer(&address, const_cast<void*>(pinned), 0) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return static_cast<const std::byte*>(address);
}

std::shared_ptr<std::byte> allocate_device(int device, int64_t bytes) {
  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  if (const cudaError_t code = cudaMalloc(&memory, bytes); code != cudaSuccess) {
    raise(code, fmt::format("allocate {} bytes on cuda:{}", bytes, device));
  }
  return {static_cast<std::byte*>(memory), [device](std::byte* allocation) {
            static_cast<void>(error_of([&] {
              const DeviceScope owner(device);
              release([&] { return cudaFree(allocation); });  // Waits for the device's work.
            }));
          }};
}

std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) {
  if (device_count() == 0) {
    fail<DeviceError>("cannot pin memory: {}",
                      inherited() ? "this child was forked after CUDA had started" : runtime().problem);
  }
  require_host_memory(bytes, "pin");
  const RelaxedCapture relaxed;
  remember_current_device();
  const std::optional<int> node = settle_near(current_device());
  if (!registered_memory_keeps_its_address()) {
    void* memory = nullptr;
    check_pinned(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped), bytes);
    return {static_cast<std::byte*>(memory), [](std::byte* block) { release([&] { return cudaFreeHost(block); }); }};
  }
  // Our own mapping can have huge pages, which cudaHostAlloc does not promise.
  const std::shared_ptr<std::byte> pages = map_pages(bytes, InChild::kAbsent);
  if (node) prefer_node(pages.get(), bytes, *node);
  return register_pages(pages, bytes);
}

std::shared_ptr<std::byte> pin_in_place(const std::shared_ptr<std::byte>& pages, int64_t bytes) {
  const RelaxedCapture relaxed;
  remember_current_device();
  settle_near(current_device());
  return registered_memory_keeps_its_address() ? register_pages(pages, bytes) : nullptr;
}

std::shared_ptr<std::byte> allocate_in_graph(int64_t bytes, Stream stream) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, stream.handle()), "allocate memory in a CUDA graph");
  return {static_cast<std::byte*>(memory),
          [stream](std::byte* block) { release([&] { return cudaFreeAsync(block, stream.handle()); }); }};
}

}  // namespace featcache::cuda
