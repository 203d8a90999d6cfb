// A hop draws each relation as the plain sampler draws a graph. The sources of all relations from one type are then
// numbered together, in the order of the relations.
#include "sampling/typed_sampler.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "base/completion.h"
#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"
#include "io/mapped_file.h"
#include "sampling/edge_drawer.h"
#include "sampling/graph_paging.h"
#include "sampling/source_numbering.h"
#include "sampling/typed_steps.h"

namespace featcache {
namespace {

using detail::HeteroParts;

/// The work of one sample.
class TypedSampler {
 public:
  TypedSampler(const Operation& op, const HeteroGraph& graph, const TypedPlan& plan, Frontier frontier)
      : op_(op),
        graph_(HeteroParts::of(graph)),
        plan_(plan),
        frontier_(frontier),
        numbered_type_(plan.disjoint ? kInt64 : graph_.id_type),
        found_(graph_.node_types.size(), op.empty({0}, numbered_type_)),
        excluded_(graph_.relations.size()) {
    for (const HeteroParts::NodeType& type : graph_.node_types)
      keys_.node_bits = std::max(keys_.node_bits, static_cast<int>(std::bit_width(static_cast<uint64_t>(type.count))));
    drawers_.reserve(graph_.relations.size());
    for (size_t relation = 0; relation < graph_.relations.size(); ++relation)
      drawers_.emplace_back(op, graph_.relations[relation].graph, plan.weights[relation], plan.options, relation);
    result_.counts.resize(found_.size());
  }

  TypedDraws run(const std::vector<CheckedSeeds>& seeds) {
    for (const CheckedSeeds& own : seeds) num_seeds_ += own.size();
    if (plan_.disjoint && num_seeds_ >> (62 - keys_.node_bits) != 0)
      fail<ValueError>("{} seeds are too many for a disjoint sample of this graph", num_seeds_);
    if (graph_.has_times()) list_seed_times(seeds);
    for (int64_t first = 0; const CheckedSeeds& own : seeds) {
      own.edge_type ? start_from_edges(own, *own.edge_type) : start_from_nodes(own, first);
      first += own.size();
    }
    note_counts();
    for (int64_t hop = 0; hop < plan_.hops; ++hop) add_hop(hop);
    for (const Array& found : found_) split_keys(found);
    return std::move(result_);
  }

 private:
  [[nodiscard]] Array placed(const ArrayView& checked, DType dtype) const {
    return placed_ids(op_, checked, {-1, "", ""}, dtype);
  }
  [[nodiscard]] const int64_t* times_in(const Array& times) const {
    return reinterpret_cast<const int64_t*>(address_for(op_, times));
  }
  /// No node of the type is numbered by anything as large.
  [[nodiscard]] int64_t bound_of(size_t type) const {
    return plan_.disjoint ? keys_.key_of(num_seeds_, 0) : graph_.node_types[type].count;
  }

  void note_counts() {
    for (size_t type = 0; type < found_.size(); ++type) result_.counts[type].push_back(found_[type].size());
  }

  void list_seed_times(const std::vector<CheckedSeeds>& seeds) {
    seed_times_ = op_.empty({num_seeds_}, kInt64);
    for (int64_t first = 0; const CheckedSeeds& own : seeds) {
      const Array given = placed(own.times.value_or(own.ids[0]), kInt64);
      const IdSink to = id_sink(slice(seed_times_, first, first + own.size()));
      const IdSpan of_nodes = own.times ? IdSpan() : IdSpan::of(times_in(*graph_.node_types[own.types.source].times));
      op_.for_each(own.size(), GatherIds{of_nodes, id_span(given), to});
      first += own.size();
    }
  }

  void start_from_nodes(const CheckedSeeds& seeds, int64_t first_subgraph) {
    Array numbered = seeds.ids[0];
    if (plan_.disjoint) {
      numbered = Array::copy_of(numbered);
      for (int64_t& node : std::span(elements<int64_t>(numbered), numbered.size()))
        node = keys_.key_of(first_subgraph++, node);
    }
    found_[seeds.types.source] = placed(numbered, numbered_type_);
  }

