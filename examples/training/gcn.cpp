// A two-layer GCN on a whole graph, with the settings of Kipf and Welling (2017).
//
//     gcn DATASET [--seeds N] [--epochs N] [--device cpu|cuda:N]
#include <algorithm>

#include "dense.h"
#include "experiment.h"

namespace training {
namespace {

/// Bags of words are mostly zeros. As a graph from columns to rows, their product with a matrix is an SpMM too.
struct SparseFeatures {
  fc::Graph entries;
  /// A column. Each row's values add up to 1.
  Matrix values;
};

SparseFeatures sparse_features(const Matrix& dense, fc::Placement where) {
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> columns;
  std::vector<float> values;
  for (int64_t row = 0; row < dense.rows(); ++row) {
    const float total = dense.row(row).cwiseAbs().sum();
    for (int64_t column = 0; column < dense.cols(); ++column) {
      if (dense(row, column) == 0) continue;
      columns.push_back(column);
      values.push_back(dense(row, column) / total);
    }
    offsets.push_back(std::ssize(columns));
  }
  return {fc::Graph::from_csc(std::move(offsets), std::move(columns), dense.cols()).to(where),
          Eigen::Map<const Matrix>(values.data(), std::ssize(values), 1)};
}

class Gcn {
 public:
  Gcn(const fc::Dataset& data, int64_t classes, const Experiment& experiment)
      : device_(experiment.device),
        random_(experiment.seed),
        graph_(fc::add_self_loops(data.graph.to(device_), {.only_missing = true}).without_edge_ids()),
        norm_(fc::gcn_norm(graph_)),
        features_(sparse_features(to_matrix(data.features->read()), device_)),
        first_(features_.entries.num_sources(), kHidden, random_),
        second_(kHidden, classes, random_) {}

  Matrix forward(float drop_chance) {
    kept_values_ = dropout(features_.values, drop_chance, random_);
    const fc::Array projected =
        fc::spmm(features_.entries, place(first_.value(), device_), {.weights = place(kept_values_, device_)});
    const Matrix hidden = to_matrix(fc::spmm(graph_, projected, {.weights = norm_}));
    const Matrix active = activation_.forward(hidden, drop_chance, random_);
    return second_.forward(to_matrix(fc::spmm(graph_, place(active, device_), {.weights = norm_})));
  }

  void learn(const Matrix& logits_grad) {
    const Matrix spread_grad = second_.input_grad(logits_grad);
    const Matrix hidden_grad = activation_.backward(to_matrix(convolution_grad(spread_grad)));
    const fc::Array first_grad = fc::spmm_rows_grad(features_.entries, {}, convolution_grad(hidden_grad),
                                                    {.weights = place(kept_values_, device_)});
    first_.step(to_matrix(first_grad), {.weight_decay = 5e-4F});
    second_.step(logits_grad, {});
  }

 private:
  static constexpr int64_t kHidden = 16;

  [[nodiscard]] fc::Array convolution_grad(const Matrix& grad) const {
    return fc::spmm_rows_grad(graph_, {}, place(grad, device_), {.weights = norm_});
  }

  fc::Placement device_;
  Random random_;
  fc::Graph graph_;
  fc::Array norm_;
  SparseFeatures features_;
  Matrix kept_values_;
  Parameter first_;
  Activation activation_;
  Linear second_;
};

/// The test accuracy after the epoch with the lowest validation loss, or after the last if there is no such split.
double train_gcn(const Experiment& experiment) {
  const fc::Dataset data = open_labelled(experiment.data);
  const std::vector<int64_t> labels = to_integers(data.labels.value_or(fc::Array()));
  Gcn model(data, std::ranges::max(labels) + 1, experiment);
  double best_loss = INFINITY;
  int64_t correct = 0;
  for (int64_t epoch = 0; epoch < experiment.epochs; ++epoch) {
    model.learn(score(model.forward(0.5F), labels, to_integers(data.train)).grad);
    const Matrix logits = model.forward(0);
    if (const double loss = score(logits, labels, to_integers(data.valid)).loss; loss <= best_loss) {
      best_loss = loss;
      correct = score(logits, labels, to_integers(data.test)).correct;
    }
  }
  return static_cast<double>(correct) / static_cast<double>(data.test.size());
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) { return training::run_experiments(argc, argv, 200, training::train_gcn); }
