// The candidates of a hop are its destinations followed by the source of each sampled edge. A hash table finds each
// node's first position among them, and a scan over those first appearances numbers the new nodes, as the CPU does.
#include <bit>

#include "core/launch.cuh"
#include "graph/sample_hop.h"

namespace featcache {
namespace {

using cuda::thread_count;
using cuda::thread_index;

constexpr uint32_t kNoPosition = ~0U;

template <class Id>
struct HopView {
  const Id* frontier;
  int64_t destinations;
  int64_t edges;
  /// The graph's node for each edge, and at the end its index among the block's sources.
  Id* sources;

  [[nodiscard]] __device__ Id candidate(int64_t position) const {
    return position < destinations ? frontier[position] : sources[position - destinations];
  }
};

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

template <class Id>
Array compact(const Operation& op, const Array& frontier, const Array& sources) {
  const HopView<Id> hop{elements<Id>(frontier), frontier.size(), sources.size(), elements<Id>(sources)};
  check_block_size(hop.destinations, hop.edges, kMaxGpuBlockSize);
  const Stream stream = op.stream();
  const int64_t candidates = hop.destinations + hop.edges;
  const uint32_t size = std::bit_ceil(static_cast<uint32_t>(2 * candidates));
  const Array table = op.records<uint32_t>(size);
  const Array firsts = op.records<uint32_t>(hop.edges);
  const Array new_before = op.empty({hop.edges + 1}, kInt64);
  cuda::fill(elements<void>(table), 0xff, size * int64_t{sizeof(uint32_t)}, stream);
  cuda::launch(find_first_kernel<Id>, candidates, stream, hop, elements<uint32_t>(table), size - 1,
               elements<uint32_t>(firsts));
  cuda::launch(flag_new_kernel, hop.edges + 1, stream, hop.destinations, hop.edges, elements<uint32_t>(table),
               elements<uint32_t>(firsts), elements<int64_t>(new_before));
  Array nodes = op.empty({hop.destinations + op.scan(new_before)}, dtype_of<Id>());
  cuda::launch(renumber_kernel<Id>, candidates, stream, hop, elements<uint32_t>(firsts), elements<int64_t>(new_before),
               elements<Id>(nodes));
  return nodes;
}

}  // namespace

Array number_sources_cuda(const Operation& op, const Array& frontier, const Array& sources) {
  return frontier.dtype() == kInt32 ? compact<int32_t>(op, frontier, sources) : compact<int64_t>(op, frontier, sources);
}

}  // namespace featcache