  void start_from_edges(const CheckedSeeds& seeds, const EdgeType& type) {
    const auto [source, destination] = seeds.types;
    const HeteroParts::NodeType& targets = graph_.node_types[destination];
    const int64_t negatives = plan_.options.sampling.negatives;
    TimeList births;
    if (targets.times != nullptr && negatives > 0)
      births = {times_in(*targets.times), targets.count, IdSpan::of(times_in(targets.nodes_by_time()))};
    const Array sources = placed(seeds.ids[0], kInt64);
    const Array destinations = placed(seeds.ids[1], kInt64);
    const int64_t count = seeds.size() * (1 + negatives);
    result_.pairs = op_.empty({2, count}, numbered_type_);
    op_.for_each(count, MakeTypedPairs{id_span(sources), id_span(destinations), seeds.size(), negatives, targets.count,
                                       births, elements<int64_t>(seed_times_), negatives_key(plan_.options),
                                       plan_.disjoint, keys_, id_sink(result_.pairs)});
    const Array both = relaid(result_.pairs, 0, numbered_type_, {2 * count}, {});
    found_[source] = number_sources(op_, found_[source], slice(both, 0, count), bound_of(source));
    found_[destination] =
        number_sources(op_, found_[destination], slice(both, count, 2 * count), bound_of(destination));
    if (plan_.options.sampling.exclude != Exclude::kNothing) list_excluded(seeds, type);
  }

  void list_excluded(const CheckedSeeds& seeds, const EdgeType& type) {
    // A slip in the relation's name would otherwise leave the seed edges in the blocks.
    static_cast<void>(graph_.position_of(type));
    for (size_t relation = 0; relation < excluded_.size(); ++relation) {
      const EdgeType& own = graph_.relations[relation].type;
      const bool may_reverse = plan_.options.sampling.exclude == Exclude::kSeedEdgesAndReverses &&
                               own.source == type.destination && own.destination == type.source;
      std::vector<EdgeEnds> ends;
      for (int64_t i = 0; i < seeds.size() && (may_reverse || own == type); ++i) {
        const int64_t source = keys_.key_of(plan_.disjoint ? i : 0, elements<int64_t>(seeds.ids[0])[i]);
        const int64_t destination = keys_.key_of(plan_.disjoint ? i : 0, elements<int64_t>(seeds.ids[1])[i]);
        if (own == type) ends.push_back({destination, source});
        if (may_reverse) ends.push_back({source, destination});
      }
      std::sort(ends.begin(), ends.end());
      if (!ends.empty()) excluded_[relation] = op_.upload(ends);
    }
  }

  void add_hop(int64_t hop) {
    // Waking another thread takes about as long as sampling for so many nodes.
    constexpr int64_t kNodesWorthAThread = 256;
    std::vector<Array> frontiers;
    int64_t nodes = 0;
    for (size_t type = 0; type < found_.size(); ++type) {
      const int64_t done = frontier_ == Frontier::kNewNodes && hop > 0 ? result_.counts[type][hop - 1] : 0;
      nodes += frontiers.emplace_back(slice(found_[type], done, found_[type].size())).size();
    }
    result_.edges.emplace_back(drawers_.size(), TypedDraws::Edges{no_block_, {}});
    const int64_t types = std::ssize(found_);
    parallel_for(types, op_.on_device() || nodes < kNodesWorthAThread ? types : 1, [&](int64_t begin, int64_t end) {
      for (int64_t type = begin; type < end; ++type) draw_sources_of(type, hop, frontiers);
    });
    note_counts();
  }

  /// It changes only the nodes of that type, and the hop's edges from them.
  void draw_sources_of(size_t type, int64_t hop, const std::vector<Array>& frontiers) {
    std::vector<size_t> relations;
    for (size_t relation = 0; relation < drawers_.size(); ++relation) {
      if (graph_.ends[relation].source == type) relations.push_back(relation);
    }
    if (relations.empty()) return;
    std::vector<DrawnEdges> drawn;
    drawn.reserve(relations.size());
    for (const size_t relation : relations)
      drawn.push_back(draw(relation, hop, frontiers[graph_.ends[relation].destination], relations.size() == 1));
    found_[type] = drawn[0].input_nodes.value_or(found_[type]);
    if (!drawn[0].input_nodes) number(type, drawn);

    for (size_t i = 0; i < relations.size(); ++i) {
      const EdgeDrawer& drawer = drawers_[relations[i]];
      const int64_t degree_bound =
          drawer.draws_of(hop, plan_.fanouts[relations[i]][hop]).count(drawer.graph().degree_bound);
      result_.edges[hop][relations[i]] = {
          GraphAccess::make(drawn[i].indptr, drawn[i].sources, found_[type].size(), degree_bound),
          plan_.options.sampling.edge_ids ? drawer.edge_ids_of(drawn[i]) : Array()};
    }
  }

