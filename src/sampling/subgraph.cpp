#include "sampling/subgraph.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"

namespace featcache {
namespace {

int64_t* append_ids(const Array& ids, int64_t* to) {
  return with_id_type(ids.dtype(), [&]<class Id>(Id) { return std::copy_n(elements<Id>(ids), ids.size(), to); });
}

/// `first` is the position of the block's first destination.
int64_t* append_destinations(const Graph& block, int64_t first, int64_t* to) {
  const int64_t* offsets = elements<int64_t>(block.indptr());
  for (int64_t i = 0; i < block.num_nodes(); ++i) std::fill(to + offsets[i], to + offsets[i + 1], first + i);
  return to + block.num_edges();
}

}  // namespace

Subgraph sample_subgraph(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, const SampleOptions& options,
                         const TypedSampling& typed) {
  constexpr int64_t kIdsWorthAThread = 1 << 16;
  if (graph.placement().on_device())
    fail<PlacementError>("this sampler runs on the CPU, but the graph is on {}", graph.placement().name());
  const TypedPlan plan(Placement::cpu(), graph, options, typed, /*seeds_are_edges=*/false);
  const TypedDraws draws =
      draw_typed(Placement::cpu(), graph, checked_seeds(graph, seeds, {}), plan, Frontier::kNewNodes, {});

  Subgraph result;
  std::vector<std::function<void(int64_t*)>> writers;
  for (const std::vector<Array>* lists : {&draws.nodes, &draws.subgraphs}) {
    for (const Array& ids : *lists) {
      result.part_sizes.push_back(ids.size());
      writers.emplace_back([&ids](int64_t* to) { append_ids(ids, to); });
    }
  }
  for (const std::vector<int64_t>& counts : draws.counts)
    std::adjacent_difference(counts.begin(), counts.end(), std::back_inserter(result.sampled_nodes.emplace_back()));
  for (size_t relation = 0; relation < graph.relations().size(); ++relation) {
    std::vector<int64_t>& counts = result.sampled_edges.emplace_back();
    for (const auto& hop : draws.edges) counts.push_back(hop[relation].block.num_edges());
    result.part_sizes.insert(result.part_sizes.end(), 3, std::reduce(counts.begin(), counts.end()));
    writers.emplace_back([&draws, relation](int64_t* to) {
      for (const auto& hop : draws.edges) to = append_ids(hop[relation].block.indices(), to);
    });
    writers.emplace_back(
        [&draws, relation, type = detail::HeteroParts::of(graph).ends[relation].destination](int64_t* to) {
          for (size_t hop = 0; hop < draws.edges.size(); ++hop)
            to = append_destinations(draws.edges[hop][relation].block, hop > 0 ? draws.counts[type][hop - 1] : 0, to);
        });
    writers.emplace_back([&draws, relation](int64_t* to) {
      for (const auto& hop : draws.edges) to = append_ids(hop[relation].ids, to);
    });
  }

  std::vector<int64_t> starts(1);
  std::partial_sum(result.part_sizes.begin(), result.part_sizes.end(), std::back_inserter(starts));
  result.ids = Array::empty({starts.back()}, kInt64);
  parallel_for(std::ssize(writers), starts.back() < kIdsWorthAThread ? std::ssize(writers) : 1,
               [&](int64_t begin, int64_t end) {
                 for (int64_t part = begin; part < end; ++part)
                   writers[part](elements<int64_t>(result.ids) + starts[part]);
               });
  return result;
}

}  // namespace featcache
