// Drawing edges. The kernels choose only positions. A gather then reads their sources with a thread each, which keeps
// enough loads in flight for a graph in pinned memory.
#include "core/ids.h"
#include "core/smallest.cuh"
#include "graph/grouping.h"
#include "graph/sample_hop.h"

namespace featcache {
namespace {

using cuda::kAllLanes;
using cuda::kWarpSize;

struct DrawView {
  Adjacency graph;
  HopDraws draws;
  IdSpan frontier;
  /// The block's edges by destination. The first kernel writes their counts in place of the offsets.
  Groups block;
  int64_t* positions;
};

/// One entry more than there are destinations, for the scan to leave the total in.
__global__ void count_edges_kernel(DrawView hop, int64_t* counts) {
  for (int64_t i = cuda::thread_index(); i <= hop.block.count; i += cuda::thread_count())
    counts[i] = i < hop.block.count ? hop.draws.count(hop.graph.degree(hop.frontier[i])) : 0;
}

/// The same with weights, by a warp per node.
__global__ void count_admitted_kernel(DrawView hop, int64_t* counts, FirstItem* bad_weight) {
  const cuda::RowGroup warp(5);
  for (int64_t i = warp.index; i <= hop.block.count; i += warp.count) {
    int64_t admitted = 0;
    if (i < hop.block.count) {
      const int64_t end = hop.graph.end(hop.frontier[i]);
      for (int64_t edge = hop.graph.begin(hop.frontier[i]) + warp.lane; edge < end; edge += kWarpSize)
        admitted += hop.draws.race.admits(edge, bad_weight) ? 1 : 0;
    }
    admitted = warp.sum(admitted);
    if (warp.lane == 0) counts[i] = hop.draws.count(admitted);
  }
}

__global__ void draw_per_node_kernel(DrawView hop) {
  for (int64_t i = cuda::thread_index(); i < hop.block.count; i += cuda::thread_count()) {
    const int64_t node = hop.frontier[i];
    const int64_t first = hop.graph.begin(node);
    int64_t picks[kMaxJointFanout];
    const int64_t count = hop.draws.draw_jointly(node, hop.graph.end(node) - first, picks);
    int64_t* positions = hop.positions + hop.block.offsets[i];
    for (int64_t k = 0; k < count; ++k) positions[k] = first + picks[k];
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

/// A warp per node. It writes the positions of the first edges to arrive, and -1 if they are fewer than the draws.
__global__ void FEATCACHE_KERNEL_BOUNDS race_kernel(DrawView hop) {
  const int lane = cuda::warp_lane();
  const Race& race = hop.draws.race;
  for (int64_t i = cuda::warp_index(); i < hop.block.count; i += cuda::warp_count()) {
    const int64_t node = hop.frontier[i];
    const int64_t begin = hop.graph.begin(node);
    const int64_t end = hop.graph.end(node);
    const int64_t count = hop.block.offsets[i + 1] - hop.block.offsets[i];
    int64_t* next = hop.positions + hop.block.offsets[i];
    if (hop.draws.takes_all(count, end - begin)) {
      for (int64_t edge = begin + lane; edge - lane < end; edge += kWarpSize) {
        const bool taken = edge < end && race.weight(edge) > 0;
        const unsigned takers = __ballot_sync(kAllLanes, taken);
        if (taken) next[__popc(takers & ((1U << lane) - 1))] = edge;
        next += __popc(takers);
      }
      continue;
    }
    const uint64_t node_key = hop.draws.key_of(node);
    cuda::WarpSmallest<Arrival> earliest;
    for (int64_t done = 0; done < count && done <= end - begin; done += kWarpSize) {
      earliest.start_round(done == 0, count - done);
      for (int64_t edge = begin + lane; edge - lane < end; edge += kWarpSize)
        earliest.offer(edge < end ? race.arrival(hop.graph, node_key, edge, earliest.bar()) : Arrival::last());
      if (done + lane < count) next[done + lane] = earliest.has_result() ? earliest.result().index : -1;
    }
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
  if (hop.draws.race.is_weighted()) {
    cuda::launch(count_admitted_kernel, (destinations + 1) * kWarpSize, stream, view, offsets, hop.bad_weight);
  } else {
    cuda::launch(count_edges_kernel, destinations + 1, stream, view, offsets);
  }
  const int64_t edges = view.block.items = op.scan(drawn.indptr);
  if (hop.bad_weight != nullptr && op.fetch(hop.bad_weight).found()) return {};
  check_block_size(destinations, edges, kMaxGpuBlockSize);

  drawn.positions = op.empty({edges}, kInt64);
  view.positions = elements<int64_t>(drawn.positions);
  if (hop.draws.race.is_used()) {
    cuda::launch(race_kernel, destinations * kWarpSize, stream, view);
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