  /// The sources are as `found_` has them. If the relation `is_only_one` from their type, they may come numbered.
  [[nodiscard]] DrawnEdges draw(size_t relation, int64_t hop, const Array& frontier, bool is_only_one) const {
    const EdgeDrawer& drawer = drawers_[relation];
    const int64_t fanout = plan_.fanouts[relation][hop];
    if (frontier.size() == 0) return no_edges_;
    if (fanout == 0)
      return {op_.zeroed(op_.empty({frontier.size() + 1}, kInt64)), no_edges_.sources, no_edges_.positions};
    const HopDraws draws = drawer.draws_of(hop, fanout);
    const Array& excluded = excluded_[relation];
    const auto [source, destination] = graph_.ends[relation];
    const DrawnEdges edges =
        plan_.disjoint ? draw_in_subgraphs(relation, frontier, draws)
                       : drawer.draw(frontier, draws, is_only_one && excluded.size() == 0 ? &found_[source] : nullptr);
    return excluded.size() == 0 ? edges : drawer.without(excluded, frontier, result_.counts[destination][0], edges);
  }

  [[nodiscard]] EdgeTimes times_of(size_t relation) const {
    const Adjacency& edges = drawers_[relation].graph();
    EdgeTimes times;
    if (const auto own = graph_.edge_times.find(graph_.relations[relation].type); own != graph_.edge_times.end())
      times.own = {times_in(own->second), own->second.size(), edges.edge_ids};
    if (const Array* of_sources = graph_.node_types[graph_.ends[relation].source].times)
      times.of_sources = {times_in(*of_sources), of_sources->size(), edges.indices};
    return times;
  }

  void find_windows(int64_t count, const FindWindows& step) const {
    constexpr int kAtOnce = 32;
    if (op_.on_device()) return op_.for_each(count, step);
    parallel_for(count, int64_t{8} * kAtOnce, [&](int64_t first, int64_t end) {
      for (; first + kAtOnce <= end; first += kAtOnce) step.find<kAtOnce>(first);
      for (; first < end; ++first) step(first);
    });
  }

  [[nodiscard]] DrawnEdges draw_in_subgraphs(size_t relation, const Array& frontier, const HopDraws& draws) const {
    const EdgeDrawer& drawer = drawers_[relation];
    const int64_t count = frontier.size();
    check_block_size(count, 0, kMaxGpuBlockSize);  // So that the stand-ins fit either type of ids.
    const Array windows = op_.scratch({2 * count}, kInt64);
    const Array stand_ins = op_.scratch({count}, graph_.id_type);
    const int64_t most_edges = plan_.temporal_strategy == TemporalStrategy::kLast ? draws.fanout : INT64_MAX;
    find_windows(count, {drawer.graph(), elements<int64_t>(frontier), keys_, times_of(relation),
                         elements<int64_t>(seed_times_), most_edges, elements<int64_t>(windows), id_sink(stand_ins)});
    DrawnEdges edges;
    try {
      edges = drawer.draw(stand_ins, draws, nullptr, elements<int64_t>(windows));
    } catch (const BadOffsets&) {
      require_checked(graph_.relations[relation].graph);  // It names the node, and not its stand-in.
      throw;
    }
    Array source_keys = op_.empty({edges.sources.size()}, kInt64);
    op_.for_each(
        Groups{elements<int64_t>(edges.indptr), count, edges.sources.size()},
        MakeSourceKeys{elements<int64_t>(frontier), id_span(edges.sources), keys_, elements<int64_t>(source_keys)});
    edges.sources = std::move(source_keys);
    return edges;
  }

  /// Adds the new sources to the type's nodes, and replaces each source by its position among those.
  void number(size_t type, std::vector<DrawnEdges>& drawn) {
    int64_t total = 0;
    for (const DrawnEdges& edges : drawn) total += edges.sources.size();
    if (total == 0) return;
    if (!op_.on_device()) {
      found_[type] = with_id_type(numbered_type_, [&]<class Id>(Id) {
        SourceNumbering<Id> numbering(found_[type].values<Id>(), total, bound_of(type));
        for (const DrawnEdges& edges : drawn)
          numbering.number({elements<Id>(edges.sources), static_cast<size_t>(edges.sources.size())});
        return numbering.nodes();
      });
      return;
    }
    const Array joined = op_.empty({total}, numbered_type_);
    for (int64_t first = 0; DrawnEdges & edges : drawn) {
      const Array own = slice(joined, first, first + edges.sources.size());
      op_.for_each(own.size(), GatherIds{id_span(edges.sources), {}, id_sink(own)});
      edges.sources = own;
      first += own.size();
    }
    found_[type] = number_sources(op_, found_[type], joined, bound_of(type));
  }

