#include <cmath>

#include "runtime/arrays.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

TEST(Sddmm, EqualsTheDenseProductAtTheEdges) {
  Dice dice(11);
  for (const DType dtype : kFloatTypes) {
    for (const int64_t width : {0, 1, 5, 8, 16, 23, 64, 300}) {
      SCOPED_TRACE(dtype.name() + " x " + std::to_string(width));
      const EdgeList edges = EdgeList::random(dice, dice.between(1, 9), dice.between(1, 9), dice.between(0, 70));
      const int64_t heads = dice.between(1, 3);
      const Values from = dice.coarse(edges.sources * heads * width);
      const Values to = dice.coarse(edges.nodes * heads * width);
      Values transposed(to.size());
      for (int64_t i = 0; i < std::ssize(to); ++i) transposed[i % width * edges.nodes * heads + i / width] = to[i];
      const Values all_pairs = dense_product(from, transposed, edges.sources * heads, width, edges.nodes * heads);
      Values expected;
      for (int64_t i = 0; i < edges.size() * heads; ++i) {
        expected.push_back(all_pairs[(edges.src[i / heads] * heads + i % heads) * edges.nodes * heads +
                                     edges.dst[i / heads] * heads + i % heads]);
      }
      const DType other = dtype.bytes == 2 ? dice.one_of({dtype, kFloat32}) : dtype;
      const Array out = sddmm(edges.graph(target(), dice.one_of({kInt32, kInt64})),
                              placed_floats(from, dtype, {edges.sources, heads, width}),
                              placed_floats(to, other, {edges.nodes, heads, width}));
      EXPECT_EQ(out.shape(), (Shape{edges.size(), heads}));
      EXPECT_EQ(out.dtype(), other);
      EXPECT_TRUE(are_close(out, expected));
    }
  }
}

void expect_softmax(Dice& dice, const EdgeList& edges, DType dtype, int64_t heads) {
  SCOPED_TRACE(testing::Message() << dtype.name() << " x " << heads << ", " << edges.size() << " edges");
  const Shape shape{edges.size(), heads};
  Values scores = dice.coarse(edges.size() * heads);
  // Every run and every chunk has a peak of its own.
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = 2 * scores[i] + static_cast<double>(i / 700 % 5);
  const Graph graph = edges.graph(target(), dice.one_of({kInt32, kInt64}));
  const Array softmax = edge_softmax(graph, placed_floats(scores, dtype, shape));
  const Values expected = softmax_by_node(edges, scores, heads);
  EXPECT_EQ(softmax.shape(), shape);
  EXPECT_TRUE(are_close(softmax, expected, sum_slack(dtype)));
  const Values y = doubles_of(softmax);
  for (size_t i = 0; dtype.bytes > 2 && i < y.size(); ++i) ASSERT_NEAR(y[i] / expected[i], 1, 50 * sum_slack(dtype));

  const Values grad = dice.coarse(edges.size() * heads);
  Values totals(edges.nodes * heads);
  for (size_t i = 0; i < y.size(); ++i) totals[edges.dst[i / heads] * heads + i % heads] += y[i] * grad[i];
  Values scores_grad(y.size());
  for (size_t i = 0; i < y.size(); ++i)
    scores_grad[i] = y[i] * (grad[i] - totals[edges.dst[i / heads] * heads + i % heads]);
  const Array out = Array::empty(shape, dtype, target());
  edge_softmax_grad_into(graph, softmax, placed_floats(grad, dtype, shape), out.mutable_view());
  EXPECT_TRUE(are_close(out, scores_grad, sum_slack(dtype) / 10));
}

TEST(EdgeSoftmax, EqualsTheReferenceOnRandomShapes) {
  Dice dice(12);
  for (const DType dtype : kFloatTypes) {
    for (const int64_t heads : {1, 3, 8, 70})
      expect_softmax(dice, EdgeList::random(dice, 5, dice.between(1, 30), dice.between(0, 300)), dtype, heads);
  }
}

