#include "runtime/runtime.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "runtime/counts.hpp"
#include "runtime/devices.hpp"

namespace ptxsim {
namespace {

// Handles are numbers that are never reused, spaced to stay clear of the special streams and to look like addresses.
constexpr uintptr_t kHandleSpacing = 4096;

std::atomic<bool> in_forked_child = false;

}  // namespace

Runtime::Runtime() {
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
  std::atexit([] {
    if (settings().print_counts && !in_forked_child) print_counts();
  });
}

Stream& Runtime::stream(cudaStream_t handle) {
  StreamId id = reinterpret_cast<uintptr_t>(handle) / kHandleSpacing;
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    const bool own = handle == cudaStreamPerThread;
    const int device = this_thread().device;
    StreamId& implicit = own ? this_thread().own_streams[device] : legacy_streams_[device];
    if (implicit == 0) implicit = scheduler.create_stream(device, own ? Stream::kBlocking : Stream::kLegacy).id;
    id = implicit;
  }
  Stream* stream = scheduler.find_stream(id);
  if (!stream) misuse(cudaErrorInvalidResourceHandle, "use of a stream that was destroyed or never created");
  return *stream;
}

Stream& Runtime::uncaptured_stream(cudaStream_t handle, const char* function) {
  Stream& found = stream(handle);
  if (found.capture) misuse(cudaErrorStreamCaptureUnsupported, format("%s on a stream that is capturing", function));
  return found;
}

void Runtime::check_allowed_during_captures(std::string_view function) const {
  constexpr std::string_view kUnsafe[] = {"cudaMalloc",           "cudaMallocHost",        "cudaHostAlloc",
                                          "cudaHostRegister",     "cudaHostUnregister",    "cudaFree",
                                          "cudaFreeHost",         "cudaEventQuery",        "cudaStreamQuery",
                                          "cudaEventSynchronize", "cudaStreamSynchronize", "cudaDeviceSynchronize"};
  if (strict_captures == 0 || this_thread().capture_mode == cudaStreamCaptureModeRelaxed) return;
  if (std::ranges::count(kUnsafe, function) > 0)
    misuse(cudaErrorStreamCaptureUnsupported, std::string(function) + " while a stream is capturing");
}

cudaStream_t Runtime::handle_of(const Stream& stream) {
  return reinterpret_cast<cudaStream_t>(stream.id * kHandleSpacing);
}

cudaEvent_t Runtime::create_event(unsigned flags) {
  auto* const handle = reinterpret_cast<cudaEvent_t>(++events_created_ * kHandleSpacing);
  events_.emplace(handle, Event{this_thread().device, flags});
  return handle;
}

Event& Runtime::event(cudaEvent_t handle) {
  const auto found = events_.find(handle);
  if (found == events_.end()) {
    misuse(cudaErrorInvalidResourceHandle, "use of an event that was destroyed or never created");
  }
  return found->second;
}

void Runtime::destroy_event(cudaEvent_t handle) {
  event(handle);
  events_.erase(handle);
}

void Runtime::synchronise(const Clock& goal) {
  count_call(&PtxsimCallCounts::synchronisations);
  scheduler.wait(Clock(goal));  // The original may belong to an event that another thread records meanwhile.
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

Runtime& enter(const char* name) {
  if (in_forked_child)
    misuse(cudaErrorInitializationError, format("%s in a child forked after CUDA had started", name));
  if (Scheduler::in_host_function()) misuse(cudaErrorNotPermitted, format("%s inside a host function", name));
  require(settings().driver_version / 1000 >= CUDART_VERSION / 1000, cudaErrorInsufficientDriver);
  require(device_count() > 0, cudaErrorNoDevice);
  static auto* const runtime = new Runtime;
  return *runtime;
}

}  // namespace ptxsim
