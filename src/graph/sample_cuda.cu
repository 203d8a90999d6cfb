// The candidates of a hop are its destinations followed by the source of each sampled edge. A hash table finds each
// node's first position among them, and a scan over those first appearances numbers the new nodes, as the CPU does.
#include <cub/device/device_scan.cuh>

#include <bit>

#include "core/arrays.h"
#include "core/ids.h"
#include "core/launch.cuh"
#include "graph/sample_hop.h"

namespace featcache {
namespace {

using cuda::thread_count;
using cuda::thread_index;

/// Positions are uint32, in a table of up to four entries for each.
constexpr int64_t kMaxCandidates = int64_t{1} << 30;
constexpr uint32_t kNoPosition = ~0U;

template <class Id>
struct HopView {
  const int64_t* graph_indptr;
  const Id* graph_indices;
  const Id* frontier;
  int64_t destinations;
  const int64_t* indptr;
  int64_t edges;
  /// The graph's node for each edge, and at the end its index among the block's sources.
  Id* sources;

  [[nodiscard]] __device__ Id candidate(int64_t position) const {
    return position < destinations ? frontier[position] : sources[position - destinations];
  }
};

/// One entry more than there are destinations, for the scan to leave the total in.
template <class Id>
__global__ void count_edges_kernel(HopView<Id> hop, HopDraws draws, int64_t* counts) {
  for (int64_t i = thread_index(); i <= hop.destinations; i += thread_count()) {
    const int64_t* range = hop.graph_indptr + (i < hop.destinations ? hop.frontier[i] : 0);
    counts[i] = i < hop.destinations ? draws.count(range[1] - range[0]) : 0;
  }
}

template <class Id>
__global__ void draw_per_node_kernel(HopView<Id> hop, HopDraws draws) {
  for (int64_t i = thread_index(); i < hop.destinations; i += thread_count()) {
    const int64_t node = hop.frontier[i];
    const int64_t first = hop.graph_indptr[node];
    const int64_t degree = hop.graph_indptr[node + 1] - first;
    int64_t picks[kMaxJointFanout];
    const int64_t count = draws.draw_jointly(node, degree, picks);
    Id* __restrict__ sources = hop.sources + hop.indptr[i];
    const Id* __restrict__ neighbours = hop.graph_indices + first;
    for (int64_t k = 0; k < count; ++k) sources[k] = neighbours[picks[k]];
  }
}

/// A thread per edge, so that a hub's edges are spread over the device.
template <class Id>
__global__ void draw_per_edge_kernel(HopView<Id> hop, HopDraws draws) {
  for (int64_t edge = thread_index(); edge < hop.edges; edge += thread_count()) {
    const int64_t owner = owner_of_edge(hop.indptr, hop.destinations, edge);
    const int64_t node = hop.frontier[owner];
    const int64_t first = hop.graph_indptr[node];
    const int64_t pick = draws.draw_one(node, hop.graph_indptr[node + 1] - first, edge - hop.indptr[owner]);
    hop.sources[edge] = hop.graph_indices[first + pick];
  }
}

/// An entry holds the lowest position seen of one node. `entries` gets each edge's entry.
template <class Id>
__global__ void find_first_kernel(HopView<Id> hop, uint32_t* table, uint32_t mask, uint32_t* entries) {
  for (int64_t position = thread_index(); position < hop.destinations + hop.edges; position += thread_count()) {
    const Id node = hop.candidate(position);
    uint32_t at = static_cast<uint32_t>(mix(node)) & mask;
    for (;; at = (at + 1) & mask) {
      const uint32_t other = atomicCAS(&table[at], kNoPosition, static_cast<uint32_t>(position));
      if (other == kNoPosition) break;
      if (hop.candidate(other) != node) continue;
      if (position < other) atomicMin(&table[at], static_cast<uint32_t>(position));
      break;
    }
    if (position >= hop.destinations) entries[position - hop.destinations] = at;
  }
}

/// Turns each edge's entry into its node's first position, and flags the edges that are that position.
__global__ void flag_new_kernel(int64_t destinations, int64_t edges, const uint32_t* table, uint32_t* firsts,
                                int64_t* flags) {
  for (int64_t edge = thread_index(); edge <= edges; edge += thread_count()) {
    if (edge < edges) firsts[edge] = table[firsts[edge]];
    flags[edge] = edge < edges && firsts[edge] == destinations + edge ? 1 : 0;
  }
}

template <class Id>
__global__ void renumber_kernel(HopView<Id> hop, const uint32_t* firsts, const int64_t* new_before, Id* nodes) {
  for (int64_t position = thread_index(); position < hop.destinations + hop.edges; position += thread_count()) {
    const int64_t edge = position - hop.destinations;
    const int64_t first = edge < 0 ? position : firsts[edge];
    const int64_t index = first < hop.destinations ? first : hop.destinations + new_before[first - hop.destinations];
    if (first == position) nodes[index] = hop.candidate(position);
    if (edge >= 0) hop.sources[edge] = static_cast<Id>(index);
  }
}

/// An exclusive sum in place. Waits for it, and returns its last entry.
int64_t scan_and_total(const Array& counts, Stream stream) {
  auto* values = elements<int64_t>(counts);
  const int64_t size = counts.size();
  size_t bytes = 0;
  cudaGetLastError();  // CUB would report an earlier error of the caller's as its own.
  cuda::check(cub::DeviceScan::ExclusiveSum(nullptr, bytes, values, values, size, stream.handle()), "sample");
  const Array scratch = Array::empty({static_cast<int64_t>(bytes)}, kUInt8, counts.placement(), stream);
  cuda::check(cub::DeviceScan::ExclusiveSum(elements<void>(scratch), bytes, values, values, size, stream.handle()),
              "sample");
  int64_t total = 0;
  cuda::copy(&total, values + size - 1, sizeof total, stream);
  cuda::synchronize(stream);
  return total;
}

template <class Id>
Array compact(const HopView<Id>& hop, Placement where, Stream stream) {
  const int64_t candidates = hop.destinations + hop.edges;
  const uint32_t size = std::bit_ceil(static_cast<uint32_t>(2 * candidates));
  const Array table = make_records<uint32_t>(size, where, stream);
  const Array firsts = make_records<uint32_t>(hop.edges, where, stream);
  const Array new_before = Array::empty({hop.edges + 1}, kInt64, where, stream);
  cuda::fill(elements<void>(table), 0xff, size * int64_t{sizeof(uint32_t)}, stream);
  cuda::launch(find_first_kernel<Id>, candidates, stream, hop, elements<uint32_t>(table), size - 1,
               elements<uint32_t>(firsts));
  cuda::launch(flag_new_kernel, hop.edges + 1, stream, hop.destinations, hop.edges, elements<uint32_t>(table),
               elements<uint32_t>(firsts), elements<int64_t>(new_before));
  Array nodes = Array::empty({hop.destinations + scan_and_total(new_before, stream)}, dtype_of<Id>(), where, stream);
  cuda::launch(renumber_kernel<Id>, candidates, stream, hop, elements<uint32_t>(firsts), elements<int64_t>(new_before),
               elements<Id>(nodes));
  return nodes;
}

template <class Id>
Hop sample_hop(const Graph& graph, const Array& frontier, const HopDraws& draws, Stream stream) {
  const Placement where = frontier.placement();
  const int64_t destinations = frontier.size();
  Hop result;
  result.indptr = Array::empty({destinations + 1}, kInt64, where, stream);
  HopView<Id> hop{elements<int64_t>(graph.indptr()),
                  elements<Id>(graph.indices()),
                  elements<Id>(frontier),
                  destinations,
                  elements<int64_t>(result.indptr),
                  0,
                  nullptr};
  cuda::launch(count_edges_kernel<Id>, destinations + 1, stream, hop, draws, elements<int64_t>(result.indptr));
  hop.edges = scan_and_total(result.indptr, stream);
  check_block_size(destinations, hop.edges, kMaxCandidates);

  result.indices = Array::empty({hop.edges}, dtype_of<Id>(), where, stream);
  hop.sources = elements<Id>(result.indices);
  if (draws.is_joint()) {
    cuda::launch(draw_per_node_kernel<Id>, destinations, stream, hop, draws);
  } else {
    cuda::launch(draw_per_edge_kernel<Id>, hop.edges, stream, hop, draws);
  }
  result.nodes = compact(hop, where, stream);
  return result;
}

}  // namespace

Hop sample_hop_cuda(const Graph& graph, const Array& frontier, const HopDraws& draws, Stream stream) {
  return frontier.dtype() == kInt32 ? sample_hop<int32_t>(graph, frontier, draws, stream)
                                    : sample_hop<int64_t>(graph, frontier, draws, stream);
}

}  // namespace featcache
