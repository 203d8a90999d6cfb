// Sampling and loading over a HeteroGraph, with and without times.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

class TypedGraph : public testing::Test {
 protected:
  struct Edges {
    EdgeType type;
    Ids sources;
    Ids destinations;
    Ids times;
  };
  /// A subgraph, and a node.
  using Member = std::pair<int64_t, int64_t>;

  [[nodiscard]] Edges random_edges(const EdgeType& type, int64_t count, uint64_t seed) const {
    return {type, random_ids(count, counts_.at(type.source), seed),
            random_ids(count, counts_.at(type.destination), seed + 1), random_ids(count, 20, seed + 2)};
  }

  /// With times, the purchases have their own, the edges from items have those of the items, and the rest have none.
  [[nodiscard]] HeteroGraph graph(bool with_times, DType id_type = kInt32) const {
    std::vector<Relation> relations;
    for (const Edges& edges : edges_) {
      Ids ends = edges.sources;
      ends.insert(ends.end(), edges.destinations.begin(), edges.destinations.end());
      const Array pairs = relaid(typed_ids(ends, id_type), 0, id_type, {2, std::ssize(edges.sources)}, {});
      relations.push_back(
          {edges.type, Graph::from_pairs(pairs, counts_.at(edges.type.destination), counts_.at(edges.type.source))});
    }
    HeteroGraphOptions options{.num_nodes = counts_};
    if (with_times) {
      options.node_times["item"] = item_times_;
      options.edge_times[buys_] = edges_[0].times;
    }
    return HeteroGraph(relations, options);
  }

  [[nodiscard]] int64_t time_of(const Edges& edges, int64_t edge) const {
    return edges.type == buys_           ? edges.times[edge]
           : edges.type.source == "item" ? item_times_[edges.sources[edge]]
                                         : INT64_MIN;
  }

  /// The edges into a node up to a time, from the earliest.
  [[nodiscard]] Ids edges_into(const Edges& edges, int64_t node, int64_t time) const {
    Ids found;
    for (int64_t edge = 0; edge < std::ssize(edges.sources); ++edge) {
      if (edges.destinations[edge] == node && time_of(edges, edge) <= time) found.push_back(edge);
    }
    std::ranges::sort(found, {}, [&](int64_t edge) { return std::pair(time_of(edges, edge), edge); });
    return found;
  }

  static std::vector<Member> members(const HeteroSample& result, const std::string& type) {
    const Ids nodes = ids_of(result.input_nodes.at(type));
    const Ids subgraphs = result.subgraphs.empty() ? Ids(nodes.size()) : ids_of(result.subgraphs.at(type));
    std::vector<Member> all;
    all.reserve(nodes.size());
    for (size_t at = 0; at < nodes.size(); ++at) all.emplace_back(subgraphs[at], nodes[at]);
    return all;
  }

  /// Checks that the blocks have true edges within subgraphs, and calls check(edges, destination, hop, drawn edges).
  template <class Check>
  void for_each_draw(const HeteroSample& result, const Check& check) const {
    for (size_t layer = 0; layer < result.blocks.size(); ++layer) {
      for (const Edges& edges : edges_) {
        const Graph& block = result.blocks[layer].at(edges.type);
        const Ids indptr = ids_of(block.indptr());
        const Ids positions = ids_of(block.indices());
        const Ids numbers = ids_of(result.edge_ids[layer].at(edges.type));
        const std::vector<Member> sources = members(result, edges.type.source);
        const std::vector<Member> destinations = members(result, edges.type.destination);
        for (int64_t node = 0; node < block.num_nodes(); ++node) {
          for (int64_t at = indptr[node]; at < indptr[node + 1]; ++at) {
            ASSERT_EQ(sources.at(positions[at]), Member(destinations[node].first, edges.sources[numbers[at]]));
            ASSERT_EQ(destinations[node].second, edges.destinations[numbers[at]]);
          }
          check(edges, destinations[node], result.blocks.size() - 1 - layer,
                std::multiset(numbers.begin() + indptr[node], numbers.begin() + indptr[node + 1]));
        }
      }
    }
  }

