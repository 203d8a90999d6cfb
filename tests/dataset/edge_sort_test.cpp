#include "dataset/import/edge_sort.h"

#include <map>

#include "support/graphs.h"
#include "support/reference.h"

namespace featcache::test {
namespace {

/// Sources, destinations, sources, ...
Graph sorted(const Ids& ends, int64_t nodes, const ImportOptions& options, SortLimits limits) {
  const TempFolder folder;
  DatasetWriter writer(folder / "out", false);
  Workspace work(options, writer);
  auto spool = std::make_shared<EdgeSpool>(work.scratch_file());
  spool->add(ends);
  write_sorted_graph(work, std::move(spool), nodes, limits);
  writer.commit();
  return Dataset::open(folder / "out").graph;
}

/// Ordered by destination and source if the options change anything.
Graph expected(const Ids& ends, int64_t nodes, const ImportOptions& options) {
  Ids sources;
  Ids destinations;
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  for (size_t at = 0; at < ends.size(); at += 2) {
    sources.push_back(ends[at]);
    destinations.push_back(ends[at + 1]);
    ++counts[{ends[at + 1], ends[at]}];
  }
  if (!options.undirected && !options.drop_repeats && !options.drop_self_loops)
    return Graph::from_edges(sources, destinations, nodes);
  for (const auto& [edge, count] : std::map(counts)) {
    int64_t& reverse = counts[{edge.second, edge.first}];
    if (options.undirected) reverse = std::max(reverse, count);
  }
  sources.clear();
  destinations.clear();
  for (const auto& [edge, count] : counts) {
    if (options.drop_self_loops && edge.first == edge.second) continue;
    sources.resize(sources.size() + (options.drop_repeats ? std::min<int64_t>(count, 1) : count), edge.second);
    destinations.resize(sources.size(), edge.first);
  }
  return Graph::from_edges(sources, destinations, nodes);
}

Ids numbers_of(const Graph& graph) {
  return graph.edge_ids() ? ids_of(*graph.edge_ids()) : ids_from(0, graph.num_edges());
}

TEST(EdgeSort, GivesTheSameGraphInAnyMemory) {
  Dice dice(3);
  for (int round = 0; round < 48; ++round) {
    const int64_t nodes = dice.one_of({1, 2, 40, 300, 70'000});
    // Hubs, and edges between them that repeat, fill piles that cannot be split.
    const auto any_node = [&] { return dice.between(0, 1) == 0 ? nodes - 1 : dice.between(0, nodes - 1); };
    Ids ends(2 * dice.one_of({0, 1, 50, 1500}));
    std::ranges::generate(ends, any_node);
    ImportOptions options;
    options.undirected = (round & 1) != 0 && round < 32;
    options.drop_repeats = (round & 2) != 0 && round < 32;
    options.drop_self_loops = (round & 4) != 0 && round < 32;
    const SortLimits limits{dice.one_of({64, 1000, 1 << 20}), dice.between(0, 1) == 1};
    SCOPED_TRACE(fmt::format("round {}: {} nodes, {} ends, {} bytes", round, nodes, ends.size(), limits.memory_bytes));
    const Graph graph = sorted(ends, nodes, options, limits);
    const Graph reference = expected(ends, nodes, options);
    ASSERT_EQ(ids_of(graph.indptr()), ids_of(reference.indptr()));
    ASSERT_EQ(ids_of(graph.indices()), ids_of(reference.indices()));
    ASSERT_EQ(numbers_of(graph), numbers_of(reference));
  }
}

TEST(EdgeSpool, KeepsIdsPastTwoToThe32) {
  const TempFolder folder;
  EdgeSpool spool(File::scratch(folder / ".", "spool"));
  const Ids ends{1, UINT32_MAX, int64_t{1} << 40, 7};
  spool.add(std::span(ends).first(2));
  spool.add(std::span(ends).last(2));
  Ids found;
  spool.for_each_block([&](std::span<const int64_t> block) { found.insert(found.end(), block.begin(), block.end()); });
  EXPECT_EQ(found, ends);
}

}  // namespace
}  // namespace featcache::test
