#include "dense.h"

#include <cmath>
#include <numeric>

namespace training {
namespace {

float uniform(Random& random) { return static_cast<float>(random() >> 40) * 0x1p-24F; }

}  // namespace

fc::Array place(const Matrix& matrix, fc::Placement where) {
  return fc::Array::borrow(fc::ArrayView(matrix.data(), fc::kFloat32, {matrix.rows(), matrix.cols()})).to(where);
}

Matrix to_matrix(const fc::Array& rows) {
  if (rows.shape().size() != 2) throw fc::ValueError("the examples take features of one dimension");
  return Eigen::Map<const Matrix>(rows.to("cpu").values<float>().data(), rows.shape()[0], rows.shape()[1]);
}

std::vector<int64_t> to_integers(const fc::Array& values) {
  const fc::Array on_host = values.to("cpu");
  const auto copy = [](auto from) { return std::vector<int64_t>(from.begin(), from.end()); };
  return values.dtype() == fc::kInt32 ? copy(on_host.values<int32_t>()) : copy(on_host.values<int64_t>());
}

Parameter::Parameter(Matrix initial)
    : value_(std::move(initial)), mean_(Matrix::Zero(value_.rows(), value_.cols())), mean_square_(mean_) {}

Parameter::Parameter(int64_t rows, int64_t columns, Random& random) : Parameter(Matrix(rows, columns)) {
  const float limit = std::sqrt(6.0F / static_cast<float>(rows + columns));
  for (float& value : std::span(value_.data(), value_.size())) value = (2 * uniform(random) - 1) * limit;
}

void Parameter::step(const Matrix& grad, const Adam& adam) {
  constexpr float kMeanMemory = 0.9F;
  constexpr float kSquareMemory = 0.999F;
  ++steps_;
  const Matrix decayed = grad + adam.weight_decay * value_;
  mean_ = kMeanMemory * mean_ + (1 - kMeanMemory) * decayed;
  mean_square_ = kSquareMemory * mean_square_ + (1 - kSquareMemory) * decayed.cwiseAbs2();
  value_.array() -= adam.rate / (1 - std::pow(kMeanMemory, steps_)) * mean_.array() /
                    ((mean_square_.array() / (1 - std::pow(kSquareMemory, steps_))).sqrt() + 1e-8F);
}

Linear::Linear(int64_t inputs, int64_t outputs, Random& random)
    : weights_(inputs, outputs, random), bias_(Matrix::Zero(1, outputs)) {}

Matrix Linear::forward(Matrix input) {
  input_ = std::move(input);
  Matrix output = input_ * weights_.value();
  output.rowwise() += bias_.value().row(0);
  return output;
}

Matrix Linear::input_grad(const Matrix& grad) const { return grad * weights_.value().transpose(); }

void Linear::step(const Matrix& grad, const Adam& adam) {
  weights_.step(input_.transpose() * grad, adam);
  bias_.step(grad.colwise().sum(), adam);
}

Matrix Standardiser::forward(const Matrix& input, bool training) {
  Row mean = mean_;
  Row variance = variance_;
  if (const bool first = mean_.size() == 0; training || first) {
    mean = input.colwise().mean();
    variance = (input.array().rowwise() - mean).square().colwise().mean();
    mean_ = first ? mean : Row(0.9F * mean_ + 0.1F * mean);
    variance_ = first ? variance : Row(0.9F * variance_ + 0.1F * variance);
  }
  scale_ = (variance + 1e-5F).rsqrt();
  output_ = (input.array().rowwise() - mean).rowwise() * scale_;
  return output_;
}

Matrix Standardiser::backward(const Matrix& grad) const {
  const Row mean = grad.colwise().mean();
  const Row slope = grad.cwiseProduct(output_).colwise().mean();
  return ((grad.array().rowwise() - mean) - output_.array().rowwise() * slope).rowwise() * scale_;
}

Matrix dropout(Matrix values, float chance, Random& random) {
  if (chance == 0) return values;
  for (float& value : std::span(values.data(), values.size())) {
    if (value != 0) value *= static_cast<float>(uniform(random) >= chance) / (1 - chance);
  }
  return values;
}

Matrix Activation::forward(const Matrix& input, float drop_chance, Random& random) {
  slopes_ = dropout((input.array() > 0).cast<float>(), drop_chance, random);
  return input.cwiseProduct(slopes_);
}

Matrix Activation::backward(const Matrix& grad) const { return grad.cwiseProduct(slopes_); }

Score score(const Matrix& logits, std::span<const int64_t> labels, std::span<const int64_t> rows) {
  Score result{.grad = Matrix::Zero(logits.rows(), logits.cols())};
  const auto count = static_cast<float>(rows.size());
  for (const int64_t row : rows) {
    if (row < 0 || row >= logits.rows()) throw fc::IndexError("there is no node " + std::to_string(row));
    const int64_t label = labels[row];
    if (label < 0) throw fc::ValueError("a node of the split has the label " + std::to_string(label));
    Eigen::Index best = 0;
    const float peak = logits.row(row).maxCoeff(&best);
    Eigen::RowVectorXf chances = (logits.row(row).array() - peak).exp();
    result.loss += (std::log(chances.sum()) + peak - logits(row, label)) / count;
    result.correct += best == label ? 1 : 0;
    chances /= chances.sum();
    chances[label] -= 1;
    result.grad.row(row) += chances / count;
  }
  return result;
}

Score score(const Matrix& logits, std::span<const int64_t> labels) {
  std::vector<int64_t> rows(labels.size());
  std::iota(rows.begin(), rows.end(), 0);
  return score(logits, labels, rows);
}

}  // namespace training
