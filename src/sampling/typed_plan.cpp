#include "sampling/typed_plan.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "sampling/sampler.h"

namespace featcache {
namespace {

using detail::HeteroParts;

Array checked_seed_nodes(const HeteroParts::NodeType& type, const ArrayView& ids, Stream stream) {
  const std::string unit = fmt::format("nodes of type {:?}", type.name);
  return checked_ids(ids, {type.count, "seed", unit.c_str()}, kInt64, Placement::cpu(), stream);
}

CheckedSeeds check_one(const HeteroParts& graph, const TypedSeeds& seeds, Stream stream) {
  CheckedSeeds checked;
  const auto* edge_type = std::get_if<EdgeType>(&seeds.type);
  const std::string name = edge_type != nullptr ? edge_type->name() : std::get<std::string>(seeds.type);
  if (are_edges(seeds.ids) != (edge_type != nullptr)) {
    fail<ValueError>("the seeds of type {:?} have the shape {}, but nodes need (N), and edges (2, N)", name,
                     shape_text(seeds.ids.shape()));
  }
  if (edge_type != nullptr) {
    checked.edge_type = *edge_type;
    checked.types = {graph.position_of(edge_type->source), graph.position_of(edge_type->destination)};
    for (const int64_t row : {0, 1}) {
      const size_t type = row == 0 ? checked.types.source : checked.types.destination;
      checked.ids.push_back(checked_seed_nodes(graph.node_types[type], id_row(seeds.ids, 2, row, "seed edge"), stream));
    }
  } else {
    checked.types = {graph.position_of(name), graph.position_of(name)};
    checked.ids.push_back(checked_seed_nodes(graph.node_types[checked.types.source], seeds.ids, stream));
  }

  if (!seeds.times) {
    if (graph.has_times() && (edge_type != nullptr || !graph.node_times.contains(name)))
      fail<ValueError>("the graph has times, but the seeds of type {:?} have none; give a time for each", name);
    return checked;
  }
  if (!graph.has_times()) fail<ValueError>("the seeds have times, but the graph has none");
  check_id_array(*seeds.times, "seed time");
  if (seeds.times->size() != checked.size())
    fail<ValueError>("there are {} seeds of type {:?}, but {} times", checked.size(), name, seeds.times->size());
  checked.times = checked_ids(*seeds.times, {-1, "seed time", ""}, kInt64, Placement::cpu(), stream);
  return checked;
}

}  // namespace

std::vector<CheckedSeeds> checked_seeds(const HeteroGraph& graph, const std::vector<TypedSeeds>& seeds, Stream stream) {
  std::vector<CheckedSeeds> all;
  all.reserve(seeds.size());
  for (const TypedSeeds& given : seeds) {
    CheckedSeeds checked = check_one(HeteroParts::of(graph), given, stream);
    if (checked.edge_type && seeds.size() > 1) fail<ValueError>("seed edges must be of one type, with no other seeds");
    if (std::ranges::any_of(all, [&](const CheckedSeeds& other) { return other.types.source == checked.types.source; }))
      fail<ValueError>("the seeds of type {:?} are given twice", std::get<std::string>(given.type));
    all.push_back(std::move(checked));
  }
  return all;
}

TypedPlan::TypedPlan(Placement where, const HeteroGraph& graph, const SampleOptions& given, const TypedSampling& typed,
                     bool seeds_are_edges)
    : options(given),
      hops(std::ssize(typed.fanouts.empty() ? given.fanouts : typed.fanouts.begin()->second)),
      fanouts(graph.relations().size(), given.fanouts),
      weights(graph.relations().size()),
      disjoint(typed.disjoint || HeteroParts::of(graph).has_times()),
      temporal_strategy(typed.temporal_strategy) {
  const HeteroParts& parts = HeteroParts::of(graph);
  if (given.sampling.weights) fail<ValueError>("a typed graph takes its weights by relation");
  if (temporal_strategy != TemporalStrategy::kUniform && temporal_strategy != TemporalStrategy::kLast)
    fail<ValueError>("{} is not a TemporalStrategy", static_cast<int>(temporal_strategy));
  if (temporal_strategy == TemporalStrategy::kLast && (!parts.has_times() || !typed.weights.empty()))
    fail<ValueError>("the temporal strategy \"last\" needs a graph with times, and takes no weights");
  for (const auto& [type, own] : typed.fanouts) fanouts[parts.position_of(type)] = own;
  for (const auto& [type, own] : typed.weights) weights[parts.position_of(type)] = own;
  if (parts.relations.empty()) check_sampling(where, Graph(), given, seeds_are_edges);
  for (size_t relation = 0; relation < fanouts.size(); ++relation) {
    const auto& [type, edges] = parts.relations[relation];
    if (std::ssize(fanouts[relation]) != hops) {
      fail<ValueError>(
          "every type of edge needs the same number of hops, but {} has {} fanouts and others {}; to skip it, give it "
          "zeros",
          type.name(), fanouts[relation].size(), hops);
    }
    SampleOptions own{fanouts[relation], 0, given.sampling};
    own.sampling.weights = weights[relation];
    check_sampling(where, edges, own, seeds_are_edges);
  }
}

}  // namespace featcache
