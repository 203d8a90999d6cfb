#include "cases.h"
#include "graph/graph_access.h"
#include "inputs.h"

namespace featcache::bench {
namespace {

void time_two_hops(const Runner& runner, const Graph& on_host, const Array& seeds) {
  const Graph graph = on_host.to(kGpu);
  const auto draw = [&](const Graph& from, size_t turn) {
    return sample(from, seeds, {.fanouts = {10, 10}, .batch_number = turn}, runner.stream());
  };
  const auto check = [&] {
    const Sample drawn = draw(graph, 0);
    const Sample expected = draw(on_host, 0);
    runner.require_equal(drawn.input_nodes, expected.input_nodes, "sampling");
    runner.require_equal(drawn.blocks[0].indices(), expected.blocks[0].indices(), "sampling");
  };
  runner.run(
      {{{"work", "sampling two hops"}, {"seeds", seeds.size()}}, [&](size_t turn) { draw(graph, turn); }, check});
}

/// What the first gradient over a block does besides its product.
void time_transposing(const Runner& runner, const Graph& on_host) {
  const Graph block = on_host.to(kGpu);
  const auto transpose = [&](size_t) {
    const Graph fresh = GraphAccess::make(block.indptr(), block.indices(), block.num_sources(), require_checked(block));
    transposed_of(Operation("gpu_bench", kGpu, "the block is", runner.stream()), fresh);
  };
  const auto check = [&] {
    const Array grad = make_rows(block.num_nodes(), 4, Placement::cpu());
    runner.require_equal(spmm_rows_grad(block, {}, grad.to(kGpu), {}, runner.stream()),
                         spmm_rows_grad(on_host, {}, grad), "transposing");
  };
  runner.run({{{"work", "transposing a block"}, {"edges", block.num_edges()}}, transpose, check});
}

void time_batching(const Runner& runner) {
  const std::vector<Graph> on_host(runner.size(1024, 8), make_hub_graph(16));
  std::vector<Graph> graphs;
  graphs.reserve(on_host.size());
  for (const Graph& graph : on_host) graphs.push_back(graph.to(kGpu));
  const auto batched = [&](const std::vector<Graph>& parts) { return batch_graphs(parts, runner.stream()).graph; };
  runner.run({{{"work", "batch_graphs"}, {"graphs", graphs.size()}},
              [&](size_t) { batched(graphs); },
              [&] { runner.require_equal(batched(graphs).indices(), batched(on_host).indices(), "batch_graphs"); }});
}

}  // namespace

void time_sampling(const Runner& runner) {
  const Graph graph = make_popular_graph(runner.size(1 << 20, 2048));
  const Array seeds = distinct_ids(runner.size(1024, 8), graph.num_nodes(), 0);
  time_two_hops(runner, graph, seeds);
  for (const Graph& block : sample(graph, seeds, {.fanouts = {10, 10}}).blocks) time_transposing(runner, block);
  time_batching(runner);
}

}  // namespace featcache::bench
