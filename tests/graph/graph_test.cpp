#include "support/graphs.h"
#include "support/target.h"

namespace featcache::test {
namespace {

Array placed(const Ids& ids, DType dtype = kInt64) { return typed_ids(ids, dtype).to(target()); }

TEST(Graph, StoresEdgesByDestinationInTheirOrder) {
  for (const DType type : {kInt32, kInt64}) {
    const Graph graph = Graph::from_edges(placed({4, 0, 1, 0, 2}, type), placed({2, 2, 0, 2, 2}, type));
    EXPECT_EQ(graph.num_nodes(), 5);
    EXPECT_EQ(ids_of(graph.indptr()), (Ids{0, 1, 1, 5, 5, 5}));
    EXPECT_EQ(ids_of(graph.indices()), (Ids{1, 4, 0, 0, 2}));
    EXPECT_EQ(graph.indices().dtype(), type);
    EXPECT_EQ(graph.placement(), target());
  }
  EXPECT_EQ(Graph::from_edges(placed({}), placed({})).num_nodes(), 0);
  EXPECT_EQ(Graph::from_edges(placed({}), placed({}), 3).num_nodes(), 3);
}

TEST(Graph, RejectsBadEdges) {
  EXPECT_RAISES(IndexError, Graph::from_edges(placed({0, 3}), placed({1, 1}), 3), "source node 3", "3 nodes");
  EXPECT_RAISES(IndexError, Graph::from_edges(placed({0, 1}), placed({1, -1})), "destination node -1");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed({0, 1}), placed({1})), "2 sources", "1 destinations");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed({0}), placed({1}, kInt32)), "int64", "int32");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed({0}), placed({1}), -2), "-2");
  EXPECT_RAISES(ValueError, Graph::from_edges(placed({0}, kInt32), placed({1}, kInt32), int64_t{1} << 32), "int32");
  EXPECT_RAISES(Error, Graph::from_edges(placed({0}), placed({INT64_MAX})), "nodes");
}

TEST(Graph, SharesValidCscArrays) {
  const Array indptr = placed({0, 2, 3});
  const Array indices = placed({4, 0, 1}, kInt32);
  const Graph block = Graph::from_csc(indptr, indices, 5);
  EXPECT_EQ(block.indptr().data(), indptr.data());
  EXPECT_EQ(block.indices().data(), indices.data());
  EXPECT_EQ(block.num_nodes(), 2);
  EXPECT_EQ(block.num_sources(), 5);
  EXPECT_EQ(ids_of(Graph::from_csc(placed({0, 2, 3}, kInt32), indices, 5).indptr()), (Ids{0, 2, 3}));
}

TEST(Graph, RejectsBadCscArrays) {
  EXPECT_RAISES(IndexError, Graph::from_csc(placed({0, 1, 2}), placed({0, 2})), "source node 2", "2 nodes");
  EXPECT_RAISES(IndexError, Graph::from_csc(placed({0, 1, 2}), placed({-1, 0})), "source node -1");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed({0, 5, 2}), placed({0, 1})), "node 1", "ascend");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed({0, 1, 3}), placed({0, 1})), "number of edges, 2");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed({1, 1, 2}), placed({0, 1})), "from 1");
  EXPECT_RAISES(ValueError, Graph::from_csc(placed({}), placed({})), "empty");
}

}  // namespace
}  // namespace featcache::test
