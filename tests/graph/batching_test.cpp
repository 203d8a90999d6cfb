#include <algorithm>

#include "support/placed.h"

namespace featcache::test {
namespace {

TEST(Batching, NumbersTheNodesAndEdgesOfEachGraphAfterThoseBefore) {
  Dice dice(41);
  for (const int64_t count : {1, 2, 40}) {
    for (const DType id_type : {kInt32, kInt64}) {
      std::vector<Graph> graphs;
      EdgeList expected;
      Ids offsets{0};
      Ids graph_ids;
      for (int64_t part = 0; part < count; ++part) {
        const int64_t nodes = dice.between(0, 6);
        const EdgeList edges = EdgeList::random(dice, nodes, nodes, nodes * dice.between(0, 3));
        graphs.push_back(edges.graph(target(), part == 0 ? id_type : kInt32));
        for (const int64_t node : edges.src) expected.src.push_back(offsets.back() + node);
        for (const int64_t node : edges.dst) expected.dst.push_back(offsets.back() + node);
        offsets.push_back(expected.sources = expected.nodes += nodes);
        graph_ids.resize(offsets.back(), part);
      }
      const GraphBatch batch = batch_graphs(graphs);
      EXPECT_TRUE(EdgeList::of(batch.graph) == expected);
      EXPECT_EQ(batch.graph.indices().dtype(), id_type);
      EXPECT_EQ(batch.graph.placement(), target());
      EXPECT_EQ(ids_of(batch.nodes.offsets()), offsets);
      EXPECT_EQ(ids_of(batch.nodes.ids()), graph_ids);
    }
  }
  EXPECT_EQ(batch_graphs({}).nodes.count(), 0);
  const Graph block = Graph::from_csc(Ids{0, 1}, Ids{1}, 2).to(target());
  EXPECT_RAISES(ValueError, batch_graphs(std::vector{Graph().to(target()), block}), "graph 1", "block");
}

TEST(Segments, AreMadeFromAscendingIds) {
  const Segments groups = Segments::from_ids(placed_ids({1, 1, 4}, kInt32));
  EXPECT_EQ(ids_of(groups.offsets()), (Ids{0, 0, 2, 2, 2, 3}));
  EXPECT_EQ(ids_of(groups.ids()), (Ids{1, 1, 4}));
  EXPECT_EQ(groups.placement(), target());
  EXPECT_EQ(ids_of(Segments::from_ids(placed_ids({0}), 3).to("cpu").offsets()), (Ids{0, 1, 1, 1}));
  EXPECT_EQ(Segments::from_ids(placed_ids({})).count(), 0);
  EXPECT_RAISES(ValueError, Segments::from_ids(placed_ids({0, 3, 2, 1})), "2 follows 3", "position 2");
  EXPECT_RAISES(IndexError, Segments::from_ids(placed_ids({0, 3}), 3), "group id 3", "3 groups");
  EXPECT_RAISES(IndexError, Segments::from_ids(placed_ids({-1, 3})), "group id -1");
  EXPECT_RAISES(ValueError, Segments::from_ids(placed_ids({}), -1), "-1 groups");
}

TEST(Readout, ResultsAndGradientsEqualTheReferenceOnRandomShapes) {
  Dice dice(42);
  for (const Reduce reduce : kReductions) {
    for (const DType dtype : kFloatTypes) {
      const int64_t count = dice.between(1, 8);
      const int64_t members = dice.one_of({0, 5, 60, 2500});
      const int64_t width = dice.one_of({1, 5, 16, 36});
      SCOPED_TRACE(testing::Message() << static_cast<int>(reduce) << ", " << dtype.name() << " " << members << " x "
                                      << width);
      EdgeList edges = EdgeList::random(dice, members, count, members);
      edges.src = ids_from(0, members);
      std::ranges::sort(edges.dst);
      const Values rows = dice.coarse(members * width);
      const Values grad = dice.coarse(count * width);
      const Aggregated expected = aggregate(edges, rows, width, {}, 1, reduce, grad);

      const Segments groups = Segments::from_ids(placed_ids(edges.dst, dice.one_of({kInt32, kInt64})), count);
      const Array x = placed_floats(rows, dtype, {members, width});
      const Array out = Array::empty({count, width}, dtype, target());
      readout_into(groups, x, out.mutable_view(), {reduce});
      EXPECT_TRUE(are_close(out, expected.out));
      const Array rows_grad = Array::empty(x.shape(), dtype, target());
      readout_grad_into(groups, reduce > Reduce::kMean ? Rows(x) : Rows(), placed_floats(grad, dtype, {count, width}),
                        rows_grad.mutable_view(), {reduce});
      EXPECT_TRUE(are_close(rows_grad, expected.rows_grad, sum_slack(dtype) / 10));
    }
  }
}

TEST(Readout, HalvesMayBeSummedIntoFloat32) {
  const Segments groups = Segments::from_ids(placed_ids(Ids(3000, 0)));
  const Array rows = placed_floats(Values(3000, 32), kFloat16, {3000});
  EXPECT_TRUE(are_close(readout(groups, rows), {INFINITY}));
  const Array sum = readout(groups, rows, {.dtype = kFloat32});
  EXPECT_TRUE(are_close(sum, {96'000}));
  EXPECT_TRUE(are_close(readout_grad(groups, rows, sum, {.dtype = kFloat32}), Values(3000, 96'000)));
}

TEST(Readout, RejectsArgumentsThatDoNotFit) {
  const Segments groups = Segments::from_ids(placed_ids({0, 0, 1}));
  const Array two = Array::empty({2, 4}, kFloat32, target());
  EXPECT_RAISES(ValueError, readout(groups, two), "3 members", "2 rows");
  EXPECT_RAISES(ValueError, readout_grad(groups, {}, two, {Reduce::kMax}), "rows are needed");
  EXPECT_RAISES(ValueError, readout_grad(groups, Array::empty({3, 5}, kFloat32, target()), two), "(2, 4)", "(2, 5)");
}

TEST(SelfLoops, AreNumberedAfterTheOtherEdges) {
  Dice dice(43);
  for (const bool only_missing : {false, true}) {
    for (const int64_t count : {0, 1, 30, 900}) {
      const int64_t nodes = dice.between(1, 40);
      const EdgeList edges = EdgeList::random(dice, nodes + dice.between(0, 2), nodes, count);
      EdgeList expected = edges;
      for (int64_t node = 0; node < nodes; ++node) {
        bool has_loop = false;
        for (int64_t edge = 0; edge < count; ++edge) has_loop |= edges.src[edge] == node && edges.dst[edge] == node;
        if (only_missing && has_loop) continue;
        expected.src.push_back(node);
        expected.dst.push_back(node);
      }
      const DType id_type = dice.one_of({kInt32, kInt64});
      const Graph looped = add_self_loops(edges.graph(target(), id_type), {only_missing});
      EXPECT_TRUE(EdgeList::of(looped) == expected);
      EXPECT_EQ(looped.indices().dtype(), id_type);
    }
  }
  EXPECT_EQ(add_self_loops(Graph().to(target())).num_edges(), 0);
  EXPECT_RAISES(ValueError, add_self_loops(Graph::from_csc(Ids{0, 1, 1}, Ids{0}, 1).to(target())), "2 destinations",
                "1 sources");
}

}  // namespace
}  // namespace featcache::test
