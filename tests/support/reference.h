// Plain versions of the operations, in double, and the means to compare with them.
#pragma once

#include <functional>

#include "support/graphs.h"

namespace featcache::test {

using Values = std::vector<double>;

inline constexpr DType kFloatTypes[] = {kFloat16, kBFloat16, kFloat32, kFloat64};
inline constexpr Reduce kReductions[] = {Reduce::kSum, Reduce::kMean, Reduce::kMax, Reduce::kMin};

/// Choices that are the same in every run.
class Dice {
 public:
  explicit Dice(uint64_t seed) : key_(seed) {}

  uint64_t word();
  /// From `low` to `high`, inclusive.
  int64_t between(int64_t low, int64_t high);
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// Multiples of 1/32 in [-1, 1]. Every float type holds them, and float32 holds sums of their products.
  Values coarse(int64_t count);

 private:
  uint64_t key_;
  uint64_t count_ = 0;
};

/// Edges in the order of their numbers.
struct EdgeList {
  Ids src;
  Ids dst;
  int64_t sources = 0;
  int64_t nodes = 0;

  /// In any order, with repeats, and with some nodes left out.
  static EdgeList random(Dice& dice, int64_t sources, int64_t nodes, int64_t edges);
  /// By destination, with these degrees.
  static EdgeList with_degrees(Dice& dice, int64_t sources, const Ids& degrees);
  static EdgeList of(const Graph& graph);

  [[nodiscard]] int64_t size() const { return std::ssize(src); }
  [[nodiscard]] Graph graph(Placement where, DType id_type = kInt64) const;
  bool operator==(const EdgeList&) const = default;
};

/// (rows x inner) times (inner x columns).
Values dense_product(const Values& left, const Values& right, int64_t rows, int64_t inner, int64_t columns);

struct Aggregated {
  Values out;
  Values rows_grad;
  Values weights_grad;
};
/// `weights` has `heads` values per edge, or none. Sums and means go through dense adjacency matrices.
Aggregated aggregate(const EdgeList& edges, const Values& rows, int64_t width, const Values& weights, int64_t heads,
                     Reduce reduce, const Values& grad);
Values softmax_by_node(const EdgeList& edges, const Values& scores, int64_t heads);

struct Cloud {
  Values points;
  int64_t dimensions = 0;
  /// Empty for a single example.
  Ids batch = {};
};
enum class Self { kOrdinary, kNever, kFirst };
/// Sorts all distances, computed as knn.h says.
EdgeList brute_force_knn(const Cloud& x, const Cloud& y, int64_t k, Self self, DType dtype);

/// Whether each value is the expected one after rounding to its dtype, give or take `slack`.
testing::AssertionResult are_close(const ArrayView& actual, const Values& expected, double slack = 0);
/// Whether `grad` is the gradient of dot(function(x), weights) at `x`, by central differences.
testing::AssertionResult is_gradient(const ArrayView& grad, const std::function<Array(const Values&)>& function,
                                     const Values& x, const Values& weights);

}  // namespace featcache::test
