#include <algorithm>
#include <type_traits>
#include <vector>

#include "core/threads.h"
#include "ops/spmm_kernels.h"

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/spmm_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Element>
using Sum = std::conditional_t<std::is_same_v<Element, double>, double, float>;

template <class Tag, class Element>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Element* from) {
  if constexpr (std::is_floating_point_v<Element>) {
    return hn::LoadU(tag, from);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Element, Tag>(), from));
  }
}

template <class Tag, class Element>
HWY_INLINE void store(Tag tag, hn::Vec<Tag> sum, Element* to) {
  if constexpr (std::is_floating_point_v<Element>) {
    hn::StoreU(sum, tag, to);
  } else {
    if constexpr (std::is_same_v<Element, hwy::bfloat16_t>) {
      // Highway truncates, so round to nearest even first. Sums of bfloat16 never give a NaN that this would change.
      const hn::RebindToUnsigned<Tag> bit_tag;
      const auto bits = hn::BitCast(bit_tag, sum);
      const auto half = hn::Add(hn::Set(bit_tag, 0x7fff), hn::And(hn::ShiftRight<16>(bits), hn::Set(bit_tag, 1)));
      sum = hn::BitCast(tag, hn::And(hn::Add(bits, half), hn::Set(bit_tag, 0xffff0000U)));
    }
    const hn::Rebind<Element, Tag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, sum), narrow, to);
  }
}

/// One destination. The rows of kAhead more edges follow its own.
template <class Element>
struct Node {
  static constexpr int64_t kAhead = 8;

  const std::byte* const* rows;
  int64_t degree;
  Element* out;
  bool mean;
};

/// kVectors sums stay in registers while all edges go by.
template <int kVectors, class Tag, class Element>
HWY_INLINE void reduce_tile(Tag tag, const Node<Element>& node, int64_t column) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  hn::Vec<Tag> sums[kVectors];
  HWY_UNROLL(8)
  for (int k = 0; k < kVectors; ++k) sums[k] = hn::Zero(tag);
  for (int64_t edge = 0; edge < node.degree; ++edge) {
    const Element* ahead = reinterpret_cast<const Element*>(node.rows[edge + node.kAhead]) + column;
    HWY_UNROLL(8)
    for (int64_t at = 0; at < kVectors * kLanes; at += 64 / sizeof(Element)) __builtin_prefetch(ahead + at);
    const Element* row = reinterpret_cast<const Element*>(node.rows[edge]) + column;
    HWY_UNROLL(8)
    for (int k = 0; k < kVectors; ++k) sums[k] = hn::Add(sums[k], load(tag, row + k * kLanes));
  }
  const bool divide = node.mean && node.degree > 1;
  const auto divisor = hn::Set(tag, static_cast<Sum<Element>>(node.degree));
  HWY_UNROLL(8)
  for (int k = 0; k < kVectors; ++k)
    store(tag, divide ? hn::Div(sums[k], divisor) : sums[k], node.out + column + k * kLanes);
}

template <class Element>
HWY_INLINE void reduce_node(const Node<Element>& node, int64_t width) {
  const hn::ScalableTag<Sum<Element>> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  int64_t column = 0;
  if (width < kLanes) {
    for (; column < width; ++column) reduce_tile<1>(hn::CappedTag<Sum<Element>, 1>(), node, column);
    return;
  }
  for (; column + 8 * kLanes <= width; column += 8 * kLanes) reduce_tile<8>(tag, node, column);
  for (; column + 4 * kLanes <= width; column += 4 * kLanes) reduce_tile<4>(tag, node, column);
  for (; column + 2 * kLanes <= width; column += 2 * kLanes) reduce_tile<2>(tag, node, column);
  // The last vector may overlap the one before.
  for (; column < width; column += kLanes) reduce_tile<1>(tag, node, std::min(column, width - kLanes));
}

template <class Element>
void reduce_nodes(const SpmmProblem& problem, int64_t begin, int64_t end) {
  // Finding all addresses first overlaps a lease's cache misses, and keeps id types out of the kernels.
  const int64_t first = problem.indptr[begin];
  const int64_t edges = problem.indptr[end] - first;
  std::vector<const std::byte*> rows(edges + Node<Element>::kAhead, problem.out[begin]);
  for (int64_t edge = 0; edge < edges; ++edge) rows[edge] = problem.rows[problem.indices[first + edge]];
  for (int64_t node = begin; node < end; ++node) {
    reduce_node<Element>({rows.data() + (problem.indptr[node] - first), problem.indptr[node + 1] - problem.indptr[node],
                          reinterpret_cast<Element*>(problem.out[node]), problem.mean},
                         problem.width);
  }
}

void reduce_range(const SpmmProblem& problem, int64_t begin, int64_t end) {
  switch (problem.type) {
    case FloatType::kFloat16: return reduce_nodes<hwy::float16_t>(problem, begin, end);
    case FloatType::kBFloat16: return reduce_nodes<hwy::bfloat16_t>(problem, begin, end);
    case FloatType::kFloat32: return reduce_nodes<float>(problem, begin, end);
    case FloatType::kFloat64: return reduce_nodes<double>(problem, begin, end);
  }
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(reduce_range);

void spmm_cpu(const SpmmProblem& problem) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 17;
  const int64_t rows_per_node = problem.edges / problem.destinations + 1;
  parallel_for(problem.destinations, kElementsPerTask / std::max<int64_t>(problem.width, 16) / rows_per_node,
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(reduce_range)(problem, begin, end); });
}

}  // namespace featcache
#endif
