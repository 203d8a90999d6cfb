// One thread's word of a row, as SpMM reduces it.
#pragma once

#include "ops/spmm_kernels.h"
#include "ops/words.cuh"

namespace featcache {

enum class TileFold { kSum, kMaskedSum, kExtreme };

/// The result so far. A minimum is kept as the maximum of the negated values.
template <class Element, int kCount, TileFold kFold>
struct Tile {
  using Sum = SumOf<Element>;
  using Packed = RowWord<Element, kCount>;
  using Narrow = ResultOf<Element>;
  using Sums = Word<Sum, kCount>;
  using Winners = Word<Winner<Sum>, kCount>;
  static constexpr bool kExtreme = kFold == TileFold::kExtreme;

  __device__ void reset(int64_t first_edge) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums.elements[i] = kExtreme ? -INFINITY : 0;
      winners.elements[i] = static_cast<Winner<Sum>>(first_edge);
    }
  }

  /// For an extreme, `id` is the edge's position. For a masked sum, only elements count whose `mask` is `id`.
  __device__ void take_edge(Sum weight, const Packed& value, Winner<Sum> id, const Winners& mask) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Sum element = value[i];
      if constexpr (kExtreme) {
        compete(i, weight * element, id);
      } else if (kFold == TileFold::kSum || mask.elements[i] == id) {
        sums.elements[i] = fma(weight, element, sums.elements[i]);
      }
    }
  }

  __device__ void take_part(const Sums& later, const Winners& ids) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kExtreme) {
        compete(i, later.elements[i], ids.elements[i]);
      } else {
        sums.elements[i] += later.elements[i];
      }
    }
  }

  __device__ void compete(int i, Sum value, Winner<Sum> id) {
    if (!beats(value, sums.elements[i])) return;
    sums.elements[i] = value;
    winners.elements[i] = id;
  }

  /// Finishes the result, and stores it as word `word` of the node's row.
  template <class Degree>
  __device__ void store(const SpmmProblem& problem, int64_t node, int64_t word, Degree degree) {
    if (kExtreme && problem.winners != nullptr) {
      static_cast<Winners*>(problem.winners)[node * (problem.width / kCount) + word] = winners;
      return;
    }
    if (kFold == TileFold::kSum && problem.reduce == Reduce::kMean && degree > 1) {
#pragma unroll
      for (Sum& sum : sums.elements) sum /= static_cast<Sum>(degree);
    }
    Word<Narrow, kCount> narrow;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Sum& sum = sums.elements[i];
      if (kExtreme) sum = degree == 0 ? 0 : problem.reduce == Reduce::kMin ? -sum : sum;
      narrow.elements[i] = Narrow(sum);
    }
    std::byte* row = problem.out.base + node * problem.out.stride;
    if (sizeof(Narrow) < sizeof(Sum) && problem.wide_out) {
      reinterpret_cast<Sums*>(row)[word] = sums;
    } else {
      reinterpret_cast<Word<Narrow, kCount>*>(row)[word] = narrow;
    }
  }

  Sums sums;
  Winners winners;
};

}  // namespace featcache