  void split_keys(const Array& found) {
    if (!plan_.disjoint) return result_.nodes.push_back(found);
    const Array& nodes = result_.nodes.emplace_back(op_.empty({found.size()}, graph_.id_type));
    const Array& subgraphs = result_.subgraphs.emplace_back(op_.empty({found.size()}, kInt64));
    op_.for_each(found.size(),
                 SplitKeys{elements<int64_t>(found), keys_, id_sink(nodes), elements<int64_t>(subgraphs)});
  }

  const Operation& op_;
  const HeteroParts& graph_;
  const TypedPlan& plan_;
  const Frontier frontier_;
  /// That of the nodes' ids, or in a disjoint sample of their keys.
  const DType numbered_type_;
  /// Holds a hop's places until they are filled.
  const Graph no_block_;
  /// Of no destinations. Most relations have none in the first hop.
  const DrawnEdges no_edges_{op_.zeroed(op_.empty({1}, kInt64)), op_.empty({0}, numbered_type_),
                             op_.empty({0}, kInt64)};
  NodeKeys keys_;
  int64_t num_seeds_ = 0;
  Array seed_times_;
  /// By type: the ids of its nodes so far, or in a disjoint sample their keys.
  std::vector<Array> found_;
  /// By relation.
  std::vector<EdgeDrawer> drawers_;
  std::vector<Array> excluded_;
  TypedDraws result_;
};

}  // namespace

Placement sampling_place(const HeteroGraph& graph, Placement wanted) {
  return result_placement(graph.placement() == Placement::pinned() ? wanted : graph.placement());
}

TypedDraws draw_typed(Placement where, const HeteroGraph& graph, const std::vector<CheckedSeeds>& seeds,
                      const TypedPlan& plan, Frontier frontier, Stream stream) {
  const Operation op("sample", where, "sampling runs", stream);
  op.refuse_capture("the host must learn the sizes of its blocks");
  int64_t num_seeds = 0;
  for (const CheckedSeeds& own : seeds) num_seeds += own.size();
  std::deque<GraphPaging> paging;
  for (size_t relation = 0; relation < plan.fanouts.size(); ++relation)
    paging.emplace_back(graph.relations()[relation].graph, num_seeds, plan.fanouts[relation]);
  for (const auto& [type, times] : graph.node_times()) require_unchanged(times);
  for (const auto& [type, times] : graph.edge_times()) require_unchanged(times);
  try {
    return TypedSampler(op, graph, plan, frontier).run(seeds);
  } catch (...) {
    // The caller may now free the pinned memory that kernels read.
    if (op.on_device()) static_cast<void>(error_of([&] { cuda::synchronize(stream); }));
    throw;
  }
}

HeteroSample by_name(const HeteroGraph& graph, const TypedDraws& draws, const TypedPlan& plan) {
  const HeteroParts& parts = HeteroParts::of(graph);
  HeteroSample sample;
  sample.pairs = draws.pairs;
  for (size_t type = 0; type < draws.nodes.size(); ++type) {
    const std::string& name = parts.node_types[type].name;
    sample.seeds.emplace(name, slice(draws.nodes[type], 0, draws.counts[type][0]));
    sample.input_nodes.emplace(name, draws.nodes[type]);
    if (plan.disjoint) sample.subgraphs.emplace(name, draws.subgraphs[type]);
  }
  for (size_t hop = draws.edges.size(); hop-- > 0;) {
    sample.blocks.emplace_back();
    if (plan.options.sampling.edge_ids) sample.edge_ids.emplace_back();
    for (size_t relation = 0; relation < parts.relations.size(); ++relation) {
      const EdgeType& type = parts.relations[relation].type;
      sample.blocks.back().emplace(type, draws.edges[hop][relation].block);
      if (plan.options.sampling.edge_ids) sample.edge_ids.back().emplace(type, draws.edges[hop][relation].ids);
    }
  }
  return sample;
}

HeteroSample sample(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, const SampleOptions& options,
                    const TypedSampling& typed, Stream stream) {
  const Placement where = sampling_place(graph, seeds.empty() ? Placement::cpu() : seeds.front().ids.placement());
  const std::vector<CheckedSeeds> checked = checked_seeds(graph, seeds, stream);
  const TypedPlan plan(where, graph, options, typed, !checked.empty() && checked.front().edge_type);
  return by_name(graph, draw_typed(where, graph, checked, plan, Frontier::kAllNodes, stream), plan);
}

}  // namespace featcache
