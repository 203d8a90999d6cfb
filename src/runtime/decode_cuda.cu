// A group of threads decodes as many rows as it has lanes. Each lane finds one, and all lanes then decode each in turn.
#include "runtime/codes.cuh"
#include "runtime/coding.h"
#include "runtime/launch.cuh"

namespace featcache {
namespace {

template <int kCount>
struct alignas(sizeof(float) * kCount) Floats {
  float elements[kCount];
};

template <class Element, int kCount>
__global__ void FEATCACHE_KERNEL_BOUNDS decode_kernel(RowDecoding decoding, int group_bits, int rows_per_group) {
  constexpr int kRowsInFlight = 8;
  const cuda::RowGroup group(group_bits);
  const int64_t words = decoding.width / kCount;
  for (int64_t first = group.index * rows_per_group; first < decoding.count; first += group.count * rows_per_group) {
    const auto rows = static_cast<int>(min(decoding.count - first, int64_t{rows_per_group}));
    const std::byte* own_row = decoding.from[first + min(group.lane, rows - 1)];
#pragma unroll 1
    for (int done = 0; done < rows; done += kRowsInFlight) {
      const std::byte* from[kRowsInFlight];
#pragma unroll
      for (int k = 0; k < kRowsInFlight; ++k) from[k] = group.from_lane(own_row, min(done + k, rows - 1));
#pragma unroll 1
      for (int64_t word = group.lane; word < words; word += group.size) {
        CodeWord<Element, kCount> codes[kRowsInFlight];
#pragma unroll
        for (int k = 0; k < kRowsInFlight; ++k) codes[k] = CodeWord<Element, kCount>::load(from[k], word);
#pragma unroll
        for (int k = 0; k < kRowsInFlight; ++k) {
          if (done + k >= rows) break;
          Floats<kCount> values;
#pragma unroll
          for (int i = 0; i < kCount; ++i) values.elements[i] = codes[k][i];
          reinterpret_cast<Floats<kCount>*>(decoding.to.base + (first + done + k) * decoding.to.stride)[word] = values;
        }
      }
    }
  }
}

}  // namespace

void decode_rows_cuda(const RowDecoding& decoding, Stream stream) {
  constexpr int kWide = 4;
  constexpr int kMostRowsPerGroup = 8;
  if (decoding.width == 0) return;
  const bool wide = decoding.width % kWide == 0 && common_alignment(decoding.to, {}, 0) == sizeof(Floats<kWide>);
  const int group_bits = cuda::row_group_bits(decoding.width / (wide ? kWide : 1));
  const int rows_per_group = std::min(1 << group_bits, kMostRowsPerGroup);
  with_code(decoding.codec, [&]<class Element>(Element) {
    cuda::launch(wide ? decode_kernel<Element, kWide> : decode_kernel<Element, 1>,
                 ceil_div(decoding.count, rows_per_group) << group_bits, stream, decoding, group_bits, rows_per_group);
  });
}

}  // namespace featcache
