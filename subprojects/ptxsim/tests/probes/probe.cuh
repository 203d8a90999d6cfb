// Shared helpers. Exit codes: 0 ok, 1 wrong result, 2 CUDA error.
#pragma once
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CUDA_OK(call)                                                                  \
  do {                                                                                 \
    if (cudaError_t e_ = (call); e_ != cudaSuccess) {                                  \
      std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(e_)); \
      std::exit(2);                                                                    \
    }                                                                                  \
  } while (0)
#define EXPECT(cond)                                                          \
  do {                                                                        \
    if (!(cond)) {                                                            \
      std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #cond); \
      std::exit(1);                                                           \
    }                                                                         \
  } while (0)

constexpr unsigned kAllLanes = 0xffffffffu;

// An owning device array. Without host data it is left uninitialised.
template <class T>
struct Dev {
  T* p = nullptr;
  size_t n;
  explicit Dev(size_t count) : n(count) { CUDA_OK(cudaMalloc(&p, n * sizeof(T))); }
  explicit Dev(const std::vector<T>& h) : Dev(h.size()) {
    CUDA_OK(cudaMemcpy(p, h.data(), n * sizeof(T), cudaMemcpyHostToDevice));
  }
  Dev(const Dev&) = delete;
  ~Dev() { cudaFree(p); }
  std::vector<T> host() const {
    std::vector<T> h(n);
    CUDA_OK(cudaMemcpy(h.data(), p, n * sizeof(T), cudaMemcpyDeviceToHost));
    return h;
  }
};

// Runs a CUB device algorithm: size query, allocation, real call.
template <class F>
void with_temp(F algorithm) {
  size_t bytes = 0;
  CUDA_OK(algorithm(nullptr, bytes));
  Dev<char> temp(bytes);
  CUDA_OK(algorithm(temp.p, bytes));
  CUDA_OK(cudaDeviceSynchronize());
}

inline int finish() {
  CUDA_OK(cudaGetLastError());
  CUDA_OK(cudaDeviceSynchronize());
  std::puts("ok");
  return 0;
}
