#include "featcache/sample.h"

#include <algorithm>

#include "base/completion.h"
#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"
#include "runtime/float_arrays.h"
#include "sampling/bounded_hops.h"
#include "sampling/graph_paging.h"
#include "sampling/sample_hop.h"
#include "sampling/sample_steps.h"
#include "sampling/sampler.h"

namespace featcache {
namespace {

/// In place of a hop's number, in the key of the negatives.
constexpr uint64_t kNegativesStream = ~uint64_t{1};

/// The work of one call of `sample`.
class Sampler {
 public:
  Sampler(const Operation& op, const Graph& graph, const SampleOptions& options)
      : op_(op),
        options_(options),
        how_(options.sampling),
        graph_(arrays_of(graph)),
        id_type_(graph.indices().dtype()),
        batch_key_(mix(options.seed + mix(options.batch_number))) {
    graph_.nodes.offsets = reinterpret_cast<const int64_t*>(address_of(graph.indptr()));
    graph_.indices.data = address_of(graph.indices());
    if (const std::optional<Array>& edge_ids = graph.edge_ids()) graph_.edge_ids.data = address_of(*edge_ids);
    if (!how_.weights) return;
    weights_ = float_table(*how_.weights, "the weights");
    weights_.data = const_cast<std::byte*>(address_of(*how_.weights));
    weights_.order = graph_.edge_ids;
    bad_weight_ = op.zeroed(op.records<FirstItem>(1));
  }

  Sample run(const ArrayView& seeds) {
    const bool from_edges = are_edges(seeds);
    if (from_edges) start_from_edges(seeds);
    std::vector<HopDraws> hops;
    hops.reserve(options_.fanouts.size());
    for (int64_t hop = 0; hop < std::ssize(options_.fanouts); ++hop) hops.push_back(draws_of(hop));
    if (!try_bounded(from_edges ? result_.seeds : seeds, hops)) {
      if (!from_edges) result_.seeds = placed(seeds);
      result_.input_nodes = result_.seeds;
      for (const HopDraws& draws : hops) add_block(result_.input_nodes, draws);
    }
    std::ranges::reverse(result_.blocks);
    std::ranges::reverse(result_.edge_ids);
    return std::move(result_);
  }

  Sample run_hop(const ArrayView& destinations, const ArrayView& known_sources) {
    result_.seeds = placed(destinations);
    result_.input_nodes = checked_ids(known_sources, source_range(graph_.sources), id_type_, Placement::cpu(), {});
    add_block(result_.seeds, draws_of(0));
    return std::move(result_);
  }

 private:
  /// A device reads pinned memory in place.
  [[nodiscard]] const std::byte* address_of(const Array& array) const {
    if (!op_.on_device() || array.size() == 0) return static_cast<const std::byte*>(array.data());
    if (array.placement().on_device()) {
      note_use(array, op_.stream());
      return static_cast<const std::byte*>(array.data());
    }
    const std::byte* address = mapped_address(array);
    if (address == nullptr) {
      fail<PlacementError>("a pinned array of the graph or its weights is not wholly mapped for {}; use Array::copy_of",
                           op_.where().name());
    }
    return address;
  }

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

  [[nodiscard]] Array placed(const ArrayView& ids) const {
    return op_.on_device() ? upload_ids(ids, seed_range(), id_type_, op_.where().device, op_.stream())
                           : checked_ids(ids, seed_range(), id_type_, Placement::cpu(), op_.stream());
  }

