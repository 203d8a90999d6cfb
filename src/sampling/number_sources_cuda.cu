#include "runtime/ids.h"
#include "runtime/tile_scan.cuh"
#include "sampling/number_sources.cuh"

namespace featcache {
namespace {

constexpr unsigned long long kNoNode = ~0ULL;
constexpr uint32_t kNoNumber = ~0U;

/// A thread per candidate, which also keeps enough loads in flight for a graph in pinned memory.
__global__ void find_first_kernel(Numbering hop) {
  const HopSizes sizes = *hop.sizes;
  const int64_t position = cuda::thread_index();
  const int64_t edge = position - sizes.destinations;
  if (edge >= sizes.edges) return;
  const bool has_position = edge >= 0 && hop.positions != nullptr;
  const int64_t in_graph = has_position ? hop.positions[edge] : edge;
  const auto node = static_cast<unsigned long long>(edge < 0 ? hop.frontier[position] : hop.nodes_of_edges[in_graph]);
  if (has_position && hop.edge_ids.data != nullptr) hop.positions[edge] = hop.edge_ids[in_graph];

  auto at = static_cast<uint32_t>(scale_to(mix(node), hop.table_size));
  for (;; at = at + 1 < hop.table_size ? at + 1 : 0) {
    const unsigned long long held = atomicCAS(&hop.table[at].node, kNoNode, node);
    if (held == kNoNode || held == node) break;
  }
  atomicMin(&hop.table[at].first_position, static_cast<uint32_t>(position));
  hop.entries[position] = at;
}

__global__ void FEATCACHE_KERNEL_BOUNDS renumber_kernel(Numbering hop) {
  const HopSizes sizes = *hop.sizes;
  const int64_t candidates = sizes.destinations + sizes.edges;
  const int64_t position = cuda::thread_index();
  if (blockIdx.x > 0 && position - threadIdx.x >= candidates) return;
  const bool present = position < candidates;
  const int64_t edge = position - sizes.destinations;
  NodeEntry* entry = present ? hop.table + hop.entries[position] : nullptr;
  const uint32_t first = present ? entry->first_position : 0;
  const bool is_new = present && edge >= 0 && first == position;
  const auto node = static_cast<int64_t>(present ? entry->node : 0);

  const int64_t next_number = sizes.destinations + cuda::TileScan::exclusive_sum(is_new ? 1 : 0, hop.scan_words);
  volatile uint32_t* number = present ? &entry->number : nullptr;
  if (is_new) *number = static_cast<uint32_t>(next_number);
  if (is_new || edge < 0) hop.nodes.set(is_new ? next_number : position, node);
  if (position == max(candidates - 1, int64_t{0})) {
    for (int64_t* count : {hop.node_count, hop.reported_node_count}) {
      if (count != nullptr) *count = next_number + (is_new ? 1 : 0);
    }
  }
  __syncthreads();
  if (!present || edge < 0) return;
  // The node's first appearance is in this block or an earlier one, which waits for no later block.
  uint32_t source = is_new ? static_cast<uint32_t>(next_number) : first < sizes.destinations ? first : kNoNumber;
  while (source == kNoNumber) source = *number;
  hop.sources.set(edge, source);
}

__global__ void prepare_numbering_kernel(Numbering hop, HopSizes known, HopSizes* sizes) {
  if (cuda::thread_index() == 0) *sizes = known;
  hop.clear_scratch();
}

}  // namespace

Array Numbering::attach_scratch(const Operation& op) {
  table_size = static_cast<uint32_t>(capacity + capacity / 2 + 1);
  const int64_t table_words = int64_t{table_size} * 4;
  Array scratch = op.records<uint32_t>(table_words + capacity + cuda::TileScan::words_for(capacity));
  table = elements<NodeEntry>(scratch);
  entries = elements<uint32_t>(scratch) + table_words;
  scan_words = entries + capacity;
  return scratch;
}

void queue_numbering(const Numbering& numbering, Stream stream) {
  cuda::launch_at_most(cuda::kMaxBlocks, find_first_kernel, numbering.capacity, stream, numbering);
  cuda::launch_at_most(cuda::kMaxBlocks, renumber_kernel, numbering.capacity, stream, numbering);
}

Array number_sources_cuda(const Operation& op, const Array& frontier, const Array& sources) {
  const HopSizes known{frontier.size(), sources.size()};
  check_block_size(known.destinations, known.edges, kMaxGpuBlockSize);
  const int64_t candidates = known.destinations + known.edges;
  // The second has the number of nodes, as the destinations of a next hop.
  const Array sizes = op.records<HopSizes>(2);
  const Array nodes = op.scratch({candidates}, frontier.dtype());
  Numbering numbering{.sizes = elements<HopSizes>(sizes),
                      .capacity = std::max<int64_t>(candidates, 1),
                      .frontier = id_span(frontier),
                      .nodes_of_edges = id_span(sources),
                      .sources = id_sink(sources),
                      .nodes = id_sink(nodes),
                      .node_count = &elements<HopSizes>(sizes)[1].destinations};
  const Array scratch = numbering.attach_scratch(op);
  cuda::launch(prepare_numbering_kernel, numbering.table_size, op.stream(), numbering, known,
               elements<HopSizes>(sizes));
  queue_numbering(numbering, op.stream());
  // A hop that takes every neighbour may have far more edges than nodes, and the result must not hold their room.
  return queue_copy(slice(nodes, 0, op.fetch(numbering.node_count)), op.where().device, op.stream());
}

}  // namespace featcache
