// The dense half of a trainer, which featcache leaves to its user: here Eigen on the CPU, with gradients by hand.
#pragma once

#include <featcache/featcache.h>

#include <Eigen/Core>
#include <random>
#include <span>
#include <vector>

namespace training {

namespace fc = featcache;

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Random = std::mt19937_64;

/// The matrix for featcache: borrowed on the CPU, and copied to a device.
fc::Array place(const Matrix& matrix, fc::Placement where);
/// A copy of float32 rows, wherever they lie.
Matrix to_matrix(const fc::Array& rows);
/// A copy of int32 or int64 values, wherever they lie.
std::vector<int64_t> to_integers(const fc::Array& values);

struct Adam {
  float rate = 0.01F;
  float weight_decay = 0;
};

class Parameter {
 public:
  explicit Parameter(Matrix initial);
  /// Glorot's uniform initialisation.
  Parameter(int64_t rows, int64_t columns, Random& random);

  [[nodiscard]] const Matrix& value() const { return value_; }
  void step(const Matrix& grad, const Adam& adam);

 private:
  Matrix value_;
  Matrix mean_;
  Matrix mean_square_;
  float steps_ = 0;
};

class Linear {
 public:
  Linear(int64_t inputs, int64_t outputs, Random& random);

  Matrix forward(Matrix input);
  /// The gradient by the last input. Call it before `step`.
  [[nodiscard]] Matrix input_grad(const Matrix& grad) const;
  void step(const Matrix& grad, const Adam& adam);

 private:
  Parameter weights_;
  Parameter bias_;
  Matrix input_;
};

/// Batch normalisation, without a learnt scale or shift.
class Standardiser {
 public:
  /// In training it uses the batch's own statistics, and otherwise their running averages.
  Matrix forward(const Matrix& input, bool training);
  [[nodiscard]] Matrix backward(const Matrix& grad) const;

 private:
  using Row = Eigen::Array<float, 1, Eigen::Dynamic>;

  Row mean_;
  Row variance_;
  Row scale_;
  Matrix output_;
};

/// Zeroes each element by chance, and scales the others up to match.
Matrix dropout(Matrix values, float chance, Random& random);

/// ReLU, and then dropout.
class Activation {
 public:
  Matrix forward(const Matrix& input, float drop_chance, Random& random);
  [[nodiscard]] Matrix backward(const Matrix& grad) const;

 private:
  Matrix slopes_;
};

struct Score {
  /// The mean cross-entropy, and its gradient by the logits.
  double loss = 0;
  Matrix grad;
  int64_t correct = 0;
};

/// Over the listed rows of `logits`. `labels` has one for each row, listed or not.
Score score(const Matrix& logits, std::span<const int64_t> labels, std::span<const int64_t> rows);
Score score(const Matrix& logits, std::span<const int64_t> labels);

}  // namespace training
