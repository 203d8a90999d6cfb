// Mini-batch GraphSAGE with two mean layers. The features stay on the disk, and the first layer aggregates them where
// they lie in a cache.
//
//     graphsage DATASET [--seeds N] [--epochs N] [--device cpu|cuda:N]
#include <algorithm>
#include <iostream>
#include <numeric>

#include "dense.h"
#include "experiment.h"

namespace training {
namespace {

const fc::SpmmOptions kMean{.reduce = fc::Reduce::kMean};

/// The block with just an edge from each destination to itself. Its SpMM picks the destinations' own rows.
fc::Graph own_rows(const fc::Graph& block) {
  std::vector<int64_t> nodes(block.num_nodes() + 1);
  std::iota(nodes.begin(), nodes.end(), 0);
  return fc::Graph::from_csc(nodes, std::vector(nodes.begin(), nodes.end() - 1), block.num_sources())
      .to(block.placement());
}

/// Each destination's own row, and beside it the mean of its neighbours'.
Matrix own_and_mean(const fc::Graph& block, const fc::Rows& rows) {
  const Matrix own = to_matrix(fc::spmm(own_rows(block), rows));
  Matrix both(own.rows(), 2 * own.cols());
  both << own, to_matrix(fc::spmm(block, rows, kMean));
  return both;
}

class GraphSage {
 public:
  GraphSage(int64_t features, int64_t classes, uint64_t seed)
      : random_(seed), first_(2 * features, kHidden, random_), second_(2 * kHidden, classes, random_) {}

  Matrix forward(const fc::Batch& batch, float drop_chance) {
    const Matrix hidden = first_.forward(dropout(own_and_mean(batch.blocks[0], batch.lease), drop_chance, random_));
    const Matrix active = activation_.forward(hidden, drop_chance, random_);
    return second_.forward(own_and_mean(batch.blocks[1], place(active, batch.blocks[1].placement())));
  }

  void learn(const fc::Batch& batch, const Matrix& logits_grad) {
    const fc::Graph& block = batch.blocks[1];
    const Matrix both_grad = second_.input_grad(logits_grad);
    const Matrix mean_grad = both_grad.rightCols(kHidden);
    Matrix active_grad = to_matrix(fc::spmm_rows_grad(block, {}, place(mean_grad, block.placement()), kMean));
    active_grad.topRows(block.num_nodes()) += both_grad.leftCols(kHidden);
    first_.step(activation_.backward(active_grad), kAdam);
    second_.step(logits_grad, kAdam);
  }

 private:
  static constexpr int64_t kHidden = 32;
  static constexpr Adam kAdam{.weight_decay = 5e-4F};

  Random random_;
  Linear first_;
  Activation activation_;
  Linear second_;
};

/// The test accuracy after the last epoch, with every neighbour.
double train_graphsage(const Experiment& experiment) {
  const fc::Dataset data = open_labelled(experiment.data);
  const bool on_gpu = experiment.device.on_device();
  std::shared_ptr<fc::Feature> rows = fc::HostCache::create(data.features, "20%", {.pinned = on_gpu});
  if (on_gpu) rows = fc::GpuCache::create(rows, "10%", {.device = experiment.device.device});
  const fc::Graph graph = data.graph.to(experiment.device);
  const int64_t classes = std::ranges::max(to_integers(data.labels.value_or(fc::Array()))) + 1;
  GraphSage model(rows->row_shape()[0], classes, experiment.seed);

  fc::LoaderOptions options{.fanouts = {10, 10}, .batch_size = 64, .seed = experiment.seed};
  options.labels = data.labels;
  options.packed = experiment.packed;
  fc::Loader loader(graph, rows, data.train, options);
  for (int64_t epoch = 0; epoch < experiment.epochs; ++epoch) {
    for (const fc::Batch& batch : loader)
      model.learn(batch, score(model.forward(batch, 0.5F), to_integers(batch.labels)).grad);
  }

  int64_t correct = 0;
  for (const fc::Batch& batch : fc::Loader(graph, rows, data.test, {.fanouts = {-1, -1}, .labels = data.labels}))
    correct += score(model.forward(batch, 0), to_integers(batch.labels)).correct;
  for (const fc::TierStats& tier : rows->stats().tiers)
    std::cout << tier.name << ": " << tier.hits << " hits, " << tier.misses << " misses\n";
  return static_cast<double>(correct) / static_cast<double>(data.test.size());
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) { return training::run_experiments(argc, argv, 30, training::train_graphsage); }