  static std::vector<Ids> all_arrays(const HeteroSample& result) {
    std::vector<Ids> arrays;
    for (const auto* by_type : {&result.seeds, &result.input_nodes, &result.subgraphs}) {
      for (const auto& [type, ids] : *by_type) arrays.push_back(ids_of(ids));
    }
    for (const auto& layer : result.blocks) {
      for (const auto& [type, block] : layer)
        arrays.insert(arrays.end(), {ids_of(block.indptr()), ids_of(block.indices())});
    }
    return arrays;
  }

  const std::map<std::string, int64_t> counts_{{"user", 60}, {"item", 45}, {"tag", 7}};
  const EdgeType buys_{"user", "buys", "item"};
  const std::vector<Edges> edges_{random_edges(buys_, 500, 1), random_edges({"item", "bought_by", "user"}, 300, 4),
                                  random_edges({"user", "follows", "user"}, 150, 7),
                                  random_edges({"item", "like", "item"}, 0, 10)};
  const Ids item_times_ = random_ids(45, 20, 13);
  const Ids seed_times_{0, 19, 7, 7, 12, -1};
  const std::vector<TypedSeeds> timed_seeds_{{"item", Ids{3, 9, 3}, Ids{0, 19, 7}},
                                             {"user", Ids{5, 0, 59}, Ids{7, 12, -1}}};
};

TEST_F(TypedGraph, EachRelationDrawsItsOwnFanoutOfTrueEdges) {
  for (const bool disjoint : {false, true}) {
    const HeteroSample result = sample(
        graph(false, disjoint ? kInt64 : kInt32).to(target()), {{"user", Ids{4, 8}}, {"tag", Ids{6}}, {"item", Ids{1}}},
        {{3, -1}, 5, {.edge_ids = true}}, {.fanouts = {{buys_, {0, 2}}}, .disjoint = disjoint});
    EXPECT_EQ(ids_of(result.input_nodes.at("tag")), Ids{6});
    EXPECT_EQ(ids_of(result.seeds.at("user")), (Ids{4, 8}));
    for_each_draw(result, [&](const Edges& edges, Member node, size_t hop, const std::multiset<int64_t>& drawn) {
      const size_t degree = edges_into(edges, node.second, INT64_MAX).size();
      const std::vector<size_t> fanouts =
          edges.type == buys_ ? std::vector<size_t>{0, 2} : std::vector<size_t>{3, degree};
      EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), std::min(degree, fanouts[hop]));
      EXPECT_EQ(drawn.size(), std::min(degree, fanouts[hop]));
    });
    for (const auto& [type, count] : counts_) {
      const std::vector<Member> found = members(result, type);
      EXPECT_EQ(std::set(found.begin(), found.end()).size(), found.size());
    }
  }
}

TEST_F(TypedGraph, ASubgraphHasOnlyWhatWasThereAtItsSeedsTime) {
  const HeteroGraph timed = graph(true).to(target());
  for (const TemporalStrategy strategy : {TemporalStrategy::kUniform, TemporalStrategy::kLast}) {
    for (const int64_t fanout : {-1, 3}) {
      const HeteroSample result =
          sample(timed, timed_seeds_, {{fanout, fanout}, 2, {.edge_ids = true}}, {.temporal_strategy = strategy});
      for_each_draw(result, [&](const Edges& edges, Member node, size_t, const std::multiset<int64_t>& drawn) {
        const Ids past = edges_into(edges, node.second, seed_times_.at(node.first));
        const int64_t count = fanout < 0 ? std::ssize(past) : std::min(fanout, std::ssize(past));
        EXPECT_EQ(std::ssize(drawn), count);
        const bool takes_latest =
            strategy == TemporalStrategy::kLast && (past.empty() || time_of(edges, past[0]) != INT64_MIN);
        EXPECT_TRUE(
            std::ranges::includes(std::multiset(takes_latest ? past.end() - count : past.begin(), past.end()), drawn));
      });
    }
  }
}

