// A group of threads finds the total of each node and head, with hubs divided as runs.h says. A thread per value then
// scales it.
#include "core/launch.cuh"
#include "ops/edge_softmax_kernels.h"

namespace featcache {
namespace {

/// `totals` has `heads` entries for each slot of the runs, and then for each node.
template <class Sum>
struct SoftmaxWork : SoftmaxProblem {
  Runs runs;
  ScaledSum<Sum>* totals;
};

template <class Sum>
__global__ void FEATCACHE_KERNEL_BOUNDS softmax_totals_kernel(SoftmaxWork<Sum> work, int pass, int group_bits) {
  const cuda::RowGroup group(group_bits);
  const Runs& runs = work.runs;
  for (int64_t index = group.index; index < runs.items(work.graph, pass) * work.heads; index += group.count) {
    const int64_t item = work.heads == 1 ? index : index / work.heads;
    const int64_t head = index - item * work.heads;
    int64_t begin = 0;
    int64_t end = 0;
    if (!runs.find(work.graph, pass, item, begin, end)) continue;
    ScaledSum<Sum> total{work.is_backward() ? 0 : -INFINITY, 0};
    for (int64_t edge = begin; edge < end;) {
      if (const int level = Runs::level_at(edge, end, pass); level >= 0) {
        if (const int64_t slot = runs.slot(level, edge); (slot & (group.size - 1)) == group.lane)
          total.add(work.totals[slot * work.heads + head]);
        edge += Runs::length(level);
        continue;
      }
      const int64_t stop = Runs::singles_end(edge, end, pass);
#pragma unroll 1
      for (edge += group.lane; edge < stop; edge += group.size) {
        const Sum value = work.values.template load<Sum>(edge, head);
        total.add(work.is_backward() ? ScaledSum<Sum>{0, value * work.grad.template load<Sum>(edge, head)}
                                     : ScaledSum<Sum>{value, 1});
      }
      edge = stop;
    }
    ScaledSum<Sum> all{group.reduce(total.peak, [](Sum a, Sum b) { return max(a, b); }), 0};
    all.add(total);
    all.sum = all.peak == INFINITY ? NAN : group.sum(all.sum);
    if (group.lane == 0) work.totals[(runs.slot(pass, 0) + item) * work.heads + head] = all;
  }
}

template <class Sum>
__global__ void FEATCACHE_KERNEL_BOUNDS softmax_scale_kernel(SoftmaxWork<Sum> work) {
  const ScaledSum<Sum>* node_totals = work.totals + work.runs.slot(work.runs.levels, 0) * work.heads;
  for (int64_t index = cuda::thread_index(); index < work.graph.edges() * work.heads; index += cuda::thread_count()) {
    const int64_t edge = work.heads == 1 ? index : index / work.heads;
    const int64_t head = index - edge * work.heads;
    const ScaledSum<Sum> total = node_totals[work.graph.owner(edge) * work.heads + head];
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
    const Runs runs(graph);
    const Array totals = op.records<ScaledSum<Sum>>((runs.slots() + graph.nodes.count) * problem.heads);
    const SoftmaxWork<Sum> work{problem, runs, elements<ScaledSum<Sum>>(totals)};
    for (int pass = 0; pass <= runs.levels; ++pass) {
      const int bits =
          cuda::row_group_bits(pass < runs.levels ? Runs::length(0) : graph.edges() / graph.nodes.count / 2);
      cuda::launch(softmax_totals_kernel<Sum>, runs.items(graph, pass) * problem.heads << bits, op.stream(), work, pass,
                   bits);
    }
    cuda::launch(softmax_scale_kernel<Sum>, graph.edges() * problem.heads, op.stream(), work);
  });
}

}  // namespace featcache
