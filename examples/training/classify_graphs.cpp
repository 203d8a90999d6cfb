// Classifies small graphs with three sum layers and a sum readout, under 10-fold cross-validation.
//
//     featcache import DATASET --from TU_FOLDER
//     classify_graphs DATASET [--seeds N] [--epochs N] [--device cpu|cuda:N]
#include <algorithm>
#include <numeric>
#include <set>

#include "dense.h"
#include "experiment.h"

namespace training {
namespace {

struct Molecule {
  fc::Graph graph;
  Matrix features;
  int64_t label;
};

/// The dataset holds its graphs side by side.
std::vector<Molecule> read_molecules(const std::string& folder) {
  const fc::Dataset data = fc::Dataset::open(folder);
  if (!data.features || !data.graph_ids || !data.graph_labels)
    throw fc::ValueError(folder + " needs features, and several graphs with a label each");
  const Matrix features = to_matrix(data.features->read());
  const std::vector<int64_t> labels = to_integers(*data.graph_labels);
  const std::vector<int64_t> starts = to_integers(fc::Segments::from_ids(*data.graph_ids, labels.size()).offsets());
  const std::vector<int64_t> indptr = to_integers(data.graph.indptr());
  const std::vector<int64_t> indices = to_integers(data.graph.indices());
  const std::set<int64_t> classes(labels.begin(), labels.end());

  std::vector<Molecule> molecules;
  for (size_t i = 0; i < labels.size(); ++i) {
    const int64_t first = starts[i];
    const int64_t nodes = starts[i + 1] - first;
    std::vector<int64_t> sources;
    std::vector<int64_t> destinations;
    for (int64_t node = 0; node < nodes; ++node) {
      for (int64_t edge = indptr[first + node]; edge < indptr[first + node + 1]; ++edge) {
        sources.push_back(indices.at(edge) - first);
        destinations.push_back(node);
      }
    }
    molecules.push_back({fc::Graph::from_edges(sources, destinations, nodes), features.middleRows(first, nodes),
                         std::distance(classes.begin(), classes.find(labels[i]))});
  }
  return molecules;
}

struct Molecules {
  /// With self loops.
  fc::Graph graph;
  fc::Segments nodes;
  Matrix features;
  std::vector<int64_t> labels;
};

Molecules make_batch(const std::vector<Molecule>& data, std::span<const int64_t> members, fc::Placement where) {
  std::vector<fc::Graph> graphs;
  for (const int64_t member : members) graphs.push_back(data[member].graph);
  const fc::GraphBatch joined = fc::batch_graphs(graphs);
  Molecules batch{fc::add_self_loops(joined.graph.to(where)),
                  joined.nodes.to(where),
                  Matrix(joined.graph.num_nodes(), data[0].features.cols()),
                  {}};
  for (int64_t row = 0; const int64_t member : members) {
    const Molecule& molecule = data[member];
    batch.features.middleRows(row, molecule.features.rows()) = molecule.features;
    batch.labels.push_back(molecule.label);
    row += molecule.features.rows();
  }
  return batch;
}

class Classifier {
 public:
  Classifier(int64_t features, int64_t classes, Random& random) : random_(random), head_(kWidth, classes, random) {
    for (const int64_t inputs : {features, kWidth, kWidth}) layers_.push_back({Linear(inputs, kWidth, random), {}, {}});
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
  const std::vector<Molecule> data = read_molecules(experiment.data);
  const int64_t classes = std::ranges::max(data, {}, &Molecule::label).label + 1;
  Random random(experiment.seed);
  // Dealing the graphs out by class gives each fold the same mix.
  std::vector<int64_t> shuffled(data.size());
  std::iota(shuffled.begin(), shuffled.end(), 0);
  std::ranges::shuffle(shuffled, random);
  std::vector<int64_t> order;
  for (int64_t label = 0; label < classes; ++label)
    std::ranges::copy_if(shuffled, std::back_inserter(order),
                         [&](int64_t graph) { return data[graph].label == label; });

  int64_t correct = 0;
  for (int64_t fold = 0; fold < std::min(kFolds, std::ssize(order)); ++fold) {
    std::vector<int64_t> train;
    std::vector<int64_t> test;
    for (int64_t i = 0; i < std::ssize(order); ++i) (i % kFolds == fold ? test : train).push_back(order[i]);
    Classifier model(data[0].features.cols(), classes, random);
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