TEST(EdgeSoftmax, HubsAreRight) {
  Dice dice(13);
  expect_softmax(dice, EdgeList::with_degrees(dice, 1, {3, 0, 512, 509, 1, 67'000, 0, 2, 9000}), kFloat32, 1);
  expect_softmax(dice, EdgeList::with_degrees(dice, 1, {2730, 1, 6000, 5}), kFloat64, 3);
}

TEST(EdgeSoftmax, LargeScoresDoNotOverflowAndMaskedOnesGiveZero) {
  const Graph graph = graph_of(Ids(9, 0), {0, 0, 1, 1, 1, 2, 2, 3, 3}, 4).to(target());
  for (const DType dtype : kFloatTypes) {
    const Array scores =
        placed_floats({49152, 49152, -INFINITY, -49152, -INFINITY, -INFINITY, -INFINITY, NAN, 1}, dtype, {9});
    EXPECT_TRUE(are_close(edge_softmax(graph, scores), {0.5, 0.5, 0, 1, 0, 0, 0, NAN, NAN}));
  }
  EXPECT_TRUE(are_close(edge_softmax(graph, placed_floats({1, INFINITY, 0, 0, -INFINITY, 0, 0, 0, 0}, kFloat32, {9})),
                        {NAN, NAN, 0.5, 0.5, 0, 0.5, 0.5, 0.5, 0.5}));
  Values masked(20'000, -INFINITY);
  Values expected(masked.size(), 0);
  masked[9000] = -300;
  expected[9000] = 1;
  const Graph hub = graph_of(Ids(masked.size(), 0), Ids(masked.size(), 0), 1).to(target());
  EXPECT_TRUE(are_close(edge_softmax(hub, placed_floats(masked, kFloat32, {std::ssize(masked)})), expected));
}

TEST(GcnNorm, DividesByTheRootsOfBothDegrees) {
  Dice dice(14);
  for (const DType dtype : kFloatTypes) {
    for (const bool weighted : {false, true}) {
      const EdgeList edges = EdgeList::random(dice, dice.between(2, 30), dice.between(2, 30), dice.one_of({40, 3000}));
      Values weights = weighted ? dice.coarse(edges.size()) : Values(edges.size(), 1);
      Values out_degrees(edges.sources);
      Values in_degrees(edges.nodes);
      for (int64_t edge = 0; edge < edges.size(); ++edge) {
        weights[edge] = weighted && edges.dst[edge] == 1 ? 0 : std::abs(weights[edge]);
        out_degrees[edges.src[edge]] += weights[edge];
        in_degrees[edges.dst[edge]] += weights[edge];
      }
      Values expected = weights;
      for (int64_t edge = 0; edge < edges.size(); ++edge) {
        if (weights[edge] > 0) expected[edge] /= std::sqrt(out_degrees[edges.src[edge]] * in_degrees[edges.dst[edge]]);
      }
      const Graph graph = edges.graph(target(), dice.one_of({kInt32, kInt64}));
      const Array norm = weighted ? gcn_norm(graph, {placed_floats(weights, dtype, {edges.size()})})
                                  : gcn_norm(graph, {.dtype = dtype});
      EXPECT_EQ(norm.dtype(), dtype);
      EXPECT_TRUE(are_close(norm, expected, 1e-15));
    }
  }
  EXPECT_EQ(gcn_norm(Graph().to(target())).shape(), Shape{0});
}

TEST(EdgeOperations, RejectArgumentsThatDoNotFit) {
  const Graph graph = graph_of({0, 2}, {1, 1}, 3).to(target());
  const auto floats = [](const Shape& shape, DType dtype = kFloat32) { return Array::empty(shape, dtype, target()); };
  EXPECT_RAISES(ValueError, sddmm(graph, floats({3, 4}), floats({3, 5})), "(4)", "(5)");
  EXPECT_RAISES(ValueError, sddmm(graph, floats({3}), floats({3})), "dimension to add up");
  EXPECT_RAISES(ValueError, sddmm(graph, floats({3, 4}), floats({2, 4})), "3 destinations", "2 rows");
  EXPECT_RAISES(ValueError, sddmm(graph, floats({3, 4}), floats({3, 4}, kFloat16)), "float32", "float16");
  EXPECT_RAISES(ValueError, sddmm_into(graph, floats({3, 4}), floats({3, 4}), floats({2, 1}).mutable_view()), "(2, 1)",
                "(2)");
  EXPECT_RAISES(ValueError, edge_softmax(graph, floats({3})), "2 edges", "3 rows");
  EXPECT_RAISES(ValueError, edge_softmax(graph, floats({2}, kInt32)), "scores", "int32");
  EXPECT_RAISES(ValueError, edge_softmax_grad(graph, floats({2, 3}), floats({2, 1})), "(2, 1)", "(2, 3)");
  const Array scores = placed_floats({1, 2}, kFloat32, {2});
  EXPECT_RAISES(ValueError, edge_softmax_into(graph, scores, scores.mutable_view()), "overlaps");
  EXPECT_RAISES(ValueError, gcn_norm(graph, {floats({2, 2})}), "one value per edge");
  EXPECT_RAISES(ValueError, gcn_norm(graph, {placed_floats({1, -3}, kFloat16, {2, 1})}), "edge 1 has the weight -3");
  EXPECT_RAISES(ValueError, gcn_norm(graph, {.dtype = kInt32}), "int32");
  EXPECT_RAISES(ValueError, gcn_norm_into(graph, floats({2}, kFloat64).mutable_view()), "float64", "float32");
  EXPECT_RAISES(ValueError, gcn_norm_grad_into(graph, scores, floats({3}), floats({2}).mutable_view()), "2 edges");
}

}  // namespace
}  // namespace featcache::test
