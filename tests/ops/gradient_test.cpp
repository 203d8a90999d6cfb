// Every backward pass against finite differences of its forward pass.
#include "support/placed.h"

namespace featcache::test {
namespace {

class Gradients : public testing::Test {
 protected:
  static constexpr int64_t kEdges = 14;

  static Array doubles(const Values& values, const Shape& shape) { return placed_floats(values, kFloat64, shape); }
  static Array source_rows(const Values& values) { return doubles(values, {5, 2, 2}); }
  static Array node_rows(const Values& values) { return doubles(values, {4, 2, 2}); }
  static Array edge_rows(const Values& values) { return doubles(values, {kEdges, std::ssize(values) / kEdges}); }

  Dice dice_{7};
  const Graph graph_ = EdgeList::random(dice_, 5, 4, kEdges).graph(target(), kInt32);
  const Values sources_ = random_values(20, 1);
  const Values nodes_ = random_values(16, 2);
  const Values edges_ = random_values(2 * kEdges, 3);
};

TEST_F(Gradients, OfSpmm) {
  for (const Reduce reduce : kReductions) {
    for (const int64_t heads : {0, 1, 2}) {
      SCOPED_TRACE(testing::Message() << "reduce " << static_cast<int>(reduce) << ", heads " << heads);
      const Values weights = random_values(heads * kEdges, 4);
      const Array w = edge_rows(weights);
      const SpmmOptions options{reduce, heads > 0 ? std::optional<Array>(w) : std::nullopt};
      const Array x = source_rows(sources_);
      EXPECT_TRUE(is_gradient(
          spmm_rows_grad(graph_, x, node_rows(nodes_), options),
          [&](const Values& v) { return spmm(graph_, source_rows(v), options); }, sources_, nodes_));
      if (heads == 0) continue;
      EXPECT_TRUE(is_gradient(
          spmm_weights_grad(graph_, x, node_rows(nodes_), options),
          [&](const Values& v) { return spmm(graph_, x, {reduce, edge_rows(v)}); }, weights, nodes_));
    }
  }
}

TEST_F(Gradients, OfSddmmAreProductsWithTheGraph) {
  const Array grad = edge_rows(edges_);
  EXPECT_TRUE(is_gradient(
      spmm_rows_grad(graph_, {}, node_rows(nodes_), {.weights = grad}),
      [&](const Values& v) { return sddmm(graph_, source_rows(v), node_rows(nodes_)); }, sources_, edges_));
  EXPECT_TRUE(is_gradient(
      spmm(graph_, source_rows(sources_), {.weights = grad}),
      [&](const Values& v) { return sddmm(graph_, source_rows(sources_), node_rows(v)); }, nodes_, edges_));
}

TEST_F(Gradients, OfEdgeSoftmax) {
  const Values grad = random_values(2 * kEdges, 5);
  const auto softmax = [&](const Values& v) { return edge_softmax(graph_, edge_rows(v)); };
  EXPECT_TRUE(is_gradient(edge_softmax_grad(graph_, softmax(edges_), edge_rows(grad)), softmax, edges_, grad));
}

TEST_F(Gradients, OfGcnNorm) {
  Values weights = random_values(kEdges, 6);
  for (double& weight : weights) weight += 1.5;
  const Values grad = random_values(kEdges, 7);
  EXPECT_TRUE(is_gradient(
      gcn_norm_grad(graph_, doubles(weights, {kEdges}), doubles(grad, {kEdges})),
      [&](const Values& v) { return gcn_norm(graph_, {doubles(v, {kEdges})}); }, weights, grad));
}

TEST_F(Gradients, OfReadout) {
  const Segments groups = Segments::from_ids(placed_ids({0, 0, 2, 2, 2}), 4);
  for (const Reduce reduce : kReductions) {
    EXPECT_TRUE(is_gradient(
        readout_grad(groups, source_rows(sources_), node_rows(nodes_), {reduce}),
        [&](const Values& v) { return readout(groups, source_rows(v), {reduce}); }, sources_, nodes_));
  }
}

TEST_F(Gradients, OfSparseBmm) {
  const Array indices = reshaped(placed_ids({1, 0, 1, 1, 0, 1, /**/ 3, 0, 1, 3, 2, 0, /**/ 4, 1, 0, 4, 1, 2}), {3, 6});
  const Shape shape{2, 4, 5};
  const Values values = random_values(6, 8);
  const auto dense = [](const Values& v) { return doubles(v, {2, 5, 2}); };
  const Array grad = doubles(nodes_, {2, 4, 2});
  EXPECT_TRUE(is_gradient(
      sparse_bmm_dense_grad(indices, doubles(values, {6}), shape, grad),
      [&](const Values& v) { return sparse_bmm(indices, doubles(values, {6}), shape, dense(v)); }, sources_, nodes_));
  EXPECT_TRUE(is_gradient(
      sparse_bmm_values_grad(indices, shape, dense(sources_), grad),
      [&](const Values& v) { return sparse_bmm(indices, doubles(v, {6}), shape, dense(sources_)); }, values, nodes_));
}

}  // namespace
}  // namespace featcache::test
