// A group of threads finds the total of each node and head, with hubs divided as chunks.h says. A thread per value then
// scales it.
#include "ops/chunks.h"
#include "ops/edge_softmax_kernels.h"
#include "runtime/launch.cuh"

namespace featcache {
namespace {

/// Each has `heads` entries for each item.
template <class Sum>
struct SoftmaxWork : SoftmaxProblem {
  Chunks chunks;
  /// By the slots of level 0. A part of a higher level takes the place of its first chunk.
  ScaledSum<Sum>* part_totals;
  ScaledSum<Sum>* node_totals;
};

/// In place of a level, for the pass that has an item per node.
constexpr int kWholeNodes = -1;

/// The whole group calls it.
template <class Sum>
__device__ ScaledSum<Sum> total_of(const SoftmaxWork<Sum>& work, const cuda::RowGroup& group, const Chunks::Part& part,
                                   int level, int64_t head) {
  ScaledSum<Sum> total{work.is_backward() ? 0 : -INFINITY, 0};
  const int64_t step = level > 0 ? work.chunks.length(level - 1) : 1;
#pragma unroll 1
  for (int64_t edge = part.begin + group.lane * step; edge < part.end; edge += group.size * step) {
    if (level > 0) {
      total.add(work.part_totals[work.chunks.slot(0, part.node_begin, edge) * work.heads + head]);
      continue;
    }
    const Sum value = work.values.template load<Sum>(edge, head);
    total.add(work.is_backward() ? ScaledSum<Sum>{0, value * work.grad.template load<Sum>(edge, head)}
                                 : ScaledSum<Sum>{value, 1});
  }
  ScaledSum<Sum> all{group.reduce(total.peak, [](Sum a, Sum b) { return max(a, b); }), 0};
  all.add(total);
  all.sum = all.peak == INFINITY ? NAN : group.sum(all.sum);
  return all;
}

template <class Sum>
__global__ void FEATCACHE_KERNEL_BOUNDS softmax_totals_kernel(SoftmaxWork<Sum> work, int level, int64_t items,
                                                              int group_bits) {
  const cuda::RowGroup group(group_bits);
  const Adjacency& graph = work.graph;
  const bool whole = level == kWholeNodes;
  for (int64_t index = group.index; index < items * work.heads; index += group.count) {
    const int64_t item = work.heads == 1 ? index : index / work.heads;
    const int64_t head = index - item * work.heads;
    const Chunks::Part part = whole ? Chunks::Part{graph.begin(item), graph.begin(item), graph.end(item)}
                                    : work.chunks.part_in(level, item, graph);
    if (part.begin == part.end) continue;
    const ScaledSum<Sum> total =
        total_of(work, group, part, whole ? work.chunks.level_for(part.end - part.begin) : level, head);
    ScaledSum<Sum>* totals = whole ? work.node_totals + item * work.heads
                                   : work.part_totals + work.chunks.slot(0, part.node_begin, part.begin) * work.heads;
    if (group.lane == 0) totals[head] = total;
  }
}

template <class Sum>
__global__ void FEATCACHE_KERNEL_BOUNDS softmax_scale_kernel(SoftmaxWork<Sum> work) {
  for (int64_t index = cuda::thread_index(); index < work.graph.edges() * work.heads; index += cuda::thread_count()) {
    const int64_t edge = work.heads == 1 ? index : index / work.heads;
    const int64_t head = index - edge * work.heads;
    const ScaledSum<Sum> total = work.node_totals[work.graph.owner(edge) * work.heads + head];
    const Sum value = work.values.template load<Sum>(edge, head);
    work.out.store(edge, head,
                   work.is_backward() ? value * (work.grad.template load<Sum>(edge, head) - total.sum)
                                      : std::exp(value - total.shift()) / total.sum);
  }
}

}  // namespace

void edge_softmax_cuda(const Operation& op, const SoftmaxProblem& problem) {
  with_sum_type(problem.values.type, [&]<class Sum>(Sum) {
    const Adjacency& graph = problem.graph;
    constexpr Chunks kChunks{.chunk_bits = 9};
    const int64_t parts = kChunks.slots(0, graph) * problem.heads;
    const Array totals = op.records<ScaledSum<Sum>>(parts + graph.nodes.count * problem.heads);
    const SoftmaxWork<Sum> work{problem, kChunks, elements<ScaledSum<Sum>>(totals),
                                elements<ScaledSum<Sum>>(totals) + parts};
    const auto add_up = [&](int level, int64_t items, int64_t values_each) {
      const int bits = cuda::row_group_bits(values_each);
      cuda::launch(softmax_totals_kernel<Sum>, items * problem.heads << bits, op.stream(), work, level, items, bits);
    };
    for (int level = 0; kChunks.slots(level, graph) > 0; ++level)
      add_up(level, kChunks.slots(level, graph), cuda::kWarpSize);
    add_up(kWholeNodes, graph.nodes.count, graph.edges() / graph.nodes.count / 2);
    cuda::launch(softmax_scale_kernel<Sum>, graph.edges() * problem.heads, op.stream(), work);
  });
}

}  // namespace featcache
