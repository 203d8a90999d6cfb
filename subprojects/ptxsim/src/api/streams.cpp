// Streams, events and host functions.
#include "runtime/runtime.hpp"

using namespace ptxsim;

namespace {

// Priorities are kept only to be reported. A lower number is more urgent.
constexpr int kLeastPriority = 0;
constexpr int kGreatestPriority = -5;

cudaError_t create_stream(const char* function, cudaStream_t* handle, unsigned flags, int priority) {
  return call(function, [&](Runtime& runtime) {
    require(handle != nullptr && flags <= cudaStreamNonBlocking);
    const Stream::Kind kind = flags == cudaStreamNonBlocking ? Stream::kNonBlocking : Stream::kBlocking;
    Stream& stream = runtime.scheduler.create_stream(this_thread().device, kind);
    stream.priority = std::clamp(priority, kGreatestPriority, kLeastPriority);
    *handle = Runtime::handle_of(stream);
  });
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&](Runtime&) {
    if (least) *least = kLeastPriority;
    if (greatest) *greatest = kGreatestPriority;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  return create_stream(__func__, handle, flags, priority);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return create_stream(__func__, handle, flags, kLeastPriority);
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  return create_stream(__func__, handle, cudaStreamDefault, kLeastPriority);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    Stream& stream = runtime.stream(handle);
    if (handle != Runtime::handle_of(stream)) misuse(cudaErrorInvalidResourceHandle, "a default stream is destroyed");
    stream.destroyed = true;
  });
}

cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* id) {
  return call(__func__, [&](Runtime& runtime) { set(id, runtime.uncaptured_stream(handle, "cudaStreamGetId").id); });
}

cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* device) {
  return call(__func__,
              [&](Runtime& runtime) { set(device, runtime.uncaptured_stream(handle, "cudaStreamGetDevice").device); });
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  return call(__func__, [&](Runtime& runtime) { set(priority, runtime.stream(handle).priority); });
}

cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* flags) {
  return call(__func__, [&](Runtime& runtime) {
    set(flags, runtime.stream(handle).kind == Stream::kNonBlocking ? cudaStreamNonBlocking : cudaStreamDefault);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    runtime.synchronise(runtime.scheduler.goal(runtime.uncaptured_stream(handle, "cudaStreamSynchronize")));
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    Stream& stream = runtime.uncaptured_stream(handle, "cudaStreamQuery");
    require(runtime.scheduler.query(runtime.scheduler.goal(stream), stream.unanswered_queries), cudaErrorNotReady);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call(__func__, [&](Runtime& runtime) {
    require(flags == cudaEventWaitDefault);
    merge(runtime.uncaptured_stream(stream, "cudaStreamWaitEvent").clock, runtime.event(event).clock);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return call(__func__, [&](Runtime& runtime) {
    require(function != nullptr);
    runtime.scheduler.enqueue(runtime.stream(stream),
                              {Operation::kHostFunction, "a host function", [=](Footprint&) { function(argument); }});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return call("cudaEventCreate", [&](Runtime& runtime) {
    require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0);
    set(handle, runtime.create_event(flags));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) { return cudaEventCreateWithFlags(handle, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return call(__func__, [&](Runtime& runtime) { runtime.destroy_event(handle); });
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
  return call(__func__, [&](Runtime& runtime) {
    Event& event = runtime.event(event_handle);
    Stream& stream = runtime.stream(stream_handle);
    if (stream.capture) unsupported("recording an event in a capture");
    if (event.device != stream.device) {
      misuse(cudaErrorInvalidResourceHandle,
             format("wrong device: an event of device %d is recorded on a stream of device %d", event.device,
                    stream.device));
    }
    event.reached_at = std::make_shared<Event::Time>();
    const auto stamp = [time = event.reached_at](Footprint&) { *time = Event::Time::clock::now(); };
    runtime.scheduler.enqueue(stream, {Operation::kMarker, "an event", stamp});
    event.clock = stream.clock;
    event.unanswered_queries = 0;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    Event& event = runtime.event(handle);
    require(runtime.scheduler.query(event.clock, event.unanswered_queries), cudaErrorNotReady);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call(__func__, [&](Runtime& runtime) { runtime.synchronise(runtime.event(handle).clock); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start_handle, cudaEvent_t end_handle) {
  return call(__func__, [&](Runtime& runtime) {
    Event& start = runtime.event(start_handle);
    Event& end = runtime.event(end_handle);
    if (start.device != end.device)
      misuse(cudaErrorInvalidResourceHandle, "wrong device: timing events of two devices");
    for (Event* event : {&start, &end}) {
      require(event->reached_at && !(event->flags & cudaEventDisableTiming), cudaErrorInvalidResourceHandle);
      require(runtime.scheduler.query(event->clock, event->unanswered_queries), cudaErrorNotReady);
    }
    set(milliseconds, std::chrono::duration<float, std::milli>(*end.reached_at - *start.reached_at).count());
  });
}
