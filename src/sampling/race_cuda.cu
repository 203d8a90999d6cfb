#include "sampling/race_cuda.h"

#include "runtime/smallest.cuh"

namespace featcache {
namespace {

using cuda::kWarpSize;

constexpr int kWarpBits = 5;
constexpr int64_t kSliceEdges = 2048;

/// Positions in the graph: a range of them, or a range of a list in which -1 is none.
struct Field {
  int64_t begin;
  int64_t end;
  const int64_t* list = nullptr;
};

/// The whole warp calls it, as it does the two below.
__device__ int64_t count_admitted(const Race& race, const Field& field, FirstItem* bad_weight) {
  int64_t admitted = 0;
  for (int64_t edge = field.begin + cuda::warp_lane(); edge < field.end; edge += kWarpSize)
    admitted += race.admits(edge, bad_weight) ? 1 : 0;
  return cuda::RowGroup(kWarpBits).sum(admitted);
}

/// Writes `count` positions, or -1 for those that are missing.
__device__ void write_earliest(const DrawView& hop, int64_t node, const Field& field, int64_t count, int64_t* out) {
  const int lane = cuda::warp_lane();
  const uint64_t node_key = hop.draws.key_of(node);
  cuda::WarpSmallest<Arrival> earliest;
  for (int64_t done = 0; done < count; done += kWarpSize) {
    earliest.start_round(done == 0, count - done);
    for (int64_t at = field.begin + lane; at - lane < field.end && done < field.end - field.begin; at += kWarpSize) {
      const int64_t edge = at >= field.end ? -1 : field.list != nullptr ? field.list[at] : at;
      earliest.offer(edge >= 0 ? hop.draws.race.arrival(hop.graph, node_key, edge, earliest.bar()) : Arrival::last());
    }
    if (done + lane < count) out[done + lane] = earliest.has_result() ? earliest.result().index : -1;
  }
}

__device__ void write_admitted(const Race& race, const Field& field, int64_t* out) {
  const int lane = cuda::warp_lane();
  for (int64_t edge = field.begin + lane; edge - lane < field.end; edge += kWarpSize) {
    const bool taken = edge < field.end && race.weight(edge) > 0;
    const unsigned takers = __ballot_sync(cuda::kAllLanes, taken);
    if (taken) out[__popc(takers & ((1U << lane) - 1))] = edge;
    out += __popc(takers);
  }
}

__device__ Field edges_of(const DrawView& hop, int64_t i) {
  return {hop.graph.begin(hop.frontier[i]), hop.graph.end(hop.frontier[i])};
}

__device__ Field slices_of(const HubSlices& slices, int64_t i) {
  const int64_t* offsets = slices.of_nodes.offsets;
  return offsets != nullptr ? Field{offsets[i], offsets[i + 1]} : Field{0, 0};
}

__global__ void count_slices_kernel(DrawView hop, int64_t* counts) {
  for (int64_t i = cuda::thread_index(); i <= hop.block.count; i += cuda::thread_count()) {
    const int64_t degree = i < hop.block.count ? hop.graph.degree(hop.frontier[i]) : 0;
    counts[i] = degree > kSliceEdges ? ceil_div(degree, kSliceEdges) : 0;
  }
}

__global__ void FEATCACHE_KERNEL_BOUNDS slice_kernel(DrawView hop, HubSlices slices, FirstItem* bad_weight) {
  for (int64_t slice = cuda::warp_index(); slice < slices.of_nodes.items; slice += cuda::warp_count()) {
    const int64_t i = owner_of_edge(slices.of_nodes.offsets, slices.of_nodes.count, slice);
    Field field = edges_of(hop, i);
    field.begin += (slice - slices.of_nodes.offsets[i]) * kSliceEdges;
    field.end = min(field.end, field.begin + kSliceEdges);
    if (hop.draws.race.is_weighted()) {
      const int64_t admitted = count_admitted(hop.draws.race, field, bad_weight);
      if (cuda::warp_lane() == 0) slices.admitted[slice] = admitted;
    }
    write_earliest(hop, hop.frontier[i], field, hop.draws.fanout, slices.candidates + slice * hop.draws.fanout);
  }
}

__global__ void count_admitted_kernel(DrawView hop, HubSlices slices, int64_t* counts, FirstItem* bad_weight) {
  const cuda::RowGroup warp(kWarpBits);
  if (cuda::thread_index() == 0) counts[hop.block.count] = 0;
  for (int64_t i = warp.index; i < hop.block.count; i += warp.count) {
    const Field own = slices_of(slices, i);
    int64_t admitted = 0;
    for (int64_t slice = own.begin + warp.lane; slice < own.end; slice += kWarpSize) admitted += slices.admitted[slice];
    admitted = own.begin < own.end ? warp.sum(admitted) : count_admitted(hop.draws.race, edges_of(hop, i), bad_weight);
    if (warp.lane == 0) counts[i] = hop.draws.count(admitted);
  }
}

__global__ void FEATCACHE_KERNEL_BOUNDS final_kernel(DrawView hop, HubSlices slices) {
  for (int64_t i = cuda::warp_index(); i < hop.block.count; i += cuda::warp_count()) {
    Field field = edges_of(hop, i);
    const int64_t count = hop.block.offsets[i + 1] - hop.block.offsets[i];
    int64_t* out = hop.positions + hop.block.offsets[i];
    if (hop.draws.takes_all(count, field.end - field.begin)) {
      write_admitted(hop.draws.race, field, out);
      continue;
    }
    if (const Field own = slices_of(slices, i); own.begin < own.end)
      field = {own.begin * hop.draws.fanout, own.end * hop.draws.fanout, slices.candidates};
    write_earliest(hop, hop.frontier[i], field, count, out);
  }
}

}  // namespace

DeviceRace::DeviceRace(const Operation& op, const DrawView& hop, FirstItem* bad_weight)
    : stream_(op.stream()), bad_weight_(bad_weight) {
  // With a large fanout, slices would rule out too little.
  if (hop.graph.degree_bound <= kSliceEdges || hop.draws.fanout > kSliceEdges / 8) return;
  offsets_ = op.empty({hop.block.count + 1}, kInt64);
  cuda::launch(count_slices_kernel, hop.block.count + 1, stream_, hop, elements<int64_t>(offsets_));
  const int64_t count = op.scan(offsets_);
  results_ = op.empty({count, 1 + hop.draws.fanout}, kInt64);
  slices_ = {{elements<int64_t>(offsets_), hop.block.count, count},
             elements<int64_t>(results_),
             elements<int64_t>(results_) + count};
  cuda::launch(slice_kernel, count * kWarpSize, stream_, hop, slices_, bad_weight);
}

void DeviceRace::count_edges(const DrawView& hop, int64_t* counts) const {
  cuda::launch(count_admitted_kernel, hop.block.count * kWarpSize + 1, stream_, hop, slices_, counts, bad_weight_);
}

void DeviceRace::finish(const DrawView& hop) const {
  cuda::launch(final_kernel, hop.block.count * kWarpSize, stream_, hop, slices_);
}

}  // namespace featcache
