#include <algorithm>

#include "graph/graph_access.h"
#include "runtime/tile_scan.cuh"
#include "sampling/bounded_hops.h"
#include "sampling/number_sources.cuh"

namespace featcache {
namespace {

/// Past this, what a bound wastes on a sparse graph matters more than the waits that exact sizes take.
constexpr int64_t kMaxBoundedHop = int64_t{1} << 23;

/// For each hop and one more. The last has only destinations: the input nodes.
std::vector<HopSizes> bounds_of(const Adjacency& graph, int64_t seeds, std::span<const HopDraws> hops) {
  std::vector<HopSizes> bounds{{seeds, 0}};
  for (const HopDraws& draws : hops) {
    HopSizes& hop = bounds.back();
    hop.edges = std::min(hop.destinations, kMaxBoundedHop) * draws.count(graph.degree_bound);
    // Only seeds can repeat.
    bounds.push_back({std::min(hop.destinations + hop.edges, seeds + graph.sources), 0});
  }
  return bounds;
}

struct SeedWork {
  IdSpan given;
  int64_t count;
  int64_t nodes;
  IdSink seeds;
  BadId* bad_seed;
  HopSizes* first_hop;
  uint32_t* scan_words;
  int64_t num_scan_words;
};

/// A seed that is out of range is reported, and node 0 stands in for it until the host sees that.
__global__ void take_seeds_kernel(SeedWork work) {
  if (cuda::thread_index() == 0) work.first_hop->destinations = work.count;
  for (int64_t i = cuda::thread_index(); i < work.num_scan_words; i += cuda::thread_count()) work.scan_words[i] = 0;
  for (int64_t i = cuda::thread_index(); i < work.count; i += cuda::thread_count()) {
    const int64_t seed = work.given[i];
    if (!in_range(seed, work.nodes)) work.bad_seed->report(seed);
    work.seeds.set(i, in_range(seed, work.nodes) ? seed : 0);
  }
}

struct DrawWork {
  Adjacency graph;
  HopDraws draws;
  HopSizes* sizes;
  int64_t* reported_edges;
  int64_t* indptr;
  uint32_t* scan_words;
};

/// A thread per destination counts its edges, finds their place by a scan, and writes their positions in the graph.
__global__ void FEATCACHE_KERNEL_BOUNDS draw_bounded_kernel(DrawWork work, Numbering numbering) {
  const int64_t destinations = work.sizes->destinations;
  const int64_t i = cuda::thread_index();
  if (i - threadIdx.x >= destinations) return numbering.clear_scratch();
  const bool present = i < destinations;
  const int64_t node = present ? numbering.frontier[i] : 0;
  const int64_t first = present ? work.graph.begin(node) : 0;
  const int64_t degree = present ? work.graph.end(node) - first : 0;
  numbering.clear_scratch();
  const int64_t count = present ? work.draws.count(degree) : 0;
  const int64_t offset = cuda::TileScan::exclusive_sum(static_cast<uint32_t>(count), work.scan_words);
  if (!present) return;
  work.indptr[i] = offset;
  if (i == destinations - 1) work.indptr[destinations] = work.sizes->edges = *work.reported_edges = offset + count;

  int64_t* positions = numbering.positions + offset;
  if (work.draws.replace) {
    for (int64_t k = 0; k < count; ++k) positions[k] = first + work.draws.draw_one(node, degree, k);
  } else {
    int64_t picks[kMaxJointFanout];
    work.draws.draw_jointly(node, first, degree, picks);
    for (int64_t k = 0; k < count; ++k) positions[k] = picks[k];
  }
}

/// A hop's arrays, at their bounds.
struct HopArrays {
  Array indptr;
  Array sources;
  Array positions;
  Array nodes;
};

}  // namespace

bool are_bounded(const Adjacency& graph, int64_t seeds, std::span<const HopDraws> hops) {
  const auto is_small_and_uniform = [](const HopDraws& draws) {
    return draws.fanout <= kMaxJointFanout && !draws.race.is_used();
  };
  if (seeds == 0 || graph.nodes.count == 0 || !std::ranges::all_of(hops, is_small_and_uniform)) return false;
  return std::ranges::all_of(bounds_of(graph, seeds, hops),
                             [](const HopSizes& hop) { return hop.destinations + hop.edges <= kMaxBoundedHop; });
}

Sample sample_bounded_cuda(const Operation& op, const Adjacency& graph, const ArrayView& seeds,
                           std::span<const HopDraws> hops, bool with_edge_ids) {
  const Stream stream = op.stream();
  const DType id_type = graph.indices.wide ? kInt64 : kInt32;
  const IdRange seed_range{graph.nodes.count, "seed", "nodes"};
  const std::vector<HopSizes> bounds = bounds_of(graph, seeds.size(), hops);
  const int64_t num_sizes = std::ssize(bounds);

  // Kernels read and write these pinned arrays in place, and the wait below outlasts them.
  const bool on_device = seeds.placement().on_device();
  const Array given =
      on_device ? Array::borrow(seeds) : checked_ids(seeds, seed_range, id_type, Placement::pinned(), {});
  const Array report =
      Array::empty({int64_t{sizeof(BadId)} + num_sizes * int64_t{sizeof(HopSizes)}}, kUInt8, Placement::pinned());
  auto* bad_seed = new (elements<void>(report)) BadId{};
  auto* reported = reinterpret_cast<HopSizes*>(bad_seed + 1);
  reported[0].destinations = seeds.size();
  if (on_device) note_use(given, stream);

  int64_t num_scan_words = 0;
  for (size_t hop = 0; hop < hops.size(); ++hop) num_scan_words += cuda::TileScan::words_for(bounds[hop].destinations);
  const Array state = op.scratch({num_sizes * int64_t{sizeof(HopSizes)} + 4 * num_scan_words}, kUInt8);
  auto* sizes = elements<HopSizes>(state);
  auto* scan_words = reinterpret_cast<uint32_t*>(sizes + num_sizes);

  Sample result;
  result.input_nodes = result.seeds = op.empty({seeds.size()}, id_type);
  std::vector<HopArrays> arrays;
  try {
    cuda::launch(take_seeds_kernel, seeds.size(), stream,
                 SeedWork{id_span(given), seeds.size(), graph.nodes.count, id_sink(result.seeds), bad_seed, sizes,
                          scan_words, num_scan_words});
    for (size_t hop = 0; hop < hops.size(); ++hop) {
      const HopSizes& bound = bounds[hop];
      const Array frontier = hop == 0 ? result.seeds : arrays.back().nodes;
      const HopArrays& own = arrays.emplace_back(
          HopArrays{op.empty({bound.destinations + 1}, kInt64), op.empty({bound.edges}, id_type),
                    op.empty({bound.edges}, kInt64), op.empty({bounds[hop + 1].destinations}, id_type)});
      Numbering numbering{.sizes = sizes + hop,
                          .capacity = bound.destinations + bound.edges,
                          .frontier = id_span(frontier),
                          .nodes_of_edges = graph.indices,
                          .positions = elements<int64_t>(own.positions),
                          .edge_ids = with_edge_ids ? graph.edge_ids : IdSpan(),
                          .sources = id_sink(own.sources),
                          .nodes = id_sink(own.nodes),
                          .node_count = &sizes[hop + 1].destinations,
                          .reported_node_count = &reported[hop + 1].destinations};
      const Array scratch = numbering.attach_scratch(op);
      // Threads beyond the destinations only clear the table.
      cuda::launch_at_most(
          cuda::kMaxBlocks, draw_bounded_kernel, std::max(bound.destinations, numbering.capacity / 4), stream,
          DrawWork{graph, hops[hop], sizes + hop, &reported[hop].edges, elements<int64_t>(own.indptr), scan_words},
          numbering);
      queue_numbering(numbering, stream);
      scan_words += cuda::TileScan::words_for(bound.destinations);
    }
  } catch (...) {
    for (const Array* pinned : {&given, &report}) note_use(*pinned, stream);
    throw;
  }
  cuda::synchronize(stream);
  if (bad_seed->found != 0) seed_range.reject(bad_seed->id);

  for (size_t hop = 0; hop < hops.size(); ++hop) {
    const HopArrays& own = arrays[hop];
    result.input_nodes = slice(own.nodes, 0, reported[hop + 1].destinations);
    result.blocks.push_back(GraphAccess::make(slice(own.indptr, 0, reported[hop].destinations + 1),
                                              slice(own.sources, 0, reported[hop].edges), result.input_nodes.size(),
                                              hops[hop].count(graph.degree_bound)));
    if (with_edge_ids) result.edge_ids.push_back(slice(own.positions, 0, reported[hop].edges));
  }
  return result;
}

}  // namespace featcache
