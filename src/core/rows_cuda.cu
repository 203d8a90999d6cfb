#include "core/launch.cuh"
#include "core/rows.h"

namespace featcache {
namespace {

/// A row costs two dependent loads, its address and its data. Several rows at once keep enough bytes in flight.
constexpr int kRowsAtOnce = 4;
constexpr int64_t kBlocksOverBus = 64;

/// 2^group_bits neighbouring threads share kRowsAtOnce rows.
template <class Word>
__global__ void __launch_bounds__(cuda::kBlockSize) copy_rows_kernel(DeviceRowCopy copy, int group_bits) {
  const RowCopy& rows = copy.rows;
  const int64_t count = copy.device_count != nullptr ? *copy.device_count : rows.count;
  const int64_t words = rows.row_bytes / static_cast<int64_t>(sizeof(Word));
  const int group_size = 1 << group_bits;
  const int lane = static_cast<int>(threadIdx.x) & (group_size - 1);
  const int64_t groups = cuda::thread_count() >> group_bits;

  for (int64_t first = (cuda::thread_index() >> group_bits) * kRowsAtOnce; first < count;
       first += groups * kRowsAtOnce) {
    const Word* from[kRowsAtOnce] = {};
    Word* to[kRowsAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kRowsAtOnce; ++k) {
      if (first + k >= count) continue;
      const int64_t id = rows.ids.data != nullptr ? rows.ids[first + k] : first + k;
      to[k] = reinterpret_cast<Word*>(rows.to[first + k]);
      if (copy.bad_id != nullptr && !in_range(id, copy.id_bound)) {
        if (lane == 0) copy.bad_id->report(id);
        continue;
      }
      from[k] = reinterpret_cast<const Word*>(rows.from[id]);
      if (to[k] == nullptr || to[k] == from[k]) {
        from[k] = nullptr;
        to[k] = nullptr;
      }
    }
    for (int64_t word = lane; word < words; word += group_size) {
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
