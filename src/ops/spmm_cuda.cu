// A group of threads adds up a tile of one node's row. A hub would keep its group busy long after all others are done,
// so a first pass adds up each aligned run of kRunEdges edges that lies within one node, and the second adds those
// sums.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/arrays.h"
#include "core/launch.cuh"
#include "ops/spmm_kernels.h"

namespace featcache {
namespace {

using cuda::kRowsAtOnce;

constexpr int64_t kRunEdges = 512;

template <class Element>
using Sum = std::conditional_t<std::is_same_v<Element, double>, double, float>;

/// What a thread moves with one instruction.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Word {
  Element elements[kCount];
};

template <class Element>
struct Pass {
  int group_bits;
  int64_t tiles_per_row;
  /// A row per run. Null if no node has enough edges for one.
  Sum<Element>* run_sums;
  /// Whether this pass writes those, and not the output.
  bool over_runs;
};

/// Adds word `word` of the rows of edges [begin, end), or with a negative `word` only helps the group to find them.
template <class Element, int kCount>
__device__ void add_edges(const SpmmProblem& problem, const cuda::RowGroup& group, int64_t begin, int64_t end,
                          int64_t word, Sum<Element> (&sums)[kCount]) {
  using Packed = Word<Element, kCount>;
  for (int64_t first = begin; first < end; first += group.size) {
    const int edges = end - first < group.size ? static_cast<int>(end - first) : group.size;
    const std::byte* own = group.lane < edges ? problem.rows[problem.indices[first + group.lane]] : nullptr;
#pragma unroll 1
    for (int edge = 0; edge < edges; edge += kRowsAtOnce) {
      const Packed* rows[kRowsAtOnce];
      Packed values[kRowsAtOnce] = {};
#pragma unroll
      for (int k = 0; k < kRowsAtOnce; ++k) rows[k] = reinterpret_cast<const Packed*>(group.from_lane(own, edge + k));
#pragma unroll
      for (int k = 0; k < kRowsAtOnce; ++k) {
        if (word >= 0 && edge + k < edges) values[k] = rows[k][word];
      }
#pragma unroll
      for (const Packed& value : values) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) sums[i] += static_cast<Sum<Element>>(value.elements[i]);
      }
    }
  }
}

template <class Element, int kCount>
__global__ void FEATCACHE_KERNEL_BOUNDS spmm_kernel(SpmmProblem problem, Pass<Element> pass) {
  const cuda::RowGroup group(pass.group_bits);
  const int64_t tiles = (pass.over_runs ? problem.edges / kRunEdges : problem.destinations) * pass.tiles_per_row;
  for (int64_t tile = group.index; tile < tiles; tile += group.count) {
    const int64_t item = pass.tiles_per_row == 1 ? tile : tile / pass.tiles_per_row;
    int64_t word = (tile - item * pass.tiles_per_row) * group.size + group.lane;
    if (word * kCount >= problem.width) word = -1;
    const int64_t begin = pass.over_runs ? item * kRunEdges : problem.indptr[item];
    const int64_t end = pass.over_runs ? begin + kRunEdges : problem.indptr[item + 1];
    if (pass.over_runs && problem.indptr[owner_of_edge(problem.indptr, problem.destinations, begin) + 1] < end)
      continue;

    const bool has_runs = !pass.over_runs && pass.run_sums != nullptr;
    Sum<Element> sums[kCount] = {};
    for (int64_t edge = begin; edge < end;) {
      const int64_t stop = has_runs ? min(end, (edge / kRunEdges + 1) * kRunEdges) : end;
      if (!has_runs || stop - edge < kRunEdges) {
        add_edges<Element>(problem, group, edge, stop, word, sums);
      } else if (word >= 0) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) sums[i] += pass.run_sums[edge / kRunEdges * problem.width + word * kCount + i];
      }
      edge = stop;
    }
    if (word < 0) continue;

    if (pass.over_runs) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) pass.run_sums[item * problem.width + word * kCount + i] = sums[i];
      continue;
    }
    const bool divide = problem.mean && end - begin > 1;
    Word<Element, kCount> result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      result.elements[i] = Element(divide ? sums[i] / static_cast<Sum<Element>>(end - begin) : sums[i]);
    }
    reinterpret_cast<Word<Element, kCount>*>(problem.out[item])[word] = result;
  }
}

template <class Element, int kCount>
void launch_words(const SpmmProblem& problem, Placement where, Stream stream) {
  const int64_t words = problem.width / kCount;
  const int group_bits = cuda::row_group_bits(words);
  Pass<Element> pass{group_bits, ceil_div(words, int64_t{1} << group_bits), nullptr, true};
  const int64_t threads_per_row = pass.tiles_per_row << group_bits;
  Array run_sums;
  if (const int64_t runs = problem.edges / kRunEdges; runs > 0 && problem.degree_bound >= kRunEdges) {
    run_sums = make_records<Sum<Element>>(runs * problem.width, where, stream);
    pass.run_sums = elements<Sum<Element>>(run_sums);
    cuda::launch(spmm_kernel<Element, kCount>, runs * threads_per_row, stream, problem, pass);
  }
  pass.over_runs = false;
  cuda::launch(spmm_kernel<Element, kCount>, problem.destinations * threads_per_row, stream, problem, pass);
}

template <class Element>
void launch_elements(const SpmmProblem& problem, Placement where, Stream stream) {
  constexpr int kBytes = sizeof(Element);
  const int64_t alignment = common_alignment(problem.rows, problem.out, problem.width * kBytes);
  if (alignment == 16) return launch_words<Element, 16 / kBytes>(problem, where, stream);
  if (alignment >= 2 * kBytes) return launch_words<Element, 2>(problem, where, stream);
  launch_words<Element, 1>(problem, where, stream);
}

}  // namespace

void spmm_cuda(const SpmmProblem& problem, int device, Stream stream) {
  const Placement where = Placement::cuda(device);
  switch (problem.type) {
    case FloatType::kFloat16: return launch_elements<__half>(problem, where, stream);
    case FloatType::kBFloat16: return launch_elements<__nv_bfloat16>(problem, where, stream);
    case FloatType::kFloat32: return launch_elements<float>(problem, where, stream);
    case FloatType::kFloat64: return launch_elements<double>(problem, where, stream);
  }
}

}  // namespace featcache
