#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/launch.cuh"
#include "ops/spmm_kernels.h"

namespace featcache {
namespace {

/// An edge costs up to three dependent loads: its source, that row's address and the row. Several at once hide them.
constexpr int kEdgesAtOnce = 4;

/// What a thread moves with one instruction.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Word {
  Element elements[kCount];
};

/// 2^group_bits neighbouring threads share a tile of a destination's row, a word each.
template <class Element, int kCount>
__global__ void __launch_bounds__(cuda::kBlockSize)
    spmm_kernel(SpmmProblem problem, int group_bits, int64_t tiles_per_row) {
  using Sum = std::conditional_t<std::is_same_v<Element, double>, double, float>;
  using Packed = Word<Element, kCount>;
  const int lane = static_cast<int>(threadIdx.x) & ((1 << group_bits) - 1);
  const int64_t tiles = problem.destinations * tiles_per_row;

  for (int64_t tile = cuda::thread_index() >> group_bits; tile < tiles; tile += cuda::thread_count() >> group_bits) {
    const int64_t node = tiles_per_row == 1 ? tile : tile / tiles_per_row;
    const int64_t word = ((tile - node * tiles_per_row) << group_bits) + lane;
    if (word * kCount >= problem.width) continue;
    const int64_t begin = problem.indptr[node];
    const int64_t end = problem.indptr[node + 1];

    Sum sums[kCount] = {};
    for (int64_t edge = begin; edge < end; edge += kEdgesAtOnce) {
      Packed values[kEdgesAtOnce];
#pragma unroll
      for (int k = 0; k < kEdgesAtOnce; ++k) {
        if (edge + k < end) values[k] = reinterpret_cast<const Packed*>(problem.rows[problem.indices[edge + k]])[word];
      }
#pragma unroll
      for (int k = 0; k < kEdgesAtOnce; ++k) {
        if (edge + k >= end) continue;
#pragma unroll
        for (int i = 0; i < kCount; ++i) sums[i] += static_cast<Sum>(values[k].elements[i]);
      }
    }

    const bool divide = problem.mean && end - begin > 1;
    Packed result;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      result.elements[i] = Element(divide ? sums[i] / static_cast<Sum>(end - begin) : sums[i]);
    reinterpret_cast<Packed*>(problem.out[node])[word] = result;
  }
}

template <class Element, int kCount>
void launch_words(const SpmmProblem& problem, Stream stream) {
  const int64_t words = problem.width / kCount;
  const int group_bits = cuda::row_group_bits(words);
  const int64_t tiles_per_row = ceil_div(words, int64_t{1} << group_bits);
  cuda::launch(spmm_kernel<Element, kCount>, problem.destinations * tiles_per_row << group_bits, stream, problem,
               group_bits, tiles_per_row);
}

template <class Element>
void launch_elements(const SpmmProblem& problem, Stream stream) {
  constexpr int kBytes = sizeof(Element);
  const int64_t alignment = common_alignment(problem.rows, problem.out, problem.width * kBytes);
  if (alignment == 16) return launch_words<Element, 16 / kBytes>(problem, stream);
  if (alignment >= 2 * kBytes) return launch_words<Element, 2>(problem, stream);
  launch_words<Element, 1>(problem, stream);
}

}  // namespace

void spmm_cuda(const SpmmProblem& problem, Stream stream) {
  switch (problem.type) {
    case FloatType::kFloat16: return launch_elements<__half>(problem, stream);
    case FloatType::kBFloat16: return launch_elements<__nv_bfloat16>(problem, stream);
    case FloatType::kFloat32: return launch_elements<float>(problem, stream);
    case FloatType::kFloat64: return launch_elements<double>(problem, stream);
  }
}

}  // namespace featcache
