#include <algorithm>

#include "support/placed.h"

namespace featcache::test {
namespace {

TEST(Graph, StoresEdgesByDestinationInTheirOrder) {
  for (const DType type : {kInt32, kInt64}) {
    const Graph graph = Graph::from_edges(placed_ids({4, 0, 1, 0, 2}, type), placed_ids({2, 2, 0, 2, 2}, type));
    EXPECT_EQ(graph.num_nodes(), 5);
    EXPECT_EQ(ids_of(graph.indptr()), (Ids{0, 1, 1, 5, 5, 5}));
    EXPECT_EQ(ids_of(graph.indices()), (Ids{1, 4, 0, 0, 2}));
    EXPECT_EQ(graph.indices().dtype(), type);
    EXPECT_EQ(graph.placement(), target());
  }
  EXPECT_EQ(Graph::from_edges(placed_ids({}), placed_ids({})).num_nodes(), 0);
  EXPECT_EQ(Graph::from_edges(placed_ids({}), placed_ids({}), 3).num_nodes(), 3);
}

TEST(Graph, EdgesKeepTheirNumbersAtAnySizeAndThreadCount) {
  Dice dice(0);
  for (const int64_t count : {2, 700, target().on_device() ? 9000 : 300'000}) {
    for (const bool sorted : {false, true}) {
      EdgeList edges = EdgeList::random(dice, 1000, dice.between(300, 2000), count);
      if (sorted) std::ranges::sort(edges.dst);
      Ids pairs = edges.src;
      pairs.insert(pairs.end(), edges.dst.begin(), edges.dst.end());
      const Graph graph = with_threads(3, [&] {
        return Graph::from_pairs(reshaped(placed_ids(pairs, dice.one_of({kInt32, kInt64})), {2, count}), edges.nodes,
                                 1000);
      });
      EXPECT_TRUE(EdgeList::of(graph) == edges);
      Ids order = ids_from(0, count);
      std::ranges::sort(order, {}, [&](int64_t edge) { return edges.dst[edge] * count + edge; });
      EXPECT_TRUE(ids_of(graph.edge_ids().value_or(ids_from(0, count))) == order);
      EXPECT_EQ(graph.edge_ids().has_value(), !std::ranges::is_sorted(edges.dst));
    }
  }
}

TEST(Graph, RejectsBadEdges) {
  EXPECT_RAISES(ValueError, Graph::from_pairs(placed_ids({0, 1})), "(2, N)", "(2)");
  EXPECT_RAISES(IndexError, Graph::from_pairs(reshaped(placed_ids({2, 3}), {2, 1}), 4, 2), "source node 2", "2 nodes");
  EXPECT_RAISES(IndexError, Graph::from_edges(placed_ids({0, 3}), placed_ids({1, 1}), 3), "source node 3", "3 nodes");
  EXPECT_RAISES(IndexError, Graph::from_edges(placed_ids({0, 1}), placed_ids({1, -1})), "destination node -1");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed_ids({0, 1}), placed_ids({1})), "2 sources", "1 destinations");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed_ids({0}), placed_ids({1}, kInt32)), "int64", "int32");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed_ids({0}), placed_ids({1}), -2), "-2");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed_ids({0}, kInt32), placed_ids({1}, kInt32), int64_t{1} << 32),
                "int32");
  EXPECT_RAISES(Error, Graph::from_edges(placed_ids({0}), placed_ids({INT64_MAX})), "nodes");
}

TEST(Graph, SharesValidCscArrays) {
  const Array indptr = placed_ids({0, 2, 3});
  const Array indices = placed_ids({4, 0, 1}, kInt32);
  const Graph block = Graph::from_csc(indptr, indices, 5);
  EXPECT_EQ(block.indptr().data(), indptr.data());
  EXPECT_EQ(block.indices().data(), indices.data());
  EXPECT_EQ(block.num_nodes(), 2);
  EXPECT_EQ(block.num_sources(), 5);
  EXPECT_EQ(ids_of(Graph::from_csc(placed_ids({0, 2, 3}, kInt32), indices, 5).indptr()), (Ids{0, 2, 3}));
}

TEST(Graph, CanBeRebuiltFromItsArraysWithOrWithoutItsEdgeIds) {
  const Graph graph = graph_of({1, 2, 0}, {2, 0, 1}, 3).to(target());
  EXPECT_TRUE(EdgeList::of(Graph::from_csc(graph.indptr(), graph.indices(), {}, graph.edge_ids())) ==
              EdgeList::of(graph));
  EXPECT_EQ(EdgeList::of(graph.without_edge_ids()).src, (Ids{2, 0, 1}));
  EXPECT_EQ(Graph::from_csc(placed_ids({0, 0}), Array()).placement(), target());
}

TEST(Graph, RejectsBadCscArrays) {
  const auto numbered = [](const Ids& ids) {
    return Graph::from_csc(placed_ids({0, 2}), placed_ids({0, 0}), {}, placed_ids(ids));
  };
  EXPECT_RAISES(IndexError, numbered({0, 2}), "edge id 2", "2 edges");
  EXPECT_RAISES(ValueError, numbered({1, 1}), "edge id 1", "twice");
  EXPECT_RAISES(ValueError, numbered({0}), "2 edges", "1 edge ids");
  EXPECT_RAISES(IndexError, Graph::from_csc(placed_ids({0, 1, 2}), placed_ids({0, 2})), "source node 2", "2 nodes");
  EXPECT_RAISES(IndexError, Graph::from_csc(placed_ids({0, 1, 2}), placed_ids({-1, 0})), "source node -1");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed_ids({0, 5, 2}), placed_ids({0, 1})), "node 1", "ascend");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed_ids({0, 1, 3}), placed_ids({0, 1})), "number of edges, 2");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed_ids({1, 1, 2}), placed_ids({0, 1})), "from 1");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed_ids({}), placed_ids({})), "empty");
}

}  // namespace
}  // namespace featcache::test
