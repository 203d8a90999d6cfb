// Capturing the work of one stream in a graph, and replaying it.
#include "runtime/runtime.hpp"

using namespace ptxsim;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call(__func__, [&](Runtime&) {
    require(mode != nullptr);
    std::swap(*mode, this_thread().capture_mode);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return call(__func__, [&](Runtime& runtime) {
    Stream& stream = runtime.uncaptured_stream(handle, "cudaStreamBeginCapture");
    require(stream.kind != Stream::kLegacy, cudaErrorStreamCaptureUnsupported);
    stream.capture = std::make_unique<Graph>();
    stream.capture->strict = mode != cudaStreamCaptureModeRelaxed;
    runtime.strict_captures += stream.capture->strict;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return call(__func__, [&](Runtime& runtime) {
    set(status, runtime.stream(handle).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return call(__func__, [&](Runtime& runtime) {
    Stream& stream = runtime.stream(handle);
    require(graph != nullptr && stream.capture != nullptr, cudaErrorIllegalState);
    runtime.strict_captures -= stream.capture->strict;
    *graph = reinterpret_cast<cudaGraph_t>(stream.capture.release());
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
  return call(__func__, [&](Runtime&) {
    require(instance != nullptr && graph != nullptr);
    *instance = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    require(instance != nullptr);
    for (const Operation& operation : reinterpret_cast<Graph*>(instance)->operations)
      runtime.scheduler.enqueue(runtime.stream(handle), operation);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&](Runtime&) { delete reinterpret_cast<Graph*>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return call(__func__, [&](Runtime&) { delete reinterpret_cast<Graph*>(instance); });
}

// A graph's own memory keeps its address over all replays, and here stays allocated for good.
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    if (!runtime.stream(handle).capture) unsupported("cudaMallocAsync outside a capture");
    const Allocation* allocation = runtime.memory.allocate(MemoryKind::kDevice, this_thread().device, bytes);
    require(allocation != nullptr, cudaErrorMemoryAllocation);
    set(pointer, reinterpret_cast<void*>(allocation->base));
  });
}

cudaError_t cudaFreeAsync(void* /*pointer*/, cudaStream_t handle) {
  return call(__func__, [&](Runtime& runtime) {
    if (!runtime.stream(handle).capture) unsupported("cudaFreeAsync outside a capture");
  });
}
