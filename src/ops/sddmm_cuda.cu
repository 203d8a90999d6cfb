// A group of threads takes as many (edge, head) pairs as it has lanes. Each lane finds the rows of one and keeps its
// result, and all lanes multiply each in turn. Work is divided by edge, so hubs need no care.
#include "ops/sddmm_kernels.h"
#include "ops/words.cuh"
#include "runtime/launch.cuh"

namespace featcache {
namespace {

template <class Element, class Other, int kCount>
__global__ void FEATCACHE_KERNEL_BOUNDS sddmm_kernel(SddmmProblem problem, int group_bits) {
  using Sum = SumOf<Element>;
  const cuda::RowGroup group(group_bits);
  const Adjacency& graph = problem.graph;
  const int64_t items = graph.edges() * problem.heads;
  const int64_t words = problem.head_width / kCount;
  for (int64_t first = group.index * group.size; first < items; first += group.count * group.size) {
    const int count = items - first < group.size ? static_cast<int>(items - first) : group.size;
    const int64_t item = first + min(group.lane, count - 1);
    const int64_t edge = problem.heads == 1 ? item : item / problem.heads;
    const int64_t head = item - edge * problem.heads;
    const int64_t node = problem.owners.data != nullptr ? problem.owners[edge] : graph.owner(edge);
    // A quantised row is needed from its start, where its scale is.
    const std::byte* own_source = problem.sources[graph.source(edge)];
    if constexpr (!IsCode<Element>) own_source += head * words * sizeof(Word<Element, kCount>);
    const auto* own_other = reinterpret_cast<const Word<Other, kCount>*>(problem.destinations[node]) + head * words;
    const auto* own_mask = static_cast<const Word<Winner<Sum>, kCount>*>(problem.mask);
    if (problem.mask != nullptr) own_mask += (node * problem.heads + head) * words;

    Sum result = 0;
#pragma unroll 1
    for (int lane = 0; lane < count; ++lane) {
      const auto* source = group.from_lane(own_source, lane);
      const int64_t head_start =
          IsCode<Element> && problem.heads > 1 ? __shfl_sync(group.mask, head, lane, group.size) * words : 0;
      const auto* other = group.from_lane(own_other, lane);
      const auto* mask = problem.mask != nullptr ? group.from_lane(own_mask, lane) : nullptr;
      const Winner<Sum> id =
          problem.mask != nullptr ? __shfl_sync(group.mask, static_cast<Winner<Sum>>(edge), lane, group.size) : 0;
      Sum sum = 0;
#pragma unroll 1
      for (int64_t word = group.lane; word < words; word += group.size) {
        const auto a = RowWord<Element, kCount>::load(source, head_start + word);
        const auto b = other[word];
        Word<Winner<Sum>, kCount> winners = {};
        if (mask != nullptr) winners = mask[word];
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (winners.elements[i] == id) sum = fma(a[i], b[i], sum);
        }
      }
      sum = group.sum(sum);
      if (lane == group.lane) result = sum;
    }
    if (group.lane < count)
      problem.out.store(edge, head, problem.mean ? result / static_cast<Sum>(graph.degree(node)) : result);
  }
}

template <class Element, class Other>
void launch_products(const SddmmProblem& problem, Stream stream) {
  constexpr int kCount = 16 / sizeof(ResultOf<Element>);
  const bool wide = problem.head_width % kCount == 0 && fits_words(problem.sources, sizeof(Element), kCount) &&
                    fits_words(problem.destinations, sizeof(Other), kCount);
  cuda::launch(wide ? sddmm_kernel<Element, Other, kCount> : sddmm_kernel<Element, Other, 1>,
               problem.graph.edges() * problem.heads, stream, problem,
               cuda::row_group_bits(problem.head_width / (wide ? kCount : 1)));
}

}  // namespace

void sddmm_cuda(const SddmmProblem& problem, Stream stream) {
  if (problem.codec != Codec::kNone)
    return with_code(problem.codec, [&]<class Element>(Element) { launch_products<Element, float>(problem, stream); });
  with_device_element(problem.type, [&]<class Element>(Element*) {
    if (problem.wide_destinations) return launch_products<Element, SumOf<Element>>(problem, stream);
    launch_products<Element, Element>(problem, stream);
  });
}

}  // namespace featcache
