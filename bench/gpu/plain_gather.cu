#include "baselines.h"
#include "runtime/arrays.h"
#include "runtime/launch.cuh"

namespace featcache::bench {
namespace {

__global__ void plain_gather_kernel(const uint4* __restrict__ table, const int64_t* __restrict__ ids, uint32_t words,
                                    uint32_t total, uint4* __restrict__ out) {
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < total) out[index] = table[ids[index / words] * words + index % words];
}

}  // namespace

void plain_gather(const Array& table, const Array& ids, const Array& out, Stream stream) {
  const auto words = static_cast<uint32_t>(table.strides()[0] / 16);
  const auto total = static_cast<uint32_t>(ids.size() * words);
  cuda::launch_at_most(INT32_MAX, plain_gather_kernel, total, stream, elements<uint4>(table), elements<int64_t>(ids),
                       words, total, elements<uint4>(out));
}

}  // namespace featcache::bench
