// Drawing edges. The kernels choose only positions. A gather then reads their sources with a thread each, which keeps
// enough loads in flight for a graph in pinned memory.
#include "graph/grouping.h"
#include "runtime/ids.h"
#include "runtime/launch.cuh"
#include "sampling/race_cuda.h"

namespace featcache {
namespace {

/// One entry more than there are destinations, for the scan to leave the total in.
__global__ void count_edges_kernel(DrawView hop, int64_t* counts) {
  for (int64_t i = cuda::thread_index(); i <= hop.block.count; i += cuda::thread_count())
    counts[i] = i < hop.block.count ? hop.draws.count(hop.graph.degree(hop.frontier[i])) : 0;
}

__global__ void draw_per_node_kernel(DrawView hop) {
  for (int64_t i = cuda::thread_index(); i < hop.block.count; i += cuda::thread_count()) {
    const int64_t node = hop.frontier[i];
    const int64_t first = hop.graph.begin(node);
    int64_t picks[kMaxJointFanout];
    const int64_t count = hop.draws.draw_jointly(node, first, hop.graph.end(node) - first, picks);
    int64_t* positions = hop.positions + hop.block.offsets[i];
    for (int64_t k = 0; k < count; ++k) positions[k] = picks[k];
  }
}

/// A thread per edge, so that a hub's edges are spread over the device.
__global__ void draw_per_edge_kernel(DrawView hop) {
  for (int64_t edge = cuda::thread_index(); edge < hop.block.items; edge += cuda::thread_count()) {
    const int64_t owner = owner_of_edge(hop.block.offsets, hop.block.count, edge);
    const int64_t node = hop.frontier[owner];
    const int64_t first = hop.graph.begin(node);
    hop.positions[edge] =
        first + hop.draws.draw_one(node, hop.graph.end(node) - first, edge - hop.block.offsets[owner]);
  }
}

}  // namespace

DrawnEdges draw_edges_cuda(const Operation& op, const Hop& hop) {
  const int64_t destinations = hop.frontier.size();
  const Stream stream = op.stream();
  DrawnEdges drawn;
  drawn.indptr = op.empty({destinations + 1}, kInt64);
  auto* offsets = elements<int64_t>(drawn.indptr);
  DrawView view{hop.graph, hop.draws, id_span(hop.frontier), {offsets, destinations, 0}, nullptr};
  std::optional<DeviceRace> race;
  if (hop.draws.race.is_used()) race.emplace(op, view, hop.bad_weight);
  if (race && hop.draws.race.is_weighted()) {
    race->count_edges(view, offsets);
  } else {
    cuda::launch(count_edges_kernel, destinations + 1, stream, view, offsets);
  }
  const int64_t edges = view.block.items = op.scan(drawn.indptr);
  if (hop.bad_weight != nullptr && op.fetch(hop.bad_weight).found()) return {};
  check_block_size(destinations, edges, kMaxGpuBlockSize);

  drawn.positions = op.empty({edges}, kInt64);
  view.positions = elements<int64_t>(drawn.positions);
  if (race) {
    race->finish(view);
    if (hop.draws.replace) drawn.positions = draw_repeats(op, hop, drawn.indptr, drawn.positions);
  } else if (hop.draws.is_joint()) {
    cuda::launch(draw_per_node_kernel, destinations, stream, view);
  } else {
    cuda::launch(draw_per_edge_kernel, edges, stream, view);
  }
  drawn.sources = gather_ids(op, hop.graph.indices, id_span(drawn.positions), edges, hop.frontier.dtype());
  return drawn;
}

}  // namespace featcache
