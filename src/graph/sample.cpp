#include "featcache/sample.h"

#include <algorithm>
#include <optional>

#include "core/arrays.h"
#include "core/cuda.h"
#include "core/fail.h"
#include "graph/graph_access.h"
#include "graph/sample_hop.h"

namespace featcache {

void check_block_size(int64_t destinations, int64_t edges, int64_t most) {
  if (edges > most - destinations) {
    fail<ValueError>(
        "a block of {} nodes and {} edges is too large, as together they may number {}; use fewer seeds or smaller "
        "fanouts",
        destinations, edges, most);
  }
}

void check_sampling(const Graph& graph, const std::vector<int64_t>& fanouts) {
  for (const int64_t fanout : fanouts) {
    if (fanout < -1) fail<ValueError>("the fanout {} is not valid; give a count, or -1 for every neighbour", fanout);
  }
  if (graph.num_sources() != graph.num_nodes()) {
    fail<ValueError>("cannot sample a block: it has {} sources but {} destinations", graph.num_sources(),
                     graph.num_nodes());
  }
  require_reachable(graph.placement());
}

Sample sample(const Graph& graph, const ArrayView& seeds, const SampleOptions& options, Stream stream) {
  check_sampling(graph, options.fanouts);
  const Placement where = graph.placement();
  const IdRange range{graph.num_nodes(), "seed", "nodes"};
  const DType id_type = graph.indices().dtype();

  Sample result;
  std::optional<cuda::DeviceScope> scope;
  if (where.on_device()) {
    if (seeds.placement().on_device() && seeds.placement().device != where.device) {
      fail<PlacementError>("the graph is on {0}, but the seeds are on {1}; use {0} or the host", where.name(),
                           seeds.placement().name());
    }
    cuda::require_device(where.device);
    scope.emplace(where.device, stream);
    note_use(graph.indptr(), stream);
    note_use(graph.indices(), stream);
    result.seeds = upload_ids(seeds, range, id_type, where.device, stream);
  } else {
    result.seeds = checked_ids(seeds, range, id_type, Placement::cpu(), stream);
  }

  result.input_nodes = result.seeds;
  for (int64_t number = 0; number < std::ssize(options.fanouts); ++number) {
    const HopDraws draws(options.seed, number, options.fanouts[number]);
    Hop hop;
    if (!where.on_device()) {
      hop = sample_hop_cpu(graph, result.input_nodes, draws);
    } else if constexpr (cuda::kBuilt) {
      hop = sample_hop_cuda(graph, result.input_nodes, draws, stream);
    }
    result.blocks.push_back(
        GraphAccess::make(std::move(hop.indptr), std::move(hop.indices), hop.nodes.size(),
                          std::min(draws.fanout, GraphAccess::degree_bound(graph).value_or(INT64_MAX))));
    result.input_nodes = std::move(hop.nodes);
  }
  std::ranges::reverse(result.blocks);
  return result;
}

}  // namespace featcache
