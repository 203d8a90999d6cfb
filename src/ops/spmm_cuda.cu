// A group of threads reduces a tile of one node's row, or of one run's.
#include "core/launch.cuh"
#include "ops/spmm_kernels.h"
#include "ops/words.cuh"

namespace featcache {
namespace {

using cuda::kRowsAtOnce;

enum class Fold { kSum, kMaskedSum, kExtreme };

struct Pass {
  int number;
  int group_bits;
  int64_t tiles_per_row;
};

/// The result so far for one word of a row. A minimum is kept as the maximum of the negated values.
template <class Element, int kCount, Fold kFold>
struct Tile {
  using Sum = SumOf<Element>;
  using Packed = Word<Element, kCount>;
  using Winners = Word<Winner<Sum>, kCount>;
  static constexpr bool kExtreme = kFold == Fold::kExtreme;

  /// A thread with a negative `word` only helps its group to find rows.
  __device__ Tile(const SpmmWork& work, int64_t own_word, int64_t begin)
      : word(own_word), head(work.heads > 1 ? own_word * kCount / (work.width / work.heads) : 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums.elements[i] = kExtreme ? -INFINITY : 0;
      winners.elements[i] = static_cast<Winner<Sum>>(begin);
    }
  }

  __device__ void take_edges(const SpmmWork& work, const cuda::RowGroup& group, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += group.size) {
      const int edges = end - first < group.size ? static_cast<int>(end - first) : group.size;
      const std::byte* own = group.lane < edges ? work.rows[work.graph.source(first + group.lane)] : nullptr;
#pragma unroll 1
      for (int edge = 0; edge < edges; edge += kRowsAtOnce) {
        const Packed* rows[kRowsAtOnce];
        Packed values[kRowsAtOnce] = {};
        Sum weights[kRowsAtOnce];
#pragma unroll
        for (int k = 0; k < kRowsAtOnce; ++k) rows[k] = reinterpret_cast<const Packed*>(group.from_lane(own, edge + k));
#pragma unroll
        for (int k = 0; k < kRowsAtOnce; ++k) {
          const bool present = word >= 0 && edge + k < edges;
          if (present) values[k] = rows[k][word];
          weights[k] = present && work.weights != nullptr
                           ? static_cast<const Sum*>(work.weights)[(first + edge + k) * work.heads + head]
                           : 1;
        }
#pragma unroll
        for (int k = 0; k < kRowsAtOnce; ++k) {
          if (kFold == Fold::kSum || (word >= 0 && edge + k < edges))
            take(work, first + edge + k, weights[k], values[k]);
        }
      }
    }
  }

  __device__ void take(const SpmmWork& work, int64_t edge, Sum weight, const Packed& value) {
    Winners mask = {};
    Winner<Sum> id = 0;
    if constexpr (kFold == Fold::kMaskedSum) {
      mask = in_row<const Winners>(work, work.mask, work.graph.source(edge));
      id = static_cast<Winner<Sum>>(work.graph.edge_ids.or_position(edge));
    }
    if (kExtreme && work.reduce == Reduce::kMin) weight = -weight;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto element = static_cast<Sum>(value.elements[i]);
      if constexpr (kExtreme) {
        compete(i, weight * element, static_cast<Winner<Sum>>(edge));
      } else if (mask.elements[i] == id) {
        sums.elements[i] = fma(weight, element, sums.elements[i]);
      }
    }
  }

  __device__ void compete(int i, Sum value, Winner<Sum> id) {
    if (!beats(value, sums.elements[i])) return;
    sums.elements[i] = value;
    winners.elements[i] = id;
  }

  __device__ void take_run(const SpmmWork& work, int64_t slot) {
    const auto run = in_row<decltype(sums)>(work, work.run_sums, slot);
    const Winners ids = kExtreme ? in_row<Winners>(work, work.run_winners, slot) : Winners();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kExtreme) {
        compete(i, run.elements[i], ids.elements[i]);
      } else {
        sums.elements[i] += run.elements[i];
      }
    }
  }

  __device__ void store_run(const SpmmWork& work, int64_t slot) const {
    in_row<decltype(sums)>(work, work.run_sums, slot) = sums;
    if constexpr (kExtreme) in_row<Winners>(work, work.run_winners, slot) = winners;
  }

  __device__ void store_node(const SpmmWork& work, int64_t node, int64_t degree) {
    if (kExtreme && work.winners != nullptr) {
      in_row<Winners>(work, work.winners, node) = winners;
      return;
    }
    Packed narrow;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Sum& sum = sums.elements[i];
      if (kExtreme) sum = degree == 0 ? 0 : work.reduce == Reduce::kMin ? -sum : sum;
      if (kFold == Fold::kSum && work.reduce == Reduce::kMean && degree > 1) sum /= static_cast<Sum>(degree);
      narrow.elements[i] = Element(sum);
    }
    if (sizeof(Element) < sizeof(Sum) && work.wide_out) {
      reinterpret_cast<decltype(sums)*>(work.out[node])[word] = sums;
    } else {
      reinterpret_cast<Packed*>(work.out[node])[word] = narrow;
    }
  }

  /// This thread's word in a packed table as wide as the rows.
  template <class T, class Void>
  __device__ T& in_row(const SpmmWork& work, Void* table, int64_t row) const {
    return static_cast<T*>(table)[row * (work.width / kCount) + word];
  }

  int64_t word;
  int64_t head;
  Word<Sum, kCount> sums;
  Winners winners;
};

