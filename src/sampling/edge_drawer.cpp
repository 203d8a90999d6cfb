#include "sampling/edge_drawer.h"

#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

/// In place of a hop's number, in the keys that follow from a batch's.
constexpr uint64_t kNegativesStream = ~uint64_t{1};
constexpr uint64_t kRelationsStream = ~uint64_t{2};

uint64_t batch_key(const SampleOptions& options) { return mix(options.seed + mix(options.batch_number)); }

}  // namespace

const std::byte* address_for(const Operation& op, const Array& array) {
  if (!op.on_device() || array.size() == 0) return static_cast<const std::byte*>(array.data());
  if (array.placement().on_device()) {
    note_use(array, op.stream());
    return static_cast<const std::byte*>(array.data());
  }
  const std::byte* address = mapped_address(array);
  if (address == nullptr) {
    fail<PlacementError>("a pinned array of the graph or its weights is not wholly mapped for {}; use Array::copy_of",
                         op.where().name());
  }
  return address;
}

Array placed_ids(const Operation& op, const ArrayView& ids, const IdRange& range, DType dtype) {
  return op.on_device() ? upload_ids(ids, range, dtype, op.where().device, op.stream())
                        : checked_ids(ids, range, dtype, Placement::cpu(), op.stream());
}

Array number_sources(const Operation& op, const Array& known, const Array& sources, int64_t bound) {
  if constexpr (cuda::kBuilt) {
    if (op.on_device()) return number_sources_cuda(op, known, sources);
  }
  return number_sources_cpu(known, sources, bound);
}

uint64_t negatives_key(const SampleOptions& options) { return random_word(batch_key(options), kNegativesStream); }

Array draw_repeats(const Operation& op, const Hop& hop, const Array& indptr, const Array& firsts) {
  Array positions = op.empty(firsts.shape(), kInt64);
  op.for_each(hop.frontier.size(),
              DrawRepeats{hop.graph, hop.draws, id_span(hop.frontier), elements<int64_t>(indptr),
                          elements<int64_t>(firsts), elements<int64_t>(positions)},
              8 * hop.draws.fanout);
  return positions;
}

EdgeDrawer::EdgeDrawer(const Operation& op, const Graph& graph, const std::optional<Array>& weights,
                       const SampleOptions& options, size_t relation)
    : op_(op), options_(options), given_weights_(weights), key_(batch_key(options)) {
  if (relation > 0) key_ = random_word(random_word(key_, kRelationsStream), relation);
  // A mapped graph's edge ids can only be checked all at once.
  if (graph.edge_ids() && (weights || options.sampling.edge_ids)) require_checked(graph);
  graph_ = arrays_of(graph);
  graph_.nodes.offsets = reinterpret_cast<const int64_t*>(address_for(op, graph.indptr()));
  graph_.indices.data = address_for(op, graph.indices());
  if (const std::optional<Array>& edge_ids = graph.edge_ids()) graph_.edge_ids.data = address_for(op, *edge_ids);
  if (!weights) return;
  weights_ = float_table(*weights, "the weights");
  weights_.data = const_cast<std::byte*>(address_for(op, *weights));
  weights_.order = graph_.edge_ids;
  bad_weight_ = op.zeroed(op.records<FirstItem>(1));
}

HopDraws EdgeDrawer::draws_of(int64_t hop, int64_t fanout) const {
  const Sampling& how = options_.sampling;
  const bool replace = how.replace && fanout >= 0;
  Race race{.weights = weights_, .labor = how.labor && fanout >= 0, .timed = replace || weights_.data != nullptr};
  // All relations share a neighbour's chance, so that they tend to pick the same rows too.
  race.set_batch(random_word(~mix(options_.seed), hop), options_.batch_number, how.batch_dependency);
  return {random_word(key_, hop), fanout < 0 ? INT64_MAX : fanout, replace, race};
}

DrawnEdges EdgeDrawer::draw(const Array& frontier, const HopDraws& draws, const Array* known_sources,
                            const int64_t* offsets) const {
  Hop hop{graph_, frontier, draws, options_.sampling.edge_ids, elements<FirstItem>(bad_weight_), known_sources};
  if (offsets != nullptr) hop.graph.nodes.offsets = offsets;
  DrawnEdges edges;
  if (!op_.on_device()) {
    edges = draw_edges_cpu(op_, hop);
  } else if constexpr (cuda::kBuilt) {
    edges = draw_edges_cuda(op_, hop);
  }
  if (given_weights_ && edges.indptr.size() == 0)
    reject_weight(*given_weights_, op_.fetch(hop.bad_weight).item(), op_.stream());
  return edges;
}

DrawnEdges EdgeDrawer::without(const Array& excluded, const Array& frontier, int64_t seeds,
                               const DrawnEdges& edges) const {
  const int64_t before = edges.sources.size();
  const Array kept_before = op_.zeroed(op_.empty({before + 1}, kInt64));
  op_.for_each(Groups{elements<int64_t>(edges.indptr), frontier.size(), before},
               FlagKeptEdges{id_span(frontier), seeds, id_span(edges.sources), elements<EdgeEnds>(excluded),
                             excluded.size(), elements<int64_t>(kept_before)});
  const int64_t after = op_.scan(kept_before);
  if (after == before) return edges;
  const Array kept = op_.empty({after}, kInt64);
  op_.for_each(before, KeepEdges{elements<int64_t>(kept_before), elements<int64_t>(kept)});
  return {
      gather_ids(op_, id_span(kept_before), id_span(edges.indptr), edges.indptr.size(), kInt64),
      gather_ids(op_, id_span(edges.sources), id_span(kept), after, edges.sources.dtype()),
      options_.sampling.edge_ids ? gather_ids(op_, id_span(edges.positions), id_span(kept), after, kInt64) : Array()};
}

Array EdgeDrawer::edge_ids_of(const DrawnEdges& edges) const {
  if (graph_.edge_ids.data == nullptr) return edges.positions;
  return gather_ids(op_, graph_.edge_ids, id_span(edges.positions), edges.sources.size(), kInt64);
}

}  // namespace featcache
