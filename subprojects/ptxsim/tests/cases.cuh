// Several small programs in one executable, chosen by its argument, because each executable costs seconds of nvcc.
#pragma once

#include <future>
#include <initializer_list>
#include <string_view>

#include "probes/probe.cuh"

struct Case {
  std::string_view name;
  void (*run)();
};

#define CASE(function) {#function, function}

inline int run_case(int argc, char** argv, std::initializer_list<Case> cases) {
  for (const Case& candidate : cases) {
    if (argc != 2 || candidate.name != argv[1]) continue;
    candidate.run();
    std::puts("ok");
    return 0;
  }
  std::fputs("no such case\n", stderr);
  return 3;
}

/// Checks the status of a call that is meant to fail, and clears the last error.
#define EXPECT_ERROR(call, error) EXPECT((call) == (error) && cudaGetLastError() == (error))

inline void synchronise() {
  CUDA_OK(cudaGetLastError());
  CUDA_OK(cudaDeviceSynchronize());
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  CUDA_OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t record(cudaStream_t stream, unsigned flags = cudaEventDisableTiming | cudaEventBlockingSync) {
  cudaEvent_t event = nullptr;
  CUDA_OK(cudaEventCreateWithFlags(&event, flags));
  CUDA_OK(cudaEventRecord(event, stream));
  return event;
}

/// Zeros that every stream may use at once. They are never freed.
inline int* device_zeros(size_t count) {
  int* memory = nullptr;
  CUDA_OK(cudaMalloc(&memory, count * sizeof(int)));
  CUDA_OK(cudaMemset(memory, 0, count * sizeof(int)));
  synchronise();
  return memory;
}

inline int* pinned_zeros(size_t count) {
  int* memory = nullptr;
  CUDA_OK(cudaMallocHost(&memory, count * sizeof(int)));
  std::fill_n(memory, count, 0);
  return memory;
}

inline int fetch(const int* device) {
  int value = 0;
  CUDA_OK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDefault));
  return value;
}

/// Holds a stream back until it is opened.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    const auto wait = [](void* gate) { static_cast<Gate*>(gate)->opened_.wait(); };
    CUDA_OK(cudaLaunchHostFunc(stream, wait, this));
  }
  void open() { opener_.set_value(); }

 private:
  std::promise<void> opener_;
  std::future<void> opened_ = opener_.get_future();
};

static __global__ void set_ints(int* to, int value, int stride = 1) { to[threadIdx.x * stride] = value; }
static __global__ void copy_ints(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }
