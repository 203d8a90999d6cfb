#include "loader/typed_batches.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/trace.h"
#include "graph/grouping.h"
#include "runtime/lease_state.h"
#include "sampling/edge_drawer.h"

namespace featcache {
namespace {

using detail::HeteroParts;

int64_t hops_of(const LoaderOptions& options, const TypedSampling& typed) {
  return std::ssize(typed.fanouts.empty() ? options.fanouts : typed.fanouts.begin()->second);
}

/// The position of the key's type of node or relation, or nothing if the graph has none.
std::optional<size_t> position_in(const HeteroParts& graph, const FeatureKey& key) {
  if (key.domain == Domain::kNode)
    return graph.num_nodes.contains(key.type) ? std::optional(graph.position_of(key.type)) : std::nullopt;
  const auto found =
      std::ranges::find(graph.relations, key.type, [](const Relation& relation) { return relation.type.name(); });
  return found != graph.relations.end() ? std::optional<size_t>(found - graph.relations.begin()) : std::nullopt;
}

std::vector<FeatureKey> keys_to_read(const HeteroParts& graph, const FeatureStore& store,
                                     const LoaderOptions& options) {
  const bool reads_all = !options.node_features && !options.edge_features;
  std::vector<FeatureKey> keys;
  for (const Domain domain : {Domain::kNode, Domain::kEdge}) {
    const std::vector<std::string> names =
        (domain == Domain::kNode ? options.node_features : options.edge_features).value_or(std::vector<std::string>());
    std::set<std::string> missing(names.begin(), names.end());
    for (const FeatureKey& key : store.keys()) {
      if (key.domain != domain || (!reads_all && std::ranges::find(names, key.name) == names.end())) continue;
      if (!position_in(graph, key)) {
        if (!reads_all) continue;
        fail<ValueError>(
            "the feature {:?} is of the type {:?}, which the graph lacks; to leave it out, name the others in "
            "node_features and edge_features",
            key.name, key.type);
      }
      keys.push_back(key);
      missing.erase(key.name);
    }
    if (!missing.empty())
      fail<IndexError>("no type of {} of the graph has a feature {:?}", domain == Domain::kNode ? "node" : "edge",
                       *missing.begin());
  }
  return keys;
}

Array elements_at(const Array& values, const std::vector<int64_t>& positions) {
  std::vector<int64_t> chosen;
  chosen.reserve(positions.size());
  for (const int64_t position : positions) chosen.push_back(elements<int64_t>(values)[position]);
  return chosen;
}

}  // namespace

class TypedBatches::SampledBatch final : public SourceBatch {
 public:
  SampledBatch(TypedBatches& owner, Array items, uint64_t batch_number, uint64_t seed)
      : owner_(owner), delivery_(owner.delivery_), items_(std::move(items)), batch_number_(batch_number), seed_(seed) {}

  std::vector<Array> id_lists() override { return drawn().lists; }
  void forget_sample() noexcept override { drawn_.reset(); }

  [[nodiscard]] int64_t sample_bytes() const override {
    if (!drawn_) return 0;
    int64_t bytes = 0;
    for (const auto& hop : drawn_->sample.edges) {
      for (const TypedDraws::Edges& edges : hop) bytes += bytes_of(edges.block) + 8 * edges.ids.size();
    }
    for (const Array& subgraphs : drawn_->sample.subgraphs) bytes += 16 * subgraphs.size();
    for (const Array& places : drawn_->places) bytes += 16 * places.size();
    return bytes;
  }

  std::vector<Array> delivered_id_lists() override {
    std::vector<Array> lists = drawn().lists;
    delivery_.timed([&] {
      for (Array& ids : lists) ids = delivery_.deliver(ids);
    });
    return lists;
  }

  void complete() override {
    Drawn& own = drawn();
    TypedDraws& sample = own.sample;
    delivery_.timed([&] {
      for (std::vector<Array>* arrays : {&sample.nodes, &sample.subgraphs}) {
        for (Array& array : *arrays) array = deliver(array);
      }
      size_t kind = 0;
      for (auto& hop : sample.edges) {
        for (TypedDraws::Edges& edges : hop) {
          edges.block = delivery_.deliver(edges.block, kind++);
          if (owner_.plan_.options.sampling.edge_ids) edges.ids = deliver(edges.ids);
        }
      }
      if (sample.pairs.shape().size() == 2) sample.pairs = deliver(sample.pairs);
      static_cast<HeteroSample&>(batch_) = by_name(owner_.graph_, sample, owner_.plan_);
      for (const auto& [name, numbers] : own.seed_numbers) batch_.seed_numbers.emplace(name, deliver(numbers));
      for (const FeatureRequest& request : owner_.requests()) {
        if (own.places.empty()) break;
        const Array& places = own.places[request.id_list];
        places_.push_back(request.feature->placement().on_device()
                              ? deliver(places)
                              : places.to(Placement::cpu(), delivery_.own_stream()));
      }
      completed_ = delivery_.mark_completion();
    });
    drawn_.reset();
  }

  /// With the destination's device current, if it has one.
  HeteroBatch take(std::deque<Prefetch>& reads, Stream stream) {
    if (delivery_.destination().on_device()) {
      completed_.precede(stream);
      for (const Array& array : delivered_) note_use(array, stream);
      for (const auto& layer : batch_.blocks) {
        for (const auto& [type, block] : layer) note_use(block, stream);
      }
    }
    batch_.edge_features.resize(batch_.blocks.size());
    const Reads& planned = owner_.reads_;
    for (size_t i = 0; i < planned.requests.size(); ++i) {
      FeatureRows rows = reads[i].take(stream);
      if (!places_.empty()) {
        rows.lease = detail::LeaseState::select(rows.lease, places_[i], stream);
        if (owner_.gather_) rows = {{}, rows.lease.gather(stream)};
      }
      const IdList& list = planned.lists[planned.requests[i].id_list];
      (list.domain == Domain::kNode ? batch_.node_features : batch_.edge_features.end()[-1 - list.hop])
          .emplace(planned.keys[i], std::move(rows));
    }
    return std::move(batch_);
  }

 private:
  /// Where it was sampled.
  struct Drawn {
    TypedDraws sample;
    std::map<std::string, Array> seed_numbers;
    /// What the features read. In a disjoint batch each has only distinct ids, and `places` has, for each of the
    /// sample's, its position among them.
    std::vector<Array> lists;
    std::vector<Array> places;
  };

  Drawn& drawn() {
    if (drawn_) return *drawn_;
    const TraceSpan span("sample");
    Drawn fresh;
    delivery_.timed([&] {
      TypedPlan& plan = owner_.plan_;
      plan.options.batch_number = batch_number_;
      // Ranks draw the same neighbours for a node, as one larger batch would. What goes by position must differ.
      const bool goes_by_position = plan.disjoint || plan.options.sampling.negatives > 0;
      plan.options.seed = goes_by_position && owner_.rank_ > 0 ? random_word(seed_, owner_.rank_) : seed_;
      fresh.sample = draw_typed(owner_.sampled_at_, owner_.graph_, choose_seeds(fresh.seed_numbers), plan,
                                Frontier::kAllNodes, delivery_.own_stream());
      list_ids(fresh);
      if (owner_.sampled_at_.on_device()) delivery_.wait();  // The pipeline needs its lists complete.
    });
    return drawn_.emplace(std::move(fresh));
  }

  std::vector<CheckedSeeds> choose_seeds(std::map<std::string, Array>& numbers_by_type) const {
    std::vector<CheckedSeeds> chosen = owner_.seeds_;
    int64_t first = 0;
    for (CheckedSeeds& seeds : chosen) {
      std::vector<int64_t> numbers;
      for (const int64_t item : items_.values<int64_t>()) {
        if (in_range(item - first, seeds.size())) numbers.push_back(item - first);
      }
      first += seeds.size();
      for (Array& ids : seeds.ids) ids = elements_at(ids, numbers);
      if (std::optional<Array>& times = seeds.times; times) times = elements_at(*times, numbers);
      const std::optional<EdgeType>& edge_type = seeds.edge_type;
      const std::string name =
          edge_type ? edge_type->name() : HeteroParts::of(owner_.graph_).node_types[seeds.types.source].name;
      numbers_by_type.emplace(name, std::move(numbers));
    }
    return chosen;
  }

  void list_ids(Drawn& fresh) const {
    const Operation op("a Loader", owner_.sampled_at_, "sampling runs", delivery_.own_stream());
    for (const IdList& list : owner_.reads_.lists) {
      const Array& ids = list.domain == Domain::kNode ? fresh.sample.nodes[list.position]
                                                      : fresh.sample.edges[list.hop][list.position].ids;
      if (!owner_.plan_.disjoint) {
        fresh.lists.push_back(ids);
        continue;
      }
      const Array& places = fresh.places.emplace_back(gather_ids(op, id_span(ids), {}, ids.size(), ids.dtype()));
      fresh.lists.push_back(number_sources(op, op.empty({0}, ids.dtype()), places, INT64_MAX));
    }
  }

  Array deliver(const Array& array) { return delivered_.emplace_back(delivery_.deliver(array)); }

  TypedBatches& owner_;
  BatchDelivery& delivery_;
  Array items_;
  uint64_t batch_number_;
  uint64_t seed_;
  std::optional<Drawn> drawn_;
  /// At the destination, and complete after the event.
  HeteroBatch batch_;
  std::vector<Array> delivered_;
  /// In a disjoint batch, by request: its list's places, lying where its feature puts results.
  std::vector<Array> places_;
  cuda::Event completed_;
};

TypedBatches::Reads TypedBatches::plan_reads(const HeteroGraph& graph, const FeatureStore& store,
                                             const LoaderOptions& options, const TypedSampling& typed) {
  if (options.labels)
    fail<ValueError>(
        "a loader over a typed graph takes no labels; put them into its store, or index them by a batch's "
        "seed_numbers");
  const HeteroParts& parts = HeteroParts::of(graph);
  // Rows that subgraphs share are leased once, and gathered from there.
  const bool gathers = options.gather && !typed.disjoint && !parts.has_times();
  Reads reads;
  for (const FeatureKey& key : keys_to_read(parts, store, options)) {
    const size_t position = position_in(parts, key).value_or(0);
    const bool of_nodes = key.domain == Domain::kNode;
    const std::shared_ptr<Feature>& feature = store.at(key);
    const int64_t needed = of_nodes ? parts.node_types[position].count : parts.relations[position].graph.num_edges();
    if (feature->num_rows() != Feature::kNoRowCount && feature->num_rows() < needed) {
      fail<ValueError>("the graph has {} {} of type {:?}, but their features {:?} have only {} rows", needed,
                       of_nodes ? "nodes" : "edges", key.type, key.name, feature->num_rows());
    }
    for (int64_t hop = 0; hop < (of_nodes ? 1 : hops_of(options, typed)); ++hop) {
      const IdList list{key.domain, position, hop};
      const size_t number = std::ranges::find(reads.lists, list) - reads.lists.begin();
      if (number == reads.lists.size()) reads.lists.push_back(list);
      reads.requests.push_back({feature, number, gathers});
      reads.keys.push_back(key);
    }
  }
  return reads;
}

TypedBatches::TypedBatches(HeteroGraph graph, const FeatureStore& store, const std::vector<TypedSeeds>& seeds,
                           const LoaderOptions& options, const TypedSampling& typed, Stream stream)
    : graph_(std::move(graph)),
      reads_(plan_reads(graph_, store, options, typed)),
      delivery_(destination_of(reads_.requests).value_or(result_placement(graph_.placement())), {graph_.placement()},
                hops_of(options, typed) * graph_.relations().size(), stream),
      sampled_at_(sampling_place(graph_, delivery_.destination())),
      seeds_(checked_seeds(graph_, seeds, stream)),
      plan_(sampled_at_, graph_, {options.fanouts, options.seed, options.sampling}, typed,
            !seeds_.empty() && seeds_[0].edge_type),
      rank_(options.rank),
      gather_(options.gather) {
  plan_.options.sampling.edge_ids |=
      std::ranges::any_of(reads_.lists, [](const IdList& list) { return list.domain == Domain::kEdge; });
  int64_t count = 0;
  for (const CheckedSeeds& own : seeds_) count += own.size();
  items_ = all_ids(count, kInt64);
}

std::shared_ptr<SourceBatch> TypedBatches::batch_of(Array items, uint64_t batch_number, uint64_t seed) {
  return std::make_shared<SampledBatch>(*this, std::move(items), batch_number, seed);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): EpochRunner calls it on any kind of batches.
HeteroBatch TypedBatches::take(SourceBatch& started, std::deque<Prefetch>& reads, Stream stream) const {
  return static_cast<SampledBatch&>(started).take(reads, stream);
}

}  // namespace featcache
