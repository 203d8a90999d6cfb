#include <algorithm>

#include "base/threads.h"
#include "ops/sddmm_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sddmm_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {

/// The rows at the ends of one edge. `mask` may be null.
template <class Element, class Other>
struct Ends {
  using Sum = SumOf<Element>;

  const std::byte* source;
  const Other* destination;
  const Winner<Sum>* mask;
  int64_t edge;

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> add_products(Tag tag, const RowLanes<Element, Tag>& row, int64_t at,
                                       hn::Vec<Tag> sums) const {
    const auto more = hn::MulAdd(row[at], load(tag, destination + at), sums);
    return mask == nullptr ? more : hn::IfThenElse(won_by(tag, mask + at, edge), more, sums);
  }

  /// Over the whole vectors from `at` on, past which it moves `at`.
  template <class Tag>
  HWY_INLINE Sum dot_vectors(Tag tag, int64_t& at, int64_t end) const {
    constexpr int64_t kLanes = hn::MaxLanes(Tag());
    if (at + kLanes > end) return 0;
    const RowLanes<Element, Tag> row(source, 0);
    auto even = hn::Zero(tag);
    auto odd = hn::Zero(tag);
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      even = add_products(tag, row, at, even);
      odd = add_products(tag, row, at + kLanes, odd);
    }
    if (at + kLanes <= end) {
      even = add_products(tag, row, at, even);
      at += kLanes;
    }
    return hn::GetLane(hn::SumOfLanes(tag, hn::Add(even, odd)));
  }

  [[nodiscard]] HWY_INLINE Sum dot(int64_t at, int64_t end) const {
    Sum sum = 0;
    if constexpr (kComesInPairs<Element>) {
      if (at % 2 != 0) sum = dot_vectors(hn::CappedTag<Sum, 1>(), at, at + 1);
      sum += dot_vectors(hn::ScalableTag<Sum>(), at, end);
    } else {
      sum = dot_vectors(hn::ScalableTag<Sum>(), at, end);
    }
    if (at == end) return sum;
    sum += dot_vectors(hn::CappedTag<Sum, 4>(), at, end);
    return sum + dot_vectors(hn::CappedTag<Sum, 1>(), at, end);
  }
};

template <class Element, class Other>
HWY_NOINLINE void multiply_edges(
    const SddmmProblem problem, int64_t begin,
    int64_t end) {  // NOLINT(performance-unnecessary-value-param): stores cannot alias a copy.
  using Sum = SumOf<Element>;
  constexpr int64_t kEdgesAhead = 4;
  const Adjacency& graph = problem.graph;
  const int64_t width = problem.heads * problem.head_width;
  const int64_t prefetched_bytes =
      std::min<int64_t>(IsCode<Element> ? coded_row_bytes(problem.codec, width) : width * sizeof(Element), 512);
  const bool listed = problem.owners.data != nullptr;
  int64_t node = listed ? 0 : graph.owner(begin);
  for (int64_t edge = begin; edge < end; ++edge) {
    const std::byte* ahead = problem.sources[graph.source(std::min(edge + kEdgesAhead, end - 1))];
    for (int64_t at = 0; at < prefetched_bytes; at += 64) __builtin_prefetch(ahead + at);
    if (listed) node = problem.owners[edge];
    while (!listed && graph.end(node) <= edge) ++node;
    const auto* mask = static_cast<const Winner<Sum>*>(problem.mask);
    const Ends<Element, Other> ends{problem.sources[graph.source(edge)],
                                    reinterpret_cast<const Other*>(problem.destinations[node]),
                                    mask == nullptr ? nullptr : mask + node * width, edge};
    for (int64_t head = 0; head < problem.heads; ++head) {
      const Sum sum = ends.dot(head * problem.head_width, (head + 1) * problem.head_width);
      problem.out.store(edge, head, problem.mean ? sum / static_cast<Sum>(graph.degree(node)) : sum);
    }
  }
}

void multiply_range(const SddmmProblem& problem, int64_t begin, int64_t end) {
  with_element(problem.type, problem.codec, [&]<class Element>(Element) HWY_ATTR {
    if constexpr (!IsCode<Element>) {
      if (!problem.wide_destinations) return multiply_edges<Element, Element>(problem, begin, end);
    }
    multiply_edges<Element, SumOf<Element>>(problem, begin, end);
  });
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(multiply_range);

void sddmm_cpu(const SddmmProblem& problem) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 17;
  parallel_for(problem.graph.edges(), kElementsPerTask / (problem.heads * std::max<int64_t>(problem.head_width, 16)),
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(multiply_range)(problem, begin, end); });
}

}  // namespace featcache
#endif
