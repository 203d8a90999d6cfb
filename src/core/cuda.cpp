#include "core/cuda.h"

#include <atomic>
#include <map>
#include <vector>

#include "core/cuda_error.h"
#include "core/fail.h"
#include "core/limits.h"
#include "core/pages.h"
#include "core/process.h"

namespace featcache::cuda {
namespace {

std::atomic<bool> started = false;
thread_local bool adopted = false;

/// What the first CUDA call found.
struct Runtime {
  Runtime() {
    if (const cudaError_t code = cudaGetDeviceCount(&devices); code != cudaSuccess) {
      devices = 0;
      problem = explain(code);
      cudaGetLastError();
    }
    probed = std::vector<std::atomic<bool>>(devices);
  }

  ProcessMark mark;
  int devices = 0;
  std::string problem = "there is no GPU";
  std::vector<std::atomic<bool>> probed;
};

Runtime& runtime() {
  static auto* const instance = new Runtime();  // Outlives arrays in static storage.
  if (!started.load(std::memory_order_relaxed)) started = true;
  return *instance;
}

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

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current device");
  return device;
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

/// Runs a clean-up call. It fails only if the device has failed or the process is exiting, and then nothing is lost.
template <class Call>
void release(const Call& call) noexcept {
  if (!inherited() && call() != cudaSuccess) cudaGetLastError();
}

/// Our streams are reused and never destroyed, so that the pooled blocks which wait for one get to be used again.
class IdleStreams {
 public:
  cudaStream_t take(int device) {
    const std::lock_guard lock(mutex_);
    const auto idle = streams_.extract(device);
    return idle ? idle.mapped() : nullptr;
  }

  void add(int device, cudaStream_t stream) {
    const std::lock_guard lock(mutex_);
    streams_.emplace(device, stream);
  }

 private:
  std::mutex mutex_;
  std::multimap<int, cudaStream_t> streams_;
};

}  // namespace

bool inherited() { return started && runtime().devices > 0 && runtime().mark.inherited(); }

int device_count() { return inherited() ? 0 : runtime().devices; }

void require_device(int device) {
  require_present(device);
  std::atomic<bool>& probed = runtime().probed[device];
  if (probed) return;
  const DeviceScope scope(device);
  if (const cudaError_t code = probe_kernels(); code != cudaSuccess) raise(code, fmt::format("use cuda:{}", device));
  probed = true;
}

DeviceInfo device_info(int device) {
  require_present(device);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "query the device");
  return {properties.name, fmt::format("{}.{}", properties.major, properties.minor),
          static_cast<int64_t>(properties.totalGlobalMem)};
}

int multiprocessors() { return attribute(cudaDevAttrMultiProcessorCount, current_device()); }

DeviceScope::DeviceScope(int device) {
  require_present(device);
  const int current = current_device();
  if (current == device) return;
  bind_thread(device);
  if (!adopted) previous_ = current;
}

DeviceScope::DeviceScope(int device, Stream stream) : DeviceScope(device) {
  if (const int owner = device_of(stream); owner != device) {
    fail<PlacementError>("the stream belongs to cuda:{}, but the data is on cuda:{}; pass a stream of that device",
                         owner, device);
  }
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) release([this] { return cudaSetDevice(previous_); });
}

void bind_thread(int device) {
  if (const cudaError_t code = cudaSetDevice(device); code != cudaSuccess)
    raise(code, fmt::format("use cuda:{}", device));
}

void adopt_thread() { adopted = true; }

Placement placement_of(const void* pointer) {
  if (pointer == nullptr || device_count() == 0) return Placement::cpu();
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
  void* memory = nullptr;
  if (const cudaError_t code = cudaMalloc(&memory, bytes); code != cudaSuccess) {
    raise(code, fmt::format("allocate {} bytes on cuda:{}", bytes, device));
  }
  return {static_cast<std::byte*>(memory), [device](std::byte* allocation) {
            release([&] {
              int current = device;
              cudaGetDevice(&current);
              if (current != device) cudaSetDevice(device);
              const cudaError_t code = cudaFree(allocation);  // Waits for the device's work.
              if (current != device) cudaSetDevice(current);
              return code;
            });
          }};
}

std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) {
  if (device_count() == 0) {
    fail<DeviceError>("cannot pin memory: {}",
                      inherited() ? "this child was forked after CUDA had started" : runtime().problem);
  }
  require_host_memory(bytes, "pin");
  const auto check_pinned = [bytes](cudaError_t code) {
    if (code != cudaSuccess) raise(code, fmt::format("pin {} bytes of host memory", bytes));
  };
  if (!registered_memory_keeps_its_address()) {
    void* memory = nullptr;
    check_pinned(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
    return {static_cast<std::byte*>(memory), [](std::byte* block) { release([&] { return cudaFreeHost(block); }); }};
  }
  // Our own mapping can have huge pages, which cudaHostAlloc does not promise.
  const std::shared_ptr<std::byte> pages = map_pages(bytes, InChild::kAbsent);
  check_pinned(cudaHostRegister(pages.get(), bytes, cudaHostRegisterPortable | cudaHostRegisterMapped));
  return {pages.get(), [pages](std::byte* block) { release([&] { return cudaHostUnregister(block); }); }};
}

int device_of(Stream stream) {
  cudaStream_t handle = stream.handle();
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) return current_device();
  int device = current_device();
#if CUDART_VERSION >= 12080
  check(cudaStreamGetDevice(handle, &device), "use the stream");
#endif
  return device;
}

uint64_t stream_id(Stream stream) {
  unsigned long long id = 0;
  check(cudaStreamGetId(stream.handle(), &id), "use the stream");
  return id;
}

void synchronize(Stream stream) { check(cudaStreamSynchronize(stream.handle()), "wait for the device"); }

void copy(void* to, const void* from, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle()), "copy an array");
}

void copy_pitched(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
                  Stream stream) {
  check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, cudaMemcpyDefault, stream.handle()),
        "copy an array");
}

void fill(void* to, uint8_t value, int64_t bytes, Stream stream) {
  if (bytes > 0) check(cudaMemsetAsync(to, value, bytes, stream.handle()), "clear device memory");
}

Event::Event(Stream stream) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync), "create an event");
  handle_.reset(event, [](cudaEvent_t handle) { release([&] { return cudaEventDestroy(handle); }); });
  check(cudaEventRecord(event, stream.handle()), "use the stream");
}

bool Event::reached() const {
  if (!handle_ || cudaEventQuery(handle_.get()) != cudaErrorNotReady) return true;
  // Some runtimes keep it as the last error, which the caller's next check of a launch would find.
  if (cudaPeekAtLastError() == cudaErrorNotReady) cudaGetLastError();
  return false;
}

void Event::wait() const {
  if (handle_) check(cudaEventSynchronize(handle_.get()), "wait for the device");
}

void Event::wait_quietly() const noexcept {
  if (handle_) release([this] { return cudaEventSynchronize(handle_.get()); });
}

void Event::precede(Stream stream) const {
  if (handle_) check(cudaStreamWaitEvent(stream.handle(), handle_.get(), 0), "use the stream");
}

OwnedStream::OwnedStream(int device) {
  const DeviceScope scope(device);
  IdleStreams& idle = process_instance<IdleStreams>();
  cudaStream_t stream = idle.take(device);
  if (stream == nullptr) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  handle_.reset(stream, [&idle, device](cudaStream_t handle) {
    release([&] { return cudaStreamSynchronize(handle); });
    if (!inherited()) idle.add(device, handle);
  });
}

}  // namespace featcache::cuda
