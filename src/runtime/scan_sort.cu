#include "runtime/scan_sort.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "runtime/cuda_error.h"

namespace featcache {
namespace {

/// CUB is called once for the size of its scratch memory, and once to work.
template <class Call>
void with_scratch(const Operation& op, const char* doing, const Call& call) {
  size_t bytes = 0;
  cudaGetLastError();  // CUB would report an earlier error of the caller's as its own.
  cuda::check(call(nullptr, bytes), doing);
  const Array scratch = op.scratch({static_cast<int64_t>(bytes)}, kUInt8);
  cuda::check(call(elements<void>(scratch), bytes), doing);
}

}  // namespace

void scan_cuda(const Operation& op, int64_t* counts, int64_t size) {
  with_scratch(op, "add up counts", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, counts, counts, size, op.stream().handle());
  });
}

Array sort_cuda(const Operation& op, const Array& words, int low_bit, int high_bit) {
  const Array other = op.scratch(words.shape(), words.dtype());
  cub::DoubleBuffer<uint64_t> buffers(elements<uint64_t>(words), elements<uint64_t>(other));
  with_scratch(op, "sort", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, buffers, words.size(), low_bit, high_bit,
                                          op.stream().handle());
  });
  return buffers.selector == 0 ? words : other;
}

}  // namespace featcache