template <class Element, int kCount, Fold kFold>
__global__ void FEATCACHE_KERNEL_BOUNDS spmm_kernel(SpmmWork work, Pass pass) {
  const cuda::RowGroup group(pass.group_bits);
  const int64_t tiles = work.runs.items(work.graph, pass.number) * pass.tiles_per_row;
  for (int64_t index = group.index; index < tiles; index += group.count) {
    const int64_t item = pass.tiles_per_row == 1 ? index : index / pass.tiles_per_row;
    int64_t begin = 0;
    int64_t end = 0;
    if (!work.runs.find(work.graph, pass.number, item, begin, end)) continue;
    const int64_t word = (index - item * pass.tiles_per_row) * group.size + group.lane;
    Tile<Element, kCount, kFold> tile(work, word * kCount < work.width ? word : -1, begin);
    for (int64_t edge = begin; edge < end;) {
      if (const int level = Runs::level_at(edge, end, pass.number); level >= 0) {
        if (tile.word >= 0) tile.take_run(work, work.runs.slot(level, edge));
        edge += Runs::length(level);
      } else {
        const int64_t stop = Runs::singles_end(edge, end, pass.number);
        tile.take_edges(work, group, edge, stop);
        edge = stop;
      }
    }
    if (tile.word < 0) continue;
    if (pass.number < work.runs.levels) {
      tile.store_run(work, work.runs.slot(pass.number, begin));
    } else {
      tile.store_node(work, item, end - begin);
    }
  }
}

/// Returns false, with nothing done, unless rows divide into words of kCount elements.
template <class Element, int kCount, Fold kFold>
bool launch_passes(const SpmmWork& work, Stream stream) {
  if (work.width / work.heads % kCount != 0 || !fits_words(work.rows, sizeof(Element), kCount) ||
      !fits_words(work.out, work.wide_out ? sizeof(SumOf<Element>) : sizeof(Element), kCount)) {
    return false;
  }
  const int64_t words = work.width / kCount;
  const int group_bits = cuda::row_group_bits(words);
  for (Pass pass{0, group_bits, ceil_div(words, int64_t{1} << group_bits)}; pass.number <= work.runs.levels;
       ++pass.number) {
    cuda::launch(spmm_kernel<Element, kCount, kFold>,
                 work.runs.items(work.graph, pass.number) * pass.tiles_per_row << group_bits, stream, work, pass);
  }
  return true;
}

/// Tries each word size in turn.
template <class Element, Fold kFold, int... kCounts>
void launch_widest(const SpmmWork& work, Stream stream) {
  static_cast<void>((launch_passes<Element, kCounts, kFold>(work, stream) || ...));
}

}  // namespace

void spmm_cuda(const SpmmWork& work, Stream stream) {
  with_device_element(work.type, [&]<class Element>(Element*) {
    // Winners take as many registers as sums do, so those folds have shorter words.
    constexpr int kWithWinners = 16 / sizeof(SumOf<Element>);
    if (work.is_extreme()) {
      launch_widest<Element, Fold::kExtreme, kWithWinners, 1>(work, stream);
    } else if (work.mask != nullptr) {
      launch_widest<Element, Fold::kMaskedSum, kWithWinners, 1>(work, stream);
    } else {
      launch_widest<Element, Fold::kSum, 16 / sizeof(Element), 2, 1>(work, stream);
    }
  });
}

}  // namespace featcache
