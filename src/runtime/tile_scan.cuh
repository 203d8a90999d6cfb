// A prefix sum over all threads of a grid, within a kernel that does other work too.
#pragma once

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "runtime/launch.cuh"

namespace featcache::cuda {

/// Each block publishes its total, and adds up those of the blocks before it, one per thread. So that this is enough,
/// every kBlockSize-th block publishes the sum of all up to itself. Like CUB's scans, it relies on blocks starting in
/// the order of their index. The sum must fit 31 bits.
class TileScan {
 public:
  /// Every thread calls it, in each block up to the last that has work. Returns the sum of the values of all threads
  /// before. `published` has a word for each block, and starts as zeros.
  __device__ static uint32_t exclusive_sum(uint32_t value, uint32_t* published) {
    using Scan = cub::BlockScan<uint32_t, kBlockSize, cub::BLOCK_SCAN_WARP_SCANS>;
    using Reduce = cub::BlockReduce<uint32_t, kBlockSize>;
    __shared__ Scan::TempStorage scan_storage;
    __shared__ Reduce::TempStorage reduce_storage;
    __shared__ uint32_t before_block;

    uint32_t within_block = 0;
    uint32_t total = 0;
    Scan(scan_storage).ExclusiveSum(value, within_block, total);
    volatile uint32_t* words = published;
    const uint32_t place = blockIdx.x % kBlockSize;
    const bool ends_round = place == kBlockSize - 1;
    if (threadIdx.x == 0 && !ends_round) words[blockIdx.x] = total + 1;

    uint32_t word = 1;
    if (threadIdx.x <= place && threadIdx.x < blockIdx.x) {
      do {
        word = words[blockIdx.x - 1 - threadIdx.x];
      } while (word == 0);
    }
    const uint32_t sum = Reduce(reduce_storage).Sum(word - 1);
    if (threadIdx.x == 0) {
      before_block = sum;
      if (ends_round) words[blockIdx.x] = sum + total + 1;
    }
    __syncthreads();
    return before_block + within_block;
  }

  static int64_t words_for(int64_t threads) { return ceil_div(threads, kBlockSize); }
};

}  // namespace featcache::cuda
