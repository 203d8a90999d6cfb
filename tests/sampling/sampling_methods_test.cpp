// Replacement, weights, LABOR, edge ids and seed edges.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "support/placed.h"

namespace featcache::test {
namespace {

using Edge = std::pair<int64_t, int64_t>;

Array weights_of(const Values& values, DType dtype = kFloat32) {
  return placed_floats(values, dtype, {std::ssize(values)});
}

/// The graph's edge numbers for each destination of a block.
std::vector<Ids> edges_by_node(const Sample& result, size_t block = 0) {
  const Ids indptr = ids_of(result.blocks[block].indptr());
  const Ids ids = ids_of(result.edge_ids.at(block));
  std::vector<Ids> lists;
  for (size_t i = 0; i + 1 < indptr.size(); ++i)
    lists.emplace_back(ids.begin() + indptr[i], ids.begin() + indptr[i + 1]);
  return lists;
}

/// Each edge of each block is the graph's edge that its id names.
void expect_true_edges(const Sample& result, const EdgeList& edges) {
  const Ids nodes = ids_of(result.input_nodes);
  for (size_t i = 0; i < result.blocks.size(); ++i) {
    const EdgeList block = EdgeList::of(result.blocks[i]);
    const Ids ids = ids_of(result.edge_ids.at(i));
    ASSERT_EQ(std::ssize(ids), block.size());
    for (int64_t edge = 0; edge < block.size(); ++edge)
      ASSERT_EQ(Edge(nodes.at(block.src[edge]), nodes.at(block.dst[edge])),
                Edge(edges.src.at(ids[edge]), edges.dst.at(ids[edge])));
  }
}

TEST(SamplingMethods, EachDrawsTheRightNumberOfTrueEdges) {
  Dice dice(51);
  const EdgeList edges = EdgeList::random(dice, 70, 70, 1500);
  Values weights = dice.coarse(edges.size());
  for (int64_t edge = 0; edge < edges.size(); ++edge)
    weights[edge] = edges.dst[edge] == 5 ? 0 : std::max(weights[edge], 0.0);
  for (int method = 0; method < 8; ++method) {
    Sampling how{.replace = (method & 1) != 0, .labor = (method & 2) != 0, .edge_ids = true};
    if ((method & 4) != 0) how.weights = weights_of(weights, kFloatTypes[method % 4]);
    const Graph graph = edges.graph(target(), method % 3 == 0 ? kInt32 : kInt64);
    for (const Ids& fanouts : {Ids{3, 1}, Ids{32}, Ids{33, 0}, Ids{70}, Ids{-1}}) {
      SCOPED_TRACE(testing::Message() << "method " << method << ", fanout " << fanouts[0]);
      const Sample result = sample(graph, ids_from(0, 70), {fanouts, dice.word(), how});
      expect_true_edges(result, edges);
      const std::vector<Ids> drawn = edges_by_node(result, fanouts.size() - 1);
      for (int64_t node = 0; node < 70; ++node) {
        std::set<int64_t> allowed;
        for (int64_t edge = 0; edge < edges.size(); ++edge) {
          if (edges.dst[edge] == node && (!how.weights || weights[edge] > 0)) allowed.insert(edge);
        }
        const bool repeats = how.replace && fanouts[0] >= 0 && !allowed.empty();
        const int64_t fanout = fanouts[0] < 0 ? INT64_MAX : fanouts[0];
        ASSERT_EQ(std::ssize(drawn[node]), repeats ? fanout : std::min(fanout, std::ssize(allowed)));
        const std::set<int64_t> distinct(drawn[node].begin(), drawn[node].end());
        ASSERT_TRUE(std::ranges::includes(allowed, distinct));
        ASSERT_TRUE(repeats || distinct.size() == drawn[node].size());
      }
    }
  }
}

TEST(SamplingMethods, NoSeedsOrAnIsolatedSeedGiveNoEdges) {
  const Graph graph = graph_of({0}, {1}, 3).to(target());
  for (int method = 0; method < 8; ++method) {
    Sampling how{.replace = (method & 1) != 0, .labor = (method & 2) != 0, .edge_ids = true};
    if ((method & 4) != 0) how.weights = weights_of({1});
    for (const Ids& seeds : {Ids{}, Ids{2}}) {
      const Sample result = sample(graph, seeds, {{4, 100}, 0, how});
      EXPECT_EQ(ids_of(result.input_nodes), seeds);
      EXPECT_EQ(result.blocks[0].num_edges() + result.blocks[1].num_edges() + result.edge_ids[0].size(), 0);
    }
  }
}

/// What each of many nodes draws among neighbours of its own with these weights, as positions in that list.
std::vector<Ids> independent_draws(int64_t nodes, const Values& weights, bool weighted, int64_t fanout, Sampling how) {
  const int64_t degree = std::ssize(weights);
  Ids indptr(nodes * degree + 1, nodes * degree);
  Values all_weights;
  for (int64_t node = 0; node < nodes; ++node) {
    indptr[node] = node * degree;
    all_weights.insert(all_weights.end(), weights.begin(), weights.end());
  }
  if (weighted) how.weights = weights_of(all_weights);
  how.edge_ids = true;
  const Graph graph = Graph::from_csc(indptr, ids_from(0, nodes * degree)).to(target());
  std::vector<Ids> draws = edges_by_node(sample(graph, ids_from(0, nodes), {{fanout}, 5, how, 3}));
  for (Ids& list : draws) {
    for (int64_t& edge : list) edge %= degree;
  }
  return draws;
}

/// Five standard deviations either way, so that a right sampler passes with any seed.
void expect_frequency(int64_t count, int64_t trials, double chance) {
  const double mean = static_cast<double>(trials) * chance;
  EXPECT_NEAR(count, mean, 5 * std::sqrt(mean * (1 - chance)));
}

/// Each sequence of draws has the chance that drawing one at a time gives it.
void expect_sequences(const Values& weights, bool weighted, int64_t fanout, const Sampling& how) {
  constexpr int64_t kTrials = 6000;
  std::map<Ids, int64_t> counts;
  for (const Ids& drawn : independent_draws(kTrials, weights, weighted, fanout, how)) ++counts[drawn];
  const int64_t degree = std::ssize(weights);
  for (int64_t code = 0; code < std::lround(std::pow(degree, fanout)); ++code) {
    Ids sequence;
    Values left = weights;
    double chance = 1;
    for (int64_t rest = code; std::ssize(sequence) < fanout; rest /= degree) {
      chance *= left[sequence.emplace_back(rest % degree)] / std::accumulate(left.begin(), left.end(), 0.0);
      if (!how.replace) left[sequence.back()] = 0;
    }
    SCOPED_TRACE(testing::PrintToString(sequence));
    expect_frequency(counts[sequence], kTrials, chance);
  }
}

TEST(SamplingMethods, WithReplacementEverySequenceIsEquallyLikely) {
  expect_sequences({1, 1, 1}, false, 3, {.replace = true});
  expect_sequences({1, 1}, false, 4, {.replace = true, .labor = true});
}

TEST(SamplingMethods, WeightedDrawsFollowTheWeights) {
  expect_sequences({1, 0, 2, 5, 3}, true, 2, {});
  expect_sequences({2, 0, 3, 4}, true, 3, {.replace = true});
}

TEST(SamplingMethods, UnderLaborEachNodeDrawsAsItWouldWithout) {
  expect_sequences({1, 1, 1, 1}, false, 2, {.labor = true, .batch_dependency = 7});
  expect_sequences({4, 1, 2}, true, 2, {.labor = true});
  expect_sequences({1, 2}, true, 3, {.replace = true, .labor = true});
}

TEST(SamplingMethods, LargeFanoutsFollowTheWeightsToo) {
  Values weights(100, 1);
  std::fill_n(weights.begin(), 50, 3);
  for (const bool replace : {false, true}) {
    // Without replacement, the chance of a heavy edge changes with the number of those that are left.
    Ids heavy_at(60);
    Values chances(60);
    for (const Ids& drawn : independent_draws(150, weights, true, 60, {.replace = replace})) {
      double heavy = 150;
      double light = 50;
      for (size_t i = 0; i < drawn.size(); ++i) {
        chances[i] += heavy / (heavy + light);
        heavy_at[i] += drawn[i] < 50 ? 1 : 0;
        if (!replace) (drawn[i] < 50 ? heavy : light) -= weights[drawn[i]];
      }
    }
    for (const int64_t first : {0, 30}) {
      expect_frequency(std::accumulate(heavy_at.begin() + first, heavy_at.begin() + first + 30, int64_t{0}), 150 * 30,
                       std::accumulate(chances.begin() + first, chances.begin() + first + 30, 0.0) / (150 * 30));
    }
  }
}

TEST(Labor, NodesWithTheSameNeighboursPickTheSameOnes) {
  Ids indptr(51);
  for (int64_t node = 0; node <= 50; ++node) indptr[node] = 40 * std::min<int64_t>(node, 10);
  Ids indices;
  for (int64_t edge = 0; edge < 400; ++edge) indices.push_back(10 + (edge + edge / 40) % 40);
  const Graph graph = Graph::from_csc(indptr, indices).to(target());
  EXPECT_EQ(sample(graph, ids_from(0, 10), {{5}, 1, {.labor = true}}).input_nodes.size(), 15);
  EXPECT_GT(sample(graph, ids_from(0, 10), {{5}, 1}).input_nodes.size(), 30);
  // But not under another seed, or in another hop.
  const auto nodes = [&](const Ids& fanouts, uint64_t seed) {
    return ids_of(sample(graph, Ids{0}, {fanouts, seed, {.labor = true}}).input_nodes);
  };
  EXPECT_NE(nodes({5}, 1), nodes({5}, 2));
  EXPECT_NE(nodes({5}, 1), nodes({0, 5}, 1));
}

TEST(Labor, EdgesFromOneNeighbourAreTakenHeaviestFirstAndThenInOrder) {
  const Graph graph = graph_of({1, 1, 1, 1}, {0, 0, 0, 0}, 2).to(target());
  const Sampling how{.weights = weights_of({1, 2, 1, 3}), .labor = true, .edge_ids = true};
  EXPECT_EQ(ids_of(sample(graph, Ids{0}, {{3}, 0, how}).edge_ids[0]), (Ids{3, 1, 0}));
}

TEST(Labor, ANeighbourKeepsItsChanceForAsManyBatchesAsTheDependency) {
  // Each node picks one of two neighbours of its own.
  constexpr int64_t kNodes = 3000;
  Ids indptr(2 * kNodes + 1);
  for (int64_t node = 0; node <= 2 * kNodes; ++node) indptr[node] = 2 * std::min(node, kNodes);
  const Graph graph = Graph::from_csc(indptr, ids_from(0, 2 * kNodes)).to(target());
  const auto picks = [&](int64_t dependency, uint64_t batch) {
    return ids_of(sample(graph, ids_from(0, kNodes),
                         {{1}, 9, {.labor = true, .batch_dependency = dependency, .edge_ids = true}, batch})
                      .edge_ids[0]);
  };
  for (const auto& [dependency, apart] : {Edge(1, 1), {8, 1}, {8, 4}, {8, 8}}) {
    const Ids before = picks(dependency, 6);
    const Ids after = picks(dependency, 6 + apart);
    // The pick changes with chance 1/3 if one neighbour draws anew, and 1/2 if both do.
    const double anew = static_cast<double>(apart) / static_cast<double>(dependency);
    expect_frequency(
        std::inner_product(before.begin(), before.end(), after.begin(), int64_t{0}, std::plus(), std::not_equal_to()),
        kNodes, 2 * anew * (1 - anew) / 3 + anew * anew / 2);
  }
}

Array edge_array(const Ids& sources, const Ids& destinations) {
  Ids ids = sources;
  ids.insert(ids.end(), destinations.begin(), destinations.end());
  return reshaped(placed_ids(ids), {2, std::ssize(sources)});
}

TEST(SeedEdges, AreFollowedByUniformNegatives) {
  constexpr int64_t kNegatives = 2000;
  const Graph graph = skewed_graph(10, 40, kInt32).to(target());
  const Sample result = sample(graph, edge_array({7, 3, 7}, {3, 1, 9}), {{2}, 1, {.negatives = kNegatives}});
  constexpr int64_t kPairs = 3 * (1 + kNegatives);
  ASSERT_EQ(result.pairs.shape(), (Shape{2, kPairs}));
  EXPECT_EQ(result.pairs.dtype(), kInt32);
  const Ids seeds = ids_of(result.seeds);
  EXPECT_EQ(Ids(seeds.begin(), seeds.begin() + 4), (Ids{7, 3, 1, 9}));
  EXPECT_EQ(std::set(seeds.begin(), seeds.end()).size(), seeds.size());
  EXPECT_EQ(result.blocks[0].num_nodes(), std::ssize(seeds));
  const Ids pairs = ids_of(result.pairs);
  const auto pair = [&](int64_t i) { return Edge(seeds.at(pairs[i]), seeds.at(pairs[kPairs + i])); };
  EXPECT_EQ((std::vector{pair(0), pair(1), pair(2)}), (std::vector<Edge>{{7, 3}, {3, 1}, {7, 9}}));
  for (int64_t seed = 0; seed < 3; ++seed) {
    Ids counts(10);
    for (int64_t i = 3 + seed * kNegatives; i < 3 + (seed + 1) * kNegatives; ++i) {
      ASSERT_EQ(pair(i).first, pair(seed).first);
      ++counts.at(pair(i).second);
    }
    for (const int64_t count : counts) expect_frequency(count, kNegatives, 0.1);
  }
  EXPECT_EQ(sample(graph, edge_array({}, {}), {{2}, 1, {.negatives = 3, .exclude = Exclude::kSeedEdges}}).pairs.shape(),
            (Shape{2, 0}));
}

TEST(SeedEdges, CanBeKeptOutOfEveryBlock) {
  Dice dice(52);
  const EdgeList edges = EdgeList::random(dice, 12, 12, 200);
  const Graph graph = edges.graph(target());
  const Ids sources(edges.src.begin(), edges.src.begin() + 15);
  const Ids destinations(edges.dst.begin(), edges.dst.begin() + 15);
  for (const Exclude exclude : {Exclude::kNothing, Exclude::kSeedEdges, Exclude::kSeedEdgesAndReverses}) {
    std::set<Edge> hidden;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (exclude != Exclude::kNothing) hidden.emplace(sources[i], destinations[i]);
      if (exclude == Exclude::kSeedEdgesAndReverses) hidden.emplace(destinations[i], sources[i]);
    }
    const Sample result = sample(graph, edge_array(sources, destinations),
                                 {{-1, -1}, 0, {.edge_ids = true, .negatives = 1, .exclude = exclude}});
    expect_true_edges(result, edges);
    const Ids nodes = ids_of(result.input_nodes);
    for (const size_t block : {0, 1}) {
      const std::vector<Ids> drawn = edges_by_node(result, block);
      for (size_t i = 0; i < drawn.size(); ++i) {
        Ids expected;
        for (int64_t edge = 0; edge < edges.size(); ++edge) {
          if (edges.dst[edge] == nodes[i] && !hidden.contains({edges.src[edge], nodes[i]})) expected.push_back(edge);
        }
        EXPECT_EQ(drawn[i], expected);
      }
    }
  }
}

TEST(SamplingMethods, RejectBadArguments) {
  const Graph graph = graph_of({0, 2, 1}, {1, 1, 0}, 3).to(target());
  for (const double bad : {-1.0, double{NAN}, double{INFINITY}}) {
    EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.weights = weights_of({1, bad, 1})}}),
                  "edge 1 has the weight",
                  bad < 0   ? "-1"
                  : bad > 0 ? "inf"
                            : "nan");
  }
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.weights = weights_of({1, 1})}}), "3 edges", "(2)");
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.weights = placed_ids({1, 1, 1})}}), "int64");
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{INT64_MAX}, 0, {.replace = true}}), "with replacement");
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.batch_dependency = 4}}), "labor");
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.labor = true, .batch_dependency = 0}}), "is 0");
  EXPECT_RAISES(ValueError, sample(graph, Ids{1}, {{1}, 0, {.negatives = 1}}), "seed edges");
  EXPECT_RAISES(ValueError, sample(graph, edge_array({0}, {1}), {{1}, 0, {.negatives = -1}}), "negatives is -1");
  EXPECT_RAISES(IndexError, sample(graph, edge_array({0}, {3}), {{1}}), "seed 3", "3 nodes");
  EXPECT_RAISES(ValueError, sample(graph, reshaped(placed_ids({0, 1, 2}), {3, 1}), {{1}}), "(2, N)", "(3, 1)");
}

