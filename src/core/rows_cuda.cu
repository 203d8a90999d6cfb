#include "core/launch.cuh"
#include "core/rows.h"

namespace featcache {
namespace {

using cuda::kRowsAtOnce;

constexpr int64_t kBlocksOverBus = 64;

/// Without a target the row is skipped, and without a source it is zeroed.
struct RowEnds {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
};

__device__ RowEnds find_ends(const DeviceRowCopy& copy, int64_t row) {
  const RowCopy& rows = copy.rows;
  const int64_t id = rows.ids.data != nullptr ? rows.ids[row] : row;
  std::byte* to = rows.to[row];
  if (copy.bad_id != nullptr && !in_range(id, copy.id_bound)) {
    copy.bad_id->report(id);
    return {nullptr, to};
  }
  const std::byte* from = rows.from[id];
  return from == to || to == nullptr ? RowEnds() : RowEnds{from, to};
}

template <class Word>
__global__ void FEATCACHE_KERNEL_BOUNDS copy_rows_kernel(DeviceRowCopy copy, int group_bits) {
  const int64_t count = copy.device_count != nullptr ? *copy.device_count : copy.rows.count;
  const int64_t words = copy.rows.row_bytes / static_cast<int64_t>(sizeof(Word));
  const cuda::RowGroup group(group_bits);

  for (int64_t first = group.index * kRowsAtOnce; first < count; first += group.count * kRowsAtOnce) {
    const int64_t row = first + group.lane;
    const RowEnds own = group.lane < kRowsAtOnce && row < count ? find_ends(copy, row) : RowEnds();
    const Word* from[kRowsAtOnce];
    Word* to[kRowsAtOnce];
#pragma unroll
    for (int k = 0; k < kRowsAtOnce; ++k) {
      from[k] = reinterpret_cast<const Word*>(group.from_lane(own.from, k));
      to[k] = reinterpret_cast<Word*>(group.from_lane(own.to, k));
    }
#pragma unroll 1  // Or the rows in flight take more registers than there are.
    for (int64_t word = group.lane; word < words; word += group.size) {
      Word values[kRowsAtOnce] = {};
#pragma unroll
      for (int k = 0; k < kRowsAtOnce; ++k) {
        if (from[k] != nullptr) values[k] = from[k][word];
      }
#pragma unroll
      for (int k = 0; k < kRowsAtOnce; ++k) {
        if (to[k] != nullptr) to[k][word] = values[k];
      }
    }
  }
}

__global__ void list_rows_kernel(RowMap rows, int64_t count, std::byte** addresses) {
  for (int64_t i = cuda::thread_index(); i < count; i += cuda::thread_count()) addresses[i] = rows[i];
}

template <class Word>
void launch_copy(const DeviceRowCopy& copy, Stream stream) {
  const int group_bits = cuda::row_group_bits(copy.rows.row_bytes / static_cast<int64_t>(sizeof(Word)));
  cuda::launch_at_most(copy.over_bus ? kBlocksOverBus : cuda::full_grid(), copy_rows_kernel<Word>,
                       ceil_div(copy.rows.count, kRowsAtOnce) << group_bits, stream, copy, group_bits);
}

}  // namespace

void copy_rows_cuda(const DeviceRowCopy& copy, Stream stream) {
  switch (common_alignment(copy.rows.from, copy.rows.to, copy.rows.row_bytes)) {
    case 16: return launch_copy<uint4>(copy, stream);
    case 8: return launch_copy<uint64_t>(copy, stream);
    case 4: return launch_copy<uint32_t>(copy, stream);
    case 2: return launch_copy<uint16_t>(copy, stream);
    default: return launch_copy<uint8_t>(copy, stream);
  }
}

void list_rows_cuda(const RowMap& rows, int64_t count, std::byte** addresses, Stream stream) {
  cuda::launch(list_rows_kernel, count, stream, rows, count, addresses);
}

}  // namespace featcache
