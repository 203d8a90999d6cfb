#include "featcache/sample.h"

#include <algorithm>

#include "base/completion.h"
#include "base/fail.h"
#include "graph/graph_access.h"
#include "sampling/bounded_hops.h"
#include "sampling/edge_drawer.h"
#include "sampling/graph_paging.h"
#include "sampling/sampler.h"

namespace featcache {
namespace {

/// The work of one call of `sample`.
class Sampler {
 public:
  Sampler(const Operation& op, const Graph& graph, const SampleOptions& options)
      : op_(op),
        options_(options),
        how_(options.sampling),
        drawer_(op, graph, how_.weights, options),
        graph_(drawer_.graph()),
        id_type_(graph.indices().dtype()) {}

  Sample run(const ArrayView& seeds) {
    const bool from_edges = are_edges(seeds);
    if (from_edges) start_from_edges(seeds);
    std::vector<HopDraws> hops;
    hops.reserve(options_.fanouts.size());
    for (int64_t hop = 0; hop < std::ssize(options_.fanouts); ++hop)
      hops.push_back(drawer_.draws_of(hop, options_.fanouts[hop]));
    if (!try_bounded(from_edges ? result_.seeds : seeds, hops)) {
      if (!from_edges) result_.seeds = placed(seeds);
      result_.input_nodes = result_.seeds;
      for (const HopDraws& draws : hops) add_block(result_.input_nodes, draws);
    }
    std::ranges::reverse(result_.blocks);
    std::ranges::reverse(result_.edge_ids);
    return std::move(result_);
  }

 private:
  /// Returns false, with nothing done, unless the hops are those of bounded_hops.h.
  bool try_bounded(const ArrayView& seeds, std::span<const HopDraws> hops) {
    if constexpr (cuda::kBuilt) {
      if (op_.on_device() && excluded_.size() == 0 && are_bounded(graph_, seeds.size(), hops)) {
        check_id_array(seeds, seed_range());
        const Array pairs = result_.pairs;
        result_ = sample_bounded_cuda(op_, graph_, seeds, hops, how_.edge_ids);
        result_.pairs = pairs;
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] IdRange seed_range() const { return {graph_.nodes.count, "seed", "nodes"}; }

  [[nodiscard]] Array placed(const ArrayView& ids) const { return placed_ids(op_, ids, seed_range(), id_type_); }

  void start_from_edges(const ArrayView& edges) {
    const Array on_host = readable_on_host(edges, op_.stream());
    const Array sources = id_row(on_host, 2, 0, "seed edge");
    const Array destinations = id_row(on_host, 2, 1, "seed edge");
    const Array placed_sources = placed(sources);
    const Array placed_destinations = placed(destinations);
    const int64_t count = sources.size() * (1 + how_.negatives);
    result_.pairs = op_.empty({2, count}, id_type_);
    op_.for_each(count, MakePairs{id_span(placed_sources), id_span(placed_destinations), sources.size(), how_.negatives,
                                  graph_.nodes.count, negatives_key(options_), id_sink(result_.pairs)});
    result_.seeds = number_sources(op_, op_.empty({0}, id_type_), relaid(result_.pairs, 0, id_type_, {2 * count}, {}),
                                   graph_.sources);
    if (how_.exclude != Exclude::kNothing) list_excluded(id_span(sources), id_span(destinations), sources.size());
  }

  void list_excluded(const IdSpan& sources, const IdSpan& destinations, int64_t count) {
    std::vector<EdgeEnds> ends;
    for (int64_t i = 0; i < count; ++i) {
      ends.push_back({destinations[i], sources[i]});
      if (how_.exclude == Exclude::kSeedEdgesAndReverses) ends.push_back({sources[i], destinations[i]});
    }
    std::sort(ends.begin(), ends.end());
    excluded_ = op_.upload(ends);
  }

  void add_block(const Array& destinations, const HopDraws& draws) {
    DrawnEdges edges = drawer_.draw(destinations, draws, excluded_.size() == 0 ? &result_.input_nodes : nullptr);
    if (excluded_.size() > 0) edges = drawer_.without(excluded_, destinations, result_.seeds.size(), edges);
    if (how_.edge_ids) result_.edge_ids.push_back(drawer_.edge_ids_of(edges));
    result_.input_nodes = edges.input_nodes ? *edges.input_nodes
                                            : number_sources(op_, result_.input_nodes, edges.sources, graph_.sources);
    result_.blocks.push_back(GraphAccess::make(std::move(edges.indptr), std::move(edges.sources),
                                               result_.input_nodes.size(), draws.count(graph_.degree_bound)));
  }

  const Operation& op_;
  const SampleOptions& options_;
  const Sampling& how_;
  const EdgeDrawer drawer_;
  const Adjacency& graph_;
  DType id_type_;
  Array excluded_;
  Sample result_;
};

}  // namespace

Placement sampling_place(const Graph& graph, Placement wanted) {
  return result_placement(graph.placement() == Placement::pinned() ? wanted : graph.placement());
}

Sample sample_at(Placement where, const Graph& graph, const ArrayView& seeds, const SampleOptions& options,
                 Stream stream) {
  require_one_node_type(graph);
  check_sampling(where, graph, options, are_edges(seeds));
  if (where.on_device() && seeds.placement().on_device() && seeds.placement().device != where.device) {
    fail<PlacementError>("the graph is on {0}, but the seeds are on {1}; use {0} or the host", where.name(),
                         seeds.placement().name());
  }
  const Operation op("sample", where, "sampling runs", stream);
  op.refuse_capture("the host must learn the sizes of its blocks");
  const GraphPaging paging(graph, seeds.size(), options.fanouts);
  try {
    return Sampler(op, graph, options).run(seeds);
  } catch (...) {
    // Only a hop that ends has waited for its kernels, and the caller may now free the pinned memory that they read.
    if (op.on_device()) static_cast<void>(error_of([&] { cuda::synchronize(stream); }));
    throw;
  }
}

Sample sample(const Graph& graph, const ArrayView& seeds, const SampleOptions& options, Stream stream) {
  return sample_at(sampling_place(graph, seeds.placement()), graph, seeds, options, stream);
}

}  // namespace featcache
