// Whole models on the operations. Their dense layers are plain loops.
#include <algorithm>
#include <cmath>
#include <set>

#include "dataset/import/import.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

Values rectified(Values values) {
  for (double& value : values) value = std::max(value, 0.0);
  return values;
}

Values transposed(const Values& matrix, int64_t rows) {
  const int64_t columns = std::ssize(matrix) / rows;
  Values result(matrix.size());
  for (int64_t i = 0; i < rows * columns; ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

Array placed_matrix(const Values& values, int64_t columns) {
  return placed_floats(values, kFloat32, {std::ssize(values) / columns, columns});
}

TEST(Training, ConvolutionsOnBatchedMoleculesEqualDenseOnes) {
  if (!std::filesystem::exists(real_data("MUTAG"))) GTEST_SKIP() << "there is no " << real_data("MUTAG");
  const TempFolder folder;
  ImportOptions options;
  options.from = real_data("MUTAG");
  import_dataset(folder / "molecules", options);
  const Dataset data = Dataset::open(folder / "molecules");
  ASSERT_EQ(data.features->row_shape(), Shape{7});
  const Ids starts = ids_of(Segments::from_ids(*data.graph_ids).offsets());
  const Values first = random_values(7 * 20, 1);
  const Values second = random_values(20 * 5, 2);
  std::vector<Graph> graphs;
  Values features;
  Values expected;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const Ids atoms = ids_from(starts[i], starts[i + 1] - starts[i]);
    const Graph molecule = sample(data.graph, atoms, {{-1}}).blocks[0];
    graphs.push_back(molecule.to(target()));
    const EdgeList edges = EdgeList::of(molecule);
    const int64_t n = edges.nodes;
    const Values x = doubles_of(data.features->read(atoms));
    Values adjacency(n * n);
    Values degrees(n, 1);
    for (const int64_t node : edges.dst) ++degrees[node];
    for (int64_t node = 0; node < n; ++node) adjacency[node * n + node] = 1 / degrees[node];
    for (int64_t e = 0; e < edges.size(); ++e)
      adjacency[edges.dst[e] * n + edges.src[e]] += 1 / std::sqrt(degrees[edges.src[e]] * degrees[edges.dst[e]]);
    const Values hidden = rectified(dense_product(dense_product(adjacency, x, n, n, 7), first, n, 7, 20));
    const Values out = dense_product(dense_product(adjacency, hidden, n, n, 20), second, n, 20, 5);
    const Values mean = dense_product(Values(n, 1.0 / static_cast<double>(n)), out, 1, n, 5);
    features.insert(features.end(), x.begin(), x.end());
    expected.insert(expected.end(), mean.begin(), mean.end());
  }

  const GraphBatch batch = batch_graphs(graphs);
  EXPECT_EQ((Ids{batch.nodes.count(), batch.graph.num_nodes(), batch.graph.num_edges()}), (Ids{188, 3371, 7442}));
  const Graph graph = add_self_loops(batch.graph);
  const Array norm = gcn_norm(graph);
  const auto convolve = [&](const Values& x, const Values& weights, int64_t in, int64_t out) {
    return dense_product(doubles_of(spmm(graph, placed_matrix(x, in), {.weights = norm})), weights, 3371, in, out);
  };
  const Values out = convolve(rectified(convolve(features, first, 7, 20)), second, 20, 5);
  EXPECT_TRUE(are_close(readout(batch.nodes, placed_matrix(out, 5), {Reduce::kMean}), expected, 2e-6));
}

/// out = own rows * own + mean of the neighbours' rows * neighbours.
class SageLayer {
 public:
  SageLayer(int64_t in, int64_t out)
      : in_(in), out_(out), own_(random_values(in * out, in)), neighbours_(random_values(in * out, out)) {}

  Values forward(const Graph& block, const Values& rows) {
    const int64_t nodes = block.num_nodes();
    own_rows_.assign(rows.begin(), rows.begin() + nodes * in_);
    means_ = doubles_of(spmm(block, placed_matrix(rows, in_), {Reduce::kMean}));
    return plus(dense_product(own_rows_, own_, nodes, in_, out_), dense_product(means_, neighbours_, nodes, in_, out_),
                1);
  }

  /// Takes a step, and returns the gradient by the rows.
  Values backward(const Graph& block, const Values& grad) {
    const int64_t nodes = block.num_nodes();
    const Array means_grad = placed_matrix(dense_product(grad, transposed(neighbours_, in_), nodes, out_, in_), in_);
    Values rows_grad = plus(doubles_of(spmm_rows_grad(block, {}, means_grad, {Reduce::kMean})),
                            dense_product(grad, transposed(own_, in_), nodes, out_, in_), 1);
    own_ = plus(own_, dense_product(transposed(own_rows_, nodes), grad, in_, nodes, out_), -kRate);
    neighbours_ = plus(neighbours_, dense_product(transposed(means_, nodes), grad, in_, nodes, out_), -kRate);
    return rows_grad;
  }

 private:
  static constexpr double kRate = 0.2;

  static Values plus(Values sum, const Values& prefix, double factor) {
    for (size_t i = 0; i < prefix.size(); ++i) sum.at(i) += factor * prefix[i];
    return sum;
  }

  int64_t in_;
  int64_t out_;
  Values own_;
  Values neighbours_;
  Values own_rows_;
  Values means_;
};

/// The sum of each epoch's losses.
Values train_sage(DType id_type) {
  const Ids src = random_ids(500, 100, 1);
  const Ids dst = random_ids(500, 100, 2);
  std::set<std::pair<int64_t, int64_t>> edges;
  for (size_t i = 0; i < src.size(); ++i) edges.emplace(src[i], dst[i]);
  Loader loader(graph_of(src, dst, 100, id_type).to(target()),
                MemoryFeature::create(placed_matrix(random_values(1000), 10)), typed_ids(ids_from(0, 100), id_type),
                {.fanouts = {10, 10}, .batch_size = 32, .labels = random_ids(100, 5, 3), .gather = true});
  SageLayer first(10, 16);
  SageLayer second(16, 5);
  Values losses(50);
  for (double& loss : losses) {
    for (const Batch& batch : loader) {
      const Ids nodes = ids_of(batch.input_nodes);
      for (const Graph& block : batch.blocks) {
        const EdgeList drawn = EdgeList::of(block);
        for (int64_t e = 0; e < drawn.size(); ++e)
          EXPECT_TRUE(edges.contains({nodes[drawn.src[e]], nodes[drawn.dst[e]]}));
      }
      const Values hidden = rectified(first.forward(batch.blocks[0], doubles_of(batch.features)));
      Values grad = second.forward(batch.blocks[1], hidden);
      const Ids labels = ids_of(batch.labels);
      for (size_t seed = 0; seed < labels.size(); ++seed) {
        const std::span logits(grad.data() + 5 * seed, 5);
        double total = 0;
        for (double& logit : logits) total += logit = std::exp(logit);
        loss -= std::log(logits[labels[seed]] / total);
        logits[labels[seed]] -= total;
        for (double& logit : logits) logit /= total * 32;
      }
      grad = second.backward(batch.blocks[1], grad);
      for (size_t i = 0; i < grad.size(); ++i) grad[i] *= hidden[i] > 0 ? 1 : 0;
      first.backward(batch.blocks[0], grad);
    }
  }
  return losses;
}

TEST(Training, GraphSageHasTheSameLossesWithInt32AndInt64Ids) {
  const Values losses = train_sage(kInt32);
  EXPECT_EQ(losses, train_sage(kInt64));
  EXPECT_LT(losses.back(), losses.front() / 3);
}

}  // namespace
}  // namespace featcache::test
