#include "runtime/rows.h"
#include "runtime/warp_rows.cuh"

namespace featcache {
namespace {

__device__ cuda::RowEnds find_ends(const DeviceRowCopy& copy, int64_t row) {
  const RowCopy& rows = copy.rows;
  const int64_t id = rows.ids.or_position(row);
  std::byte* to = rows.to[row];
  if (copy.id_bound >= 0 && !in_range(id, copy.id_bound)) {
    if (copy.bad_id != nullptr) copy.bad_id->report(id);
    return {nullptr, to};
  }
  const std::byte* from = rows.from[id];
  return from == to || to == nullptr ? cuda::RowEnds() : cuda::RowEnds{from, to};
}

__global__ void FEATCACHE_KERNEL_BOUNDS copy_rows_kernel(DeviceRowCopy copy, cuda::RowPlan plan) {
  cuda::for_warp_rows(plan.rows_per_warp, copy.rows.count, [&](int64_t row, bool present) {
    cuda::copy_warp_rows(plan, present ? find_ends(copy, row) : cuda::RowEnds());
  });
}

__global__ void list_rows_kernel(RowMap rows, int64_t count, std::byte** addresses) {
  for (int64_t i = cuda::thread_index(); i < count; i += cuda::thread_count()) addresses[i] = rows[i];
}

/// The innermost axis counts words of `word_bytes`.
__global__ void copy_strided_kernel(StridedCopy copy, int64_t words, int word_bytes) {
  for (int64_t word = cuda::thread_index(); word < words; word += cuda::thread_count()) {
    const std::byte* from = copy.from;
    std::byte* to = copy.to;
    int64_t rest = word;
#pragma unroll
    for (int axis = 0; axis < StridedCopy::kMaxAxes; ++axis) {
      if (axis >= copy.num_axes) break;
      const int64_t outer = axis + 1 < copy.num_axes ? rest / copy.axes[axis].size : 0;
      const int64_t index = rest - outer * copy.axes[axis].size;
      from += index * copy.axes[axis].from_stride;
      to += index * copy.axes[axis].to_stride;
      rest = outer;
    }
    const auto move = [&]<class Word>(Word) { *reinterpret_cast<Word*>(to) = *reinterpret_cast<const Word*>(from); };
    switch (word_bytes) {
      case 16: move(uint4{}); break;
      case 8: move(uint64_t{}); break;
      case 4: move(uint32_t{}); break;
      case 2: move(uint16_t{}); break;
      default: move(uint8_t{});
    }
  }
}

}  // namespace

void copy_rows_cuda(const DeviceRowCopy& copy, Stream stream) {
  const RowCopy& rows = copy.rows;
  const cuda::RowPlan plan(rows.row_bytes, rows.from, rows.to, copy.over_bus);
  cuda::launch_at_most(copy.over_bus ? tuning().blocks_over_bus : cuda::kMaxBlocks, copy_rows_kernel,
                       plan.threads_for(rows.count), stream, copy, plan);
}

void list_rows_cuda(const RowMap& rows, int64_t count, std::byte** addresses, Stream stream) {
  cuda::launch(list_rows_kernel, count, stream, rows, count, addresses);
}

void copy_strided_cuda(StridedCopy copy, Stream stream) {
  int64_t sizes_and_strides = copy.axes[0].size;
  int64_t runs = 1;
  for (int axis = 1; axis < copy.num_axes; ++axis) {
    sizes_and_strides |= copy.axes[axis].from_stride | copy.axes[axis].to_stride;
    runs *= copy.axes[axis].size;
  }
  const int64_t word_bytes =
      common_alignment(RowMap::strided(copy.from, 0), RowMap::strided(copy.to, 0), sizes_and_strides);
  copy.axes[0] = {copy.axes[0].size / word_bytes, word_bytes, word_bytes};
  const int64_t words = runs * copy.axes[0].size;
  cuda::launch(copy_strided_kernel, words, stream, copy, words, static_cast<int>(word_bytes));
}

}  // namespace featcache
