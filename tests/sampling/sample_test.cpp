#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "support/graphs.h"
#include "support/target.h"

namespace featcache::test {
namespace {

/// Checks everything that a sample promises, except that it is random.
void expect_valid(const Graph& graph, const Ids& seeds, const std::vector<int64_t>& fanouts) {
  const Sample result = sample(graph.to(target()), seeds, {fanouts, 7});
  std::vector<Ids> neighbours = sources_by_node(graph, ids_from(0, graph.num_nodes()));
  for (Ids& list : neighbours) std::ranges::sort(list);
  EXPECT_EQ(ids_of(result.seeds), seeds);
  EXPECT_EQ(result.input_nodes.dtype(), graph.indices().dtype());
  EXPECT_EQ(result.input_nodes.placement(), target());
  ASSERT_EQ(result.blocks.size(), fanouts.size());

  const Ids nodes = ids_of(result.input_nodes);
  Ids expected_nodes = seeds;
  std::set<int64_t> seen(seeds.begin(), seeds.end());
  for (size_t hop = 0; hop < fanouts.size(); ++hop) {
    const Graph& block = result.blocks[fanouts.size() - 1 - hop];
    ASSERT_EQ(block.num_nodes(), std::ssize(expected_nodes));
    std::vector<Ids> sources = sources_by_node(block, nodes);
    for (size_t i = 0; i < sources.size(); ++i) {
      const Ids& all = neighbours[expected_nodes[i]];
      ASSERT_EQ(std::ssize(sources[i]), fanouts[hop] < 0 ? std::ssize(all) : std::min(fanouts[hop], std::ssize(all)));
      std::ranges::copy_if(sources[i], std::back_inserter(expected_nodes),
                           [&](int64_t node) { return seen.insert(node).second; });
      std::ranges::sort(sources[i]);
      ASSERT_TRUE(std::ranges::includes(all, sources[i])) << "an edge into " << expected_nodes[i] << " does not exist";
    }
    EXPECT_EQ(block.num_sources(), std::ssize(expected_nodes));
  }
  EXPECT_EQ(nodes, expected_nodes);
}

TEST(Sample, DrawsExistingEdgesAndNumbersNodesByFirstAppearance) {
  for (const DType type : {kInt32, kInt64}) {
    const Graph graph = skewed_graph(2000, 20'000, type);
    for (const Ids& fanouts :
         {Ids{10, 10}, Ids{1, 2, 3}, Ids{64}, Ids{65, 2}, Ids{-1, 3}, Ids{0, 4}, Ids{INT64_MAX}, Ids{}}) {
      expect_valid(graph, random_ids(60, 150), fanouts);
    }
  }
}

TEST(Sample, KeepsRepeatedSeeds) { expect_valid(skewed_graph(50, 400), {3, 0, 3, 3, 9, 0}, {2, 2}); }

TEST(Sample, NoSeedsOrAnIsolatedSeedGiveNoEdges) {
  const Graph graph = graph_of({0}, {1}, 3);
  expect_valid(graph, {}, {5, -1});
  expect_valid(graph, {2}, {5, -1});
  expect_valid(graph_of({}, {}, 2), {1, 0}, {5, 100});
  expect_valid(Graph(), {}, {5});
}

TEST(Sample, RejectsBadArguments) {
  const Graph graph = graph_of({0}, {1}, 3, kInt32).to(target());
  for (const int64_t bad : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
    EXPECT_RAISES(IndexError, sample(graph, Array(Ids{0, bad}).to(target()), {{2}}), "seed " + std::to_string(bad),
                  "3 nodes");
  }
  EXPECT_RAISES(ValueError, sample(graph, Ids{0}, {{2, -2}}), "-2");
  EXPECT_RAISES(ValueError, sample(graph, std::vector<double>{0}, {{2}}), "float64");
  EXPECT_RAISES(ValueError, sample(sample(graph, Ids{1}, {{2}}).blocks[0], Ids{0}, {{2}}), "block");
}

TEST(Sample, DependsOnTheRandomSeedAndNotOnThreadsOrIdTypes) {
  const Ids seeds = random_ids(3000, 9000);
  const auto draw = [&](DType type, int threads, uint64_t seed) {
    const int before = num_threads();
    set_num_threads(threads);
    const Sample result = sample(skewed_graph(9000, 90'000, type).to(target()), seeds, {{6, 3}, seed});
    set_num_threads(before);
    return flatten(result);
  };
  const std::vector<Ids> first = draw(kInt64, 1, 5);
  EXPECT_TRUE(draw(kInt64, 4, 5) == first);
  EXPECT_TRUE(draw(kInt32, 4, 5) == first);
  EXPECT_FALSE(draw(kInt64, 4, 6) == first);
}

/// What each of `nodes` nodes draws, all having the neighbours 0 to degree - 1.
std::vector<Ids> draws_from_equal_nodes(int64_t nodes, int64_t degree, int64_t fanout) {
  Ids src;
  Ids dst;
  for (int64_t edge = 0; edge < nodes * degree; ++edge) {
    src.push_back(edge % degree);
    dst.push_back(edge / degree);
  }
  const Sample result = sample(graph_of(src, dst, nodes).to(target()), ids_from(0, nodes), {{fanout}, 11});
  return sources_by_node(result.blocks[0], ids_of(result.input_nodes));
}

/// Five standard deviations either way, so that a right sampler passes with any seed.
template <class Key>
void expect_binomial(const std::map<Key, int64_t>& counts, size_t keys, double trials, double chance) {
  EXPECT_EQ(counts.size(), keys);
  for (const auto& entry : counts)
    EXPECT_NEAR(entry.second, trials * chance, 5 * std::sqrt(trials * chance * (1 - chance)));
}

TEST(Sample, EverySubsetIsEquallyLikely) {
  std::map<std::set<int64_t>, int64_t> counts;
  for (const Ids& drawn : draws_from_equal_nodes(10'000, 6, 3)) ++counts[{drawn.begin(), drawn.end()}];
  expect_binomial(counts, 20, 10'000, 1.0 / 20);
}

TEST(Sample, LargeFanoutsPickEveryEdgeAndPairEquallyOften) {
  std::map<int64_t, int64_t> singles;
  std::map<int64_t, int64_t> pairs;
  for (const Ids& drawn : draws_from_equal_nodes(1500, 130, 65)) {
    const std::set<int64_t> picked(drawn.begin(), drawn.end());
    for (const int64_t node : picked) {
      ++singles[node];
      pairs[node] += picked.contains((node + 1) % 130) ? 1 : 0;
    }
  }
  expect_binomial(singles, 130, 1500, 0.5);
  expect_binomial(pairs, 130, 1500, 0.5 * 64 / 129);
}

}  // namespace
}  // namespace featcache::test
