// Classifies small graphs with three sum layers and a sum readout, under 10-fold cross-validation.
//
//     classify_graphs TU_FOLDER [--seeds N] [--epochs N] [--device cpu|cuda:N]
#include <algorithm>
#include <numeric>

#include "dense.h"
#include "experiment.h"
#include "tu_dataset.h"

namespace training {
namespace {

struct Molecules {
  /// With self loops.
  fc::Graph graph;
  fc::Segments nodes;
  /// One-hot.
  Matrix features;
  std::vector<int64_t> labels;
};

Molecules make_batch(const TuDataset& data, std::span<const int64_t> members, fc::Placement where) {
  Molecules batch;
  std::vector<fc::Graph> graphs;
  std::vector<int64_t> kinds;
  for (const int64_t member : members) {
    graphs.push_back(data.graphs[member]);
    kinds.insert(kinds.end(), data.node_kinds[member].begin(), data.node_kinds[member].end());
    batch.labels.push_back(data.classes[member]);
  }
  const fc::GraphBatch joined = fc::batch_graphs(graphs);
  batch.graph = fc::add_self_loops(joined.graph.to(where));
  batch.nodes = joined.nodes.to(where);
  batch.features = Matrix::Zero(std::ssize(kinds), data.num_node_kinds);
  for (int64_t node = 0; node < std::ssize(kinds); ++node) batch.features(node, kinds[node]) = 1;
  return batch;
}

class Classifier {
 public:
  Classifier(const TuDataset& data, Random& random) : random_(random), head_(kWidth, data.num_classes, random) {
    for (const int64_t inputs : {data.num_node_kinds, kWidth, kWidth})
      layers_.push_back({Linear(inputs, kWidth, random), {}, {}});
  }

  Matrix forward(const Molecules& batch, bool training) {
    const fc::Placement where = batch.graph.placement();
    Matrix hidden = batch.features;
    for (Layer& layer : layers_) {
      const Matrix sums = to_matrix(fc::spmm(batch.graph, place(hidden, where)));
      hidden = layer.activation.forward(layer.standardiser.forward(layer.linear.forward(sums), training), 0, random_);
    }
    return head_.forward(to_matrix(fc::readout(batch.nodes, place(hidden, where))));
  }

  void learn(const Molecules& batch, const Matrix& logits_grad, const Adam& adam) {
    const fc::Placement where = batch.graph.placement();
    Matrix grad = to_matrix(fc::readout_grad(batch.nodes, {}, place(head_.input_grad(logits_grad), where)));
    head_.step(logits_grad, adam);
    for (auto layer = layers_.rbegin(); layer != layers_.rend(); ++layer) {
      const Matrix linear_grad = layer->standardiser.backward(layer->activation.backward(grad));
      grad = to_matrix(fc::spmm_rows_grad(batch.graph, {}, place(layer->linear.input_grad(linear_grad), where)));
      layer->linear.step(linear_grad, adam);
    }
  }

 private:
  static constexpr int64_t kWidth = 32;

  struct Layer {
    Linear linear;
    Standardiser standardiser;
    Activation activation;
  };

  Random& random_;
  std::vector<Layer> layers_;
  Linear head_;
};

/// Each graph is tested once, by a model that never saw it, after that model's last epoch.
double cross_validate(const Experiment& experiment) {
  constexpr int64_t kFolds = 10;
  constexpr size_t kBatchSize = 32;
  const TuDataset data = read_tu_dataset(experiment.data);
  Random random(experiment.seed);
  // Dealing the graphs out by class gives each fold the same mix.
  std::vector<int64_t> shuffled(data.graphs.size());
  std::iota(shuffled.begin(), shuffled.end(), 0);
  std::ranges::shuffle(shuffled, random);
  std::vector<int64_t> order;
  for (int64_t label = 0; label < data.num_classes; ++label)
    std::ranges::copy_if(shuffled, std::back_inserter(order),
                         [&](int64_t graph) { return data.classes[graph] == label; });

  int64_t correct = 0;
  for (int64_t fold = 0; fold < std::min(kFolds, std::ssize(order)); ++fold) {
    std::vector<int64_t> train;
    std::vector<int64_t> test;
    for (int64_t i = 0; i < std::ssize(order); ++i) (i % kFolds == fold ? test : train).push_back(order[i]);
    Classifier model(data, random);
    for (int64_t epoch = 0; epoch < experiment.epochs; ++epoch) {
      const Adam adam{.rate = 0.01F * (1 - static_cast<float>(epoch) / static_cast<float>(experiment.epochs))};
      std::ranges::shuffle(train, random);
      for (size_t first = 0; first < train.size(); first += kBatchSize) {
        const Molecules batch = make_batch(
            data, std::span(train).subspan(first, std::min(kBatchSize, train.size() - first)), experiment.device);
        model.learn(batch, score(model.forward(batch, true), batch.labels).grad, adam);
      }
    }
    const Molecules batch = make_batch(data, test, experiment.device);
    correct += score(model.forward(batch, false), batch.labels).correct;
  }
  return static_cast<double>(correct) / static_cast<double>(order.size());
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) { return training::run_experiments(argc, argv, 50, training::cross_validate); }
