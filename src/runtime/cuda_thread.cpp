// The calling thread's device, and what the thread knows of its stream.
#include "runtime/cuda_thread.h"

#include <atomic>
#include <utility>

#include "base/fail.h"
#include "base/thread_pool.h"

// Another package, such as torch, may have loaded an older runtime of the same major version, which lacks it.
#if CUDART_VERSION >= 12080
#pragma weak cudaStreamGetDevice
#endif

namespace featcache::cuda {
namespace {

struct ThreadState {
  /// In a library thread, whose device only this file changes: the current device, or -1 before the first.
  int bound_device = -1;
  /// That of the innermost DeviceScope, or -1.
  int scoped_device = -1;
  /// The user's stream that was last asked about within that scope, or null.
  cudaStream_t known_stream = nullptr;
  StreamInfo known_info;
};
thread_local ThreadState thread_state;

std::atomic<int> last_used_device = -1;

cudaError_t switch_to(int device) noexcept {
  ThreadState& self = thread_state;
  const cudaError_t code = cudaSetDevice(device);
  if (code != cudaSuccess || !is_library_thread() || std::exchange(self.bound_device, device) >= 0) return code;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  return cudaThreadExchangeStreamCaptureMode(&mode);
}

StreamInfo ask_about(cudaStream_t handle) {
  StreamInfo info{.device = current_device()};
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(handle, &status), "use the stream");
  info.capturing = status != cudaStreamCaptureStatusNone;
  if (info.capturing) return info;  // The questions below would invalidate the capture.
  unsigned long long id = 0;
  check(cudaStreamGetId(handle, &id), "use the stream");
  info.id = id;
#if CUDART_VERSION >= 12080
  if (&cudaStreamGetDevice != nullptr && device_count() > 1 && handle != cudaStreamPerThread)
    check(cudaStreamGetDevice(handle, &info.device), "use the stream");
#endif
  return info;
}

}  // namespace

void bind_library_thread() noexcept {
  if (!is_library_thread() || thread_state.bound_device >= 0) return;
  if (const int device = last_used_device; device >= 0 && switch_to(device) != cudaSuccess) cudaGetLastError();
}

RelaxedCapture::RelaxedCapture() noexcept {
  bind_library_thread();
  if (thread_state.bound_device >= 0) return;  // A library thread is relaxed for good.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (cudaThreadExchangeStreamCaptureMode(&mode) == cudaSuccess) mode_to_restore_ = mode;
}

RelaxedCapture::~RelaxedCapture() {
  if (mode_to_restore_) cudaThreadExchangeStreamCaptureMode(&*mode_to_restore_);
}

void remember_current_device() { last_used_device = current_device(); }

int current_device() {
  const ThreadState& self = thread_state;
  int device = self.scoped_device >= 0 ? self.scoped_device : self.bound_device;
  if (device < 0) check(cudaGetDevice(&device), "find the current device");
  return device;
}

void set_device(int device) {
  if (const cudaError_t code = switch_to(device); code != cudaSuccess) raise(code, fmt::format("use cuda:{}", device));
}

DeviceScope::DeviceScope(int device) : enclosing_device_(thread_state.scoped_device) {
  require_present(device);
  if (enclosing_device_ == device) return;
  ThreadState& self = thread_state;
  const bool free_to_stay = is_library_thread() && enclosing_device_ < 0;
  if (const int current = free_to_stay ? self.bound_device : current_device(); current != device) {
    set_device(device);
    if (!free_to_stay) device_to_restore_ = current;
  }
  self.scoped_device = device;
  last_used_device.store(device, std::memory_order_relaxed);
}

DeviceScope::DeviceScope(int device, Stream stream) : DeviceScope(device) {
  const StreamInfo info = stream_info(stream);
  if (info.device != device) {
    fail<PlacementError>("the stream belongs to cuda:{}, but the data is on cuda:{}; pass a stream of that device",
                         info.device, device);
  }
  if (!info.capturing) return;
  // The library may have to poll or wait for work from before the capture, which the stricter modes forbid.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "join the capture");
  capture_mode_to_restore_ = mode;
}

DeviceScope::~DeviceScope() {
  if (capture_mode_to_restore_ >= 0) {
    auto mode = static_cast<cudaStreamCaptureMode>(capture_mode_to_restore_);
    cudaThreadExchangeStreamCaptureMode(&mode);
  }
  if (device_to_restore_ >= 0 && switch_to(device_to_restore_) != cudaSuccess) cudaGetLastError();
  ThreadState& self = thread_state;
  if (std::exchange(self.scoped_device, enclosing_device_) != enclosing_device_) self.known_stream = nullptr;
}

StreamInfo stream_info(Stream stream) {
  cudaStream_t handle = stream.handle();
  if (handle == nullptr || handle == cudaStreamLegacy) {
    // A device has one legacy stream, which cannot be captured. CUDA's own ids count up, and never get this high.
    const int device = current_device();
    return {.id = ~static_cast<uint64_t>(device), .device = device};
  }
  ThreadState& self = thread_state;
  if (handle == self.known_stream) return self.known_info;
  if (const std::optional<StreamInfo> owned = owned_stream_info(stream)) return *owned;
  const StreamInfo info = ask_about(handle);
  if (self.scoped_device >= 0) {
    self.known_stream = handle;
    self.known_info = info;
  }
  return info;
}

void refuse_capture(Stream stream, std::string_view what, std::string_view reason) {
  if (stream_info(stream).capturing) fail<ValueError>("{} cannot be captured in a CUDA graph, as {}", what, reason);
}

}  // namespace featcache::cuda