TEST_F(TypedGraph, SubgraphsOfOneNodeDrawFromItsPastEvenlyAndIndependently) {
  constexpr int64_t kSeeds = 3000;
  const int64_t item =
      std::ranges::max(ids_from(0, 45), {}, [&](int64_t node) { return edges_into(edges_[0], node, 12).size(); });
  const Ids past = edges_into(edges_[0], item, 12);
  ASSERT_GT(past.size(), 4);
  const HeteroSample result =
      sample(graph(true).to(target()), {{"item", Ids(kSeeds, item), Ids(kSeeds, 12)}}, {{2}, 0, {.edge_ids = true}});
  std::map<int64_t, double> counts;
  for (const int64_t edge : ids_of(result.edge_ids[0].at(buys_))) ++counts[edge];
  ASSERT_EQ(counts.size(), past.size());
  const double expected = 2.0 * kSeeds / static_cast<double>(past.size());
  for (const int64_t edge : past) EXPECT_NEAR(counts[edge], expected, 4 * std::sqrt(expected));
}

TEST_F(TypedGraph, TheResultIsTheSameOnEveryDeviceAndWithAnyThreads) {
  for (const bool with_times : {false, true}) {
    const Ids users = random_ids(300, 60, 3);
    const std::optional<Array> times = with_times ? std::optional<Array>(random_ids(300, 20, 4)) : std::nullopt;
    const auto draw = [&](Placement where) {
      return all_arrays(
          sample(graph(with_times).to(where), {{"user", users, times}}, {{2, 3}, 11, {.replace = with_times}}));
    };
    EXPECT_EQ(with_threads(3, [&] { return draw(target()); }), with_threads(1, [&] { return draw(Placement::cpu()); }));
  }
}

TEST_F(TypedGraph, NegativesAreOfTheRightTypeAndExistedAtTheSeedsTime) {
  constexpr int64_t kNegatives = 400;
  const Ids ends{edges_[0].sources[0], edges_[0].sources[1], edges_[0].destinations[0], edges_[0].destinations[1]};
  const Ids times{19, 6};
  const Sampling how{.edge_ids = true, .negatives = kNegatives, .exclude = Exclude::kSeedEdges};
  const HeteroSample result =
      sample(graph(true).to(target()), {{buys_, relaid(ends, 0, kInt64, {2, 2}, {}), times}}, {{-1}, 0, how});
  const Ids pairs = ids_of(result.pairs);
  const std::vector<Member> users = members(result, "user");
  const std::vector<Member> items = members(result, "item");
  std::set<int64_t> early;
  for (int64_t pair = 0, count = 2 * (1 + kNegatives); pair < count; ++pair) {
    const int64_t seed = pair < 2 ? pair : (pair - 2) / kNegatives;
    ASSERT_EQ(users.at(pairs[pair]), Member(seed, ends[seed]));
    const auto [subgraph, item] = items.at(pairs[count + pair]);
    ASSERT_EQ(subgraph, seed);
    ASSERT_TRUE(pair < 2 ? item == ends[2 + seed] : item_times_[item] <= times[seed]);
    if (pair >= 2 && seed == 1) early.insert(item);
  }
  EXPECT_EQ(std::ssize(early), std::ranges::count_if(item_times_, [](int64_t time) { return time <= 6; }));
  for_each_draw(result, [&](const Edges& edges, Member node, size_t, const std::multiset<int64_t>& drawn) {
    Ids kept = edges_into(edges, node.second, times[node.first]);
    std::erase_if(kept, [&](int64_t edge) {
      return edges.type == buys_ && edges.sources[edge] == ends[node.first] && node.second == ends[2 + node.first];
    });
    EXPECT_EQ(drawn, std::multiset(kept.begin(), kept.end()));
  });
}

TEST_F(TypedGraph, WhatDoesNotFitTheGraphIsNamed) {
  const HeteroGraph plain = graph(false).to(target());
  EXPECT_RAISES(IndexError, sample(plain, {{"usr", Ids{0}}}, {{1}}), "\"usr\"", "\"user\"");
  EXPECT_RAISES(IndexError, sample(plain, {{"tag", Ids{7}}}, {{1}}), "7", "\"tag\"");
  EXPECT_RAISES(ValueError, sample(plain, timed_seeds_, {{1}}), "the graph has none");
  EXPECT_RAISES(ValueError, sample(plain, {{"tag", Ids{0}}}, {{1}}, {.fanouts = {{buys_, {1, 1}}}}),
                "same number of hops");
  EXPECT_RAISES(ValueError, sample(graph(true), {{"user", Ids{0}}}, {{1}}), "give a time for each");
  EXPECT_RAISES(ValueError, HeteroGraph(plain.relations(), {.num_nodes = {{"item", 44}}}), "\"item\"", "44", "45");
  EXPECT_RAISES(ValueError, HeteroGraph(plain.relations(), {.node_times = {{"item", Ids{1}}}}), "45", "shape");
}