TEST(SamplingMethods, ALoaderDeliversEachSeedEdgeOnceWithItsLabelAndNewNegatives) {
  Dice dice(53);
  const EdgeList edges = EdgeList::random(dice, 60, 60, 400);
  const Array table = make_table({60, 3});
  const Ids sources(edges.src.begin(), edges.src.begin() + 50);
  const Ids destinations(edges.dst.begin(), edges.dst.begin() + 50);
  const auto cache = make_cache(MemoryFeature::create(table), "30%");
  LoaderOptions options{.fanouts = {3},
                        .batch_size = 16,
                        .labels = ids_from(0, 50),
                        .shuffle = false,
                        .sampling = {.labor = true, .batch_dependency = 4, .edge_ids = true, .negatives = 2}};
  for (const Placement graph_place : {Placement::cpu(), target()}) {
    Loader loader(edges.graph(graph_place), cache, edge_array(sources, destinations), options);
    std::set<Ids> all_negatives;
    for (int epoch = 0; epoch < 2; ++epoch) {
      Ids delivered;
      for (const Batch& batch : loader) {
        expect_true_edges(batch, edges);
        EXPECT_TRUE(are_rows(batch.lease, table, ids_of(batch.input_nodes)));
        EXPECT_EQ(batch.pairs.placement(), target());
        EXPECT_EQ(batch.edge_ids[0].placement(), target());
        const Ids numbers = ids_of(batch.labels);
        Ids ends = ids_of(batch.pairs);
        for (int64_t& end : ends) end = ids_of(batch.seeds).at(end);
        ASSERT_EQ(ends.size(), 6 * numbers.size());
        for (size_t i = 0; i < numbers.size(); ++i)
          EXPECT_EQ(Edge(ends[i], ends[3 * numbers.size() + i]), Edge(sources[numbers[i]], destinations[numbers[i]]));
        EXPECT_TRUE(all_negatives.emplace(ends.begin() + 4 * std::ssize(numbers), ends.end()).second);
        delivered.insert(delivered.end(), numbers.begin(), numbers.end());
      }
      std::ranges::sort(delivered);
      EXPECT_EQ(delivered, ids_from(0, 50));
    }
    options.shuffle = true;
  }
  EXPECT_RAISES(ValueError, Loader(edges.graph(target()), cache, edge_array({1}, {2}), options), "1 seed edges",
                "50 rows");
  EXPECT_RAISES(ValueError, Loader(edges.graph(target()), cache, Ids{1}, options), "seed edges");
}

}  // namespace
}  // namespace featcache::test
