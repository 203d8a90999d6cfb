// What every kernel launch shares.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/portable.h"
#include "runtime/cuda.h"
#include "runtime/cuda_error.h"

namespace featcache::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr int kBlockSize = 256;
inline constexpr int64_t kMaxBlocks = INT32_MAX;

/// Allows 80 registers a thread. Left to itself, ptxas spills a few to fit one more block on a multiprocessor.
#define FEATCACHE_KERNEL_BOUNDS __launch_bounds__(::featcache::cuda::kBlockSize, 3)

/// Kernels stride over their work, so a grid need only fill the device a few times over.
inline int64_t full_grid() { return int64_t{32} * multiprocessors(); }

/// Launches blocks of kBlockSize for `threads` threads, but at most `max_blocks`, on the current device.
template <class... Parameters, class... Arguments>
void launch_at_most(int64_t max_blocks, void (*kernel)(Parameters...), int64_t threads, Stream stream,
                    const Arguments&... arguments) {
  if (threads == 0) return;
  const auto blocks = static_cast<unsigned>(std::min(max_blocks, ceil_div(threads, kBlockSize)));
  // Unlike <<<>>>, this call returns its own status, which an earlier error of the caller's cannot be mistaken for.
  const auto start = [&](Parameters... values) {
    void* pointers[] = {static_cast<void*>(&values)...};
    return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(blocks), dim3(kBlockSize), pointers, 0,
                            stream.handle());
  };
  check(start(arguments...), "launch a kernel");
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t threads, Stream stream, const Arguments&... arguments) {
  launch_at_most(full_grid(), kernel, threads, stream, arguments...);
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kBlockSize + threadIdx.x; }
__device__ inline int64_t thread_count() { return int64_t{gridDim.x} * kBlockSize; }
__device__ inline int warp_lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
__device__ inline int64_t warp_index() { return thread_index() / kWarpSize; }
__device__ inline int64_t warp_count() { return thread_count() / kWarpSize; }

/// log2 of the threads that share a row of `words` words: a power of two, from 4 to a warp.
inline int row_group_bits(int64_t words) {
  int bits = 2;
  while (bits < 5 && (int64_t{1} << bits) < words) ++bits;
  return bits;
}

/// 2^bits neighbouring threads that share rows. Finding a row takes dependent loads, so each lane finds a different
/// one, all at once, and they hand the addresses round.
struct RowGroup {
  __device__ explicit RowGroup(int bits)
      : size(1 << bits),
        lane(static_cast<int>(threadIdx.x) & (size - 1)),
        mask(kAllLanes >> (kWarpSize - size) << (threadIdx.x % kWarpSize - lane)),
        index(thread_index() >> bits),
        count(thread_count() >> bits) {}

  /// Lane `source`'s pointer. The whole group must call it.
  template <class T>
  __device__ T* from_lane(T* own, int source) const {
    return reinterpret_cast<T*>(__shfl_sync(mask, reinterpret_cast<uintptr_t>(own), source, size));
  }

  /// Combines a value from each lane, in a fixed order. The whole group must call it, and gets the result.
  template <class T, class Combine>
  __device__ T reduce(T own, const Combine& combine) const {
    for (int distance = size / 2; distance > 0; distance /= 2) own = combine(own, __shfl_xor_sync(mask, own, distance));
    return own;
  }
  template <class T>
  __device__ T sum(T own) const {
    return reduce(own, [](T a, T b) { return a + b; });
  }

  int size;
  int lane;
  unsigned mask;
  /// Among the groups of the grid.
  int64_t index;
  int64_t count;
};

}  // namespace featcache::cuda