TEST_F(TypedGraph, ALoaderGivesEachSeedOnceWithTheRowsOfTheFilesFreshOrPacked) {
  TempFolder folder;
  const std::map<FeatureKey, Array> tables{{{Domain::kNode, "user", "x"}, make_table({60, 16}, kFloat32, 1)},
                                           {{Domain::kNode, "item", "x"}, make_table({45, 3}, kInt32, 2)},
                                           {{Domain::kEdge, buys_.name(), "price"}, make_table({500}, kFloat32, 3)}};
  std::vector<FeatureStore::Entry> entries;
  entries.reserve(tables.size());
  for (const auto& [key, table] : tables) entries.push_back({key, DiskFeature::open(folder.save(table))});
  FeatureStoreOptions budgets{.host_cache = "30%"};
  if (target().on_device()) budgets.gpu_cache = "10%";
  const FeatureStore store(entries, budgets);
  for (int kind = 0; kind < 4; ++kind) {
    const bool with_times = (kind & 1) != 0;
    LoaderOptions options{.fanouts = {2, 2}, .batch_size = 16, .seed = 3};
    options.gather = kind != 3;
    if (kind >= 2) options.packed = folder / ("packed" + std::to_string(kind));
    const std::optional<Array> times = with_times ? std::optional<Array>(Ids(20, 15)) : std::nullopt;
    HeteroLoader loader(graph(with_times), store, {{"user", ids_from(40, 20), times}, {"item", ids_from(0, 20), times}},
                        options);
    for (int epoch = 0; epoch < 2; ++epoch) {
      std::multiset<std::pair<std::string, int64_t>> seen;
      for (const HeteroBatch& batch : loader) {
        for (const auto& [type, numbers] : batch.seed_numbers) {
          const Ids seeds = ids_of(batch.seeds.at(type));
          for (size_t at = 0; const int64_t number : ids_of(numbers)) {
            EXPECT_EQ(seeds.at(at++), number + (type == "user" ? 40 : 0));
            seen.emplace(type, number);
          }
        }
        const auto expect_rows = [&](const FeatureKey& key, const FeatureRows& rows, const Array& ids) {
          if (ids.size() == 0) return;
          EXPECT_TRUE(are_rows(options.gather ? rows.array : rows.lease.gather(), tables.at(key), ids_of(ids)));
        };
        ASSERT_EQ(batch.node_features.size(), 2);
        for (const auto& [key, rows] : batch.node_features) expect_rows(key, rows, batch.input_nodes.at(key.type));
        for (size_t layer = 0; layer < 2; ++layer) {
          ASSERT_EQ(batch.edge_features.at(layer).size(), 1);
          for (const auto& [key, rows] : batch.edge_features[layer])
            expect_rows(key, rows, batch.edge_ids[layer].at(buys_));
        }
      }
      EXPECT_EQ(seen.size(), 40);
      EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 40);
    }
  }
}

TEST(RandomWalks, TakeEachEdgeIntoANodeAsOftenAndStayWhereThereIsNone) {
  constexpr int64_t kWalks = 3000;
  const Graph graph = graph_of({1, 2, 2, 0}, {0, 0, 0, 1}, 3);
  const Ids steps = ids_of(random_walks(graph.to(target()), Ids(kWalks, 0), 2, 7));
  EXPECT_EQ(steps, ids_of(random_walks(graph, Ids(kWalks, 0), 2, 7)));
  std::map<Ids, int64_t> counts;
  for (int64_t walk = 0; walk < kWalks; ++walk) ++counts[Ids(steps.begin() + 3 * walk, steps.begin() + 3 * walk + 3)];
  EXPECT_EQ(counts.size(), 2);
  EXPECT_NEAR((counts[{0, 1, 0}]), kWalks / 3.0, 100);
  EXPECT_NEAR((counts[{0, 2, 2}]), 2 * kWalks / 3.0, 100);
  EXPECT_RAISES(IndexError, random_walks(graph.to(target()), Ids{3}, 2), "3");
}

}  // namespace
}  // namespace featcache::test
