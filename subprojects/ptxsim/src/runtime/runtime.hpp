// The state behind the runtime's functions, and the way into it.
#pragma once

#include <chrono>
#include <memory>
#include <unordered_map>

#include "runtime/counts.hpp"
#include "runtime/failure.hpp"
#include "runtime/scheduler.hpp"

namespace ptxsim {

struct Event {
  using Time = std::chrono::steady_clock::time_point;

  int device;
  unsigned flags;
  Clock clock{};
  int unanswered_queries = 0;
  std::shared_ptr<Time> reached_at{};  ///< Null until the event is recorded.
};

/// Created by the first CUDA call and never destroyed, so it serves static destructors too. One lock guards it all.
class Runtime {
 public:
  Runtime();

  /// Null and the other special handles name streams of the calling thread's device.
  Stream& stream(cudaStream_t handle);
  /// The same, for a call that a stream must not get while it is capturing.
  Stream& uncaptured_stream(cudaStream_t handle, const char* function);
  static cudaStream_t handle_of(const Stream& stream);

  cudaEvent_t create_event(unsigned flags);
  Event& event(cudaEvent_t handle);
  void destroy_event(cudaEvent_t handle);

  /// Waits, and counts as a host synchronisation. References to streams and events do not survive it.
  void synchronise(const Clock& goal);

  /// A call that may wait or allocate invalidates any capture in a strict mode, unless its thread is in the relaxed
  /// one.
  void check_allowed_during_captures(std::string_view function) const;

  int strict_captures = 0;
  std::mutex mutex;
  AddressSpace memory;
  Scheduler scheduler{mutex, memory};

 private:
  std::array<StreamId, kMaxDevices> legacy_streams_{};
  std::unordered_map<cudaEvent_t, Event> events_;
  uintptr_t events_created_ = 0;
};

struct ThreadState {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  std::array<StreamId, kMaxDevices> own_streams{};
};

ThreadState& this_thread();

/// The runtime, if the function `name` may use it here and now.
Runtime& enter(const char* name);

/// The frame of a runtime function: runs `body` under the lock, and turns a Failure into the result and the last error.
template <class Body>
cudaError_t call(const char* name, Body body) {
  cudaError_t result = cudaSuccess;
  try {
    Runtime& runtime = enter(name);
    const std::lock_guard lock(runtime.mutex);
    runtime.check_allowed_during_captures(name);
    body(runtime);
  } catch (const Failure& failure) {
    result = failure.code;
    if (result != cudaErrorNotReady) this_thread().last_error = result;
  }
  if (result != cudaErrorInitializationError) count_function(name, this_thread().device);
  return result;
}

/// Writes a result through a pointer that the program passed.
template <class T>
void set(T* result, const std::type_identity_t<T>& value) {
  require(result != nullptr);
  *result = value;
}

}  // namespace ptxsim