  void start_from_edges(const ArrayView& edges) {
    const Array on_host = readable_on_host(edges, op_.stream());
    const Array sources = id_row(on_host, 2, 0, "seed edge");
    const Array destinations = id_row(on_host, 2, 1, "seed edge");
    const Array placed_sources = placed(sources);
    const Array placed_destinations = placed(destinations);
    const int64_t count = sources.size() * (1 + how_.negatives);
    result_.pairs = op_.empty({2, count}, id_type_);
    op_.for_each(count,
                 MakePairs{id_span(placed_sources), id_span(placed_destinations), sources.size(), how_.negatives,
                           graph_.nodes.count, random_word(batch_key_, kNegativesStream), id_sink(result_.pairs)});
    result_.seeds = number_sources(op_.empty({0}, id_type_), relaid(result_.pairs, 0, id_type_, {2 * count}, {}));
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

  [[nodiscard]] HopDraws draws_of(int64_t hop) const {
    const int64_t fanout = options_.fanouts[hop];
    const bool replace = how_.replace && fanout >= 0;
    Race race{.weights = weights_, .labor = how_.labor && fanout >= 0, .timed = replace || weights_.data != nullptr};
    race.set_batch(random_word(~mix(options_.seed), hop), options_.batch_number, how_.batch_dependency);
    return {random_word(batch_key_, hop), fanout < 0 ? INT64_MAX : fanout, replace, race};
  }

  void add_block(const Array& destinations, const HopDraws& draws) {
    const Hop hop{graph_,
                  destinations,
                  draws,
                  how_.edge_ids,
                  elements<FirstItem>(bad_weight_),
                  excluded_.size() == 0 ? &result_.input_nodes : nullptr};
    DrawnEdges edges;
    if (!op_.on_device()) {
      edges = draw_edges_cpu(op_, hop);
    } else if constexpr (cuda::kBuilt) {
      edges = draw_edges_cuda(op_, hop);
    }
    if (how_.weights && edges.indptr.size() == 0)
      reject_weight(*how_.weights, op_.fetch(hop.bad_weight).item(), op_.stream());
    if (excluded_.size() > 0) edges = without_excluded(hop.frontier, edges);
    if (how_.edge_ids) {
      result_.edge_ids.push_back(
          graph_.edge_ids.data == nullptr
              ? edges.positions
              : gather_ids(op_, graph_.edge_ids, id_span(edges.positions), edges.sources.size(), kInt64));
    }
    result_.input_nodes = edges.input_nodes ? *edges.input_nodes : number_sources(result_.input_nodes, edges.sources);
    result_.blocks.push_back(GraphAccess::make(std::move(edges.indptr), std::move(edges.sources),
                                               result_.input_nodes.size(), draws.count(graph_.degree_bound)));
  }

  [[nodiscard]] DrawnEdges without_excluded(const Array& frontier, const DrawnEdges& edges) const {
    const int64_t before = edges.sources.size();
    const Array kept_before = op_.zeroed(op_.empty({before + 1}, kInt64));
    op_.for_each(Groups{elements<int64_t>(edges.indptr), frontier.size(), before},
                 FlagKeptEdges{id_span(frontier), result_.seeds.size(), id_span(edges.sources),
                               elements<EdgeEnds>(excluded_), excluded_.size(), elements<int64_t>(kept_before)});
    const int64_t after = op_.scan(kept_before);
    if (after == before) return edges;
    const Array kept = op_.empty({after}, kInt64);
    op_.for_each(before, KeepEdges{elements<int64_t>(kept_before), elements<int64_t>(kept)});
    return {gather_ids(op_, id_span(kept_before), id_span(edges.indptr), edges.indptr.size(), kInt64),
            gather_ids(op_, id_span(edges.sources), id_span(kept), after, id_type_),
            how_.edge_ids ? gather_ids(op_, id_span(edges.positions), id_span(kept), after, kInt64) : Array()};
  }

  [[nodiscard]] Array number_sources(const Array& frontier, const Array& sources) const {
    if constexpr (cuda::kBuilt) {
      if (op_.on_device()) return number_sources_cuda(op_, frontier, sources);
    }
    return number_sources_cpu(frontier, sources, graph_.sources);
  }

  const Operation& op_;
  const SampleOptions& options_;
  const Sampling& how_;
  Adjacency graph_;
  DType id_type_;
  uint64_t batch_key_;
  FloatTable weights_;
  Array bad_weight_;
  Array excluded_;
  Sample result_;
};

/// A mapped graph's edge ids can only be checked all at once.
void check_edge_ids_if_used(const Graph& graph, const Sampling& how) {
  if (graph.edge_ids() && (how.weights || how.edge_ids)) require_checked(graph);
}

}  // namespace

Array draw_repeats(const Operation& op, const Hop& hop, const Array& indptr, const Array& firsts) {
  Array positions = op.empty(firsts.shape(), kInt64);
  op.for_each(hop.frontier.size(),
              DrawRepeats{hop.graph, hop.draws, id_span(hop.frontier), elements<int64_t>(indptr),
                          elements<int64_t>(firsts), elements<int64_t>(positions)},
              8 * hop.draws.fanout);
  return positions;
}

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
  check_edge_ids_if_used(graph, options.sampling);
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

Sample sample_hop(const Graph& graph, const ArrayView& destinations, const ArrayView& known_sources, int64_t fanout,
                  uint64_t seed, const Sampling& sampling) {
  if (graph.placement().on_device())
    fail<PlacementError>("this sampler runs on the CPU, but the graph is on {}", graph.placement().name());
  const SampleOptions options{{fanout}, seed, sampling};
  check_sampling(Placement::cpu(), graph, options, false);
  check_edge_ids_if_used(graph, sampling);
  const Operation op("sample", Placement::cpu(), "sampling runs", {});
  const GraphPaging paging(graph, destinations.size(), options.fanouts);
  return Sampler(op, graph, options).run_hop(destinations, known_sources);
}

Sample sample(const Graph& graph, const ArrayView& seeds, const SampleOptions& options, Stream stream) {
  return sample_at(sampling_place(graph, seeds.placement()), graph, seeds, options, stream);
}

}  // namespace featcache
