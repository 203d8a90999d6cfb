#include "support/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/portable.h"

namespace featcache::test {

uint64_t Dice::word() { return random_word(mix(key_), count_++); }

int64_t Dice::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(scale_to(word(), high - low + 1));
}

Values Dice::coarse(int64_t count) {
  Values values(count);
  for (double& value : values) value = static_cast<double>(between(-32, 32)) / 32;
  return values;
}

EdgeList EdgeList::random(Dice& dice, int64_t sources, int64_t nodes, int64_t edges) {
  EdgeList list{{}, {}, sources, nodes};
  for (int64_t edge = 0; edge < edges; ++edge) {
    list.src.push_back(dice.between(0, sources - 1));
    list.dst.push_back(dice.between(0, dice.between(0, nodes - 1)));
  }
  return list;
}

EdgeList EdgeList::with_degrees(Dice& dice, int64_t sources, const Ids& degrees) {
  EdgeList list{{}, {}, sources, std::ssize(degrees)};
  for (int64_t node = 0; node < list.nodes; ++node) list.dst.insert(list.dst.end(), degrees[node], node);
  list.src = random_ids(std::ssize(list.dst), sources, dice.word());
  return list;
}

EdgeList EdgeList::of(const Graph& graph) {
  EdgeList list{Ids(graph.num_edges(), -1), Ids(graph.num_edges(), -1), graph.num_sources(), graph.num_nodes()};
  const Ids indptr = ids_of(graph.indptr());
  const Ids indices = ids_of(graph.indices());
  const std::optional<Array>& edge_ids = graph.edge_ids();
  const Ids numbers = edge_ids ? ids_of(*edge_ids) : ids_from(0, graph.num_edges());
  for (int64_t node = 0; node < list.nodes; ++node) {
    for (int64_t at = indptr[node]; at < indptr[node + 1]; ++at) {
      list.src.at(numbers.at(at)) = indices[at];
      list.dst.at(numbers.at(at)) = node;
    }
  }
  return list;
}

Graph EdgeList::graph(Placement where, DType id_type) const {
  Ids pairs = src;
  pairs.insert(pairs.end(), dst.begin(), dst.end());
  return Graph::from_pairs(reshaped(typed_ids(pairs, id_type), {2, size()}), nodes, sources).to(where);
}

Values dense_product(const Values& left, const Values& right, int64_t rows, int64_t inner, int64_t columns) {
  Values product(rows * columns);
  for (int64_t i = 0; i < rows * inner; ++i) {
    for (int64_t column = 0; column < columns; ++column)
      product[i / inner * columns + column] += left.at(i) * right.at(i % inner * columns + column);
  }
  return product;
}

Aggregated aggregate(const EdgeList& edges, const Values& rows, int64_t width, const Values& weights, int64_t heads,
                     Reduce reduce, const Values& grad) {
  Aggregated result{Values(edges.nodes * width), Values(rows.size()), Values(weights.size())};
  Values degrees(edges.nodes);
  for (const int64_t node : edges.dst) ++degrees[node];
  const bool extreme = reduce == Reduce::kMax || reduce == Reduce::kMin;
  for (int64_t column = 0; column < width; ++column) {
    const int64_t head = column / (width / heads);
    const auto weight = [&](int64_t edge) { return weights.empty() ? 1 : weights[edge * heads + head]; };
    const auto message = [&](int64_t edge) { return weight(edge) * rows[edges.src[edge] * width + column]; };
    Ids winners(edges.nodes, -1);
    for (int64_t edge = 0; extreme && edge < edges.size(); ++edge) {
      int64_t& winner = winners[edges.dst[edge]];
      if (winner < 0 || (reduce == Reduce::kMax ? message(edge) > message(winner) : message(edge) < message(winner)))
        winner = edge;
    }
    Values adjacency(edges.nodes * edges.sources);
    for (int64_t edge = 0; edge < edges.size(); ++edge) {
      const int64_t node = edges.dst[edge];
      if (extreme && winners[node] != edge) continue;
      adjacency[node * edges.sources + edges.src[edge]] += weight(edge);
      if (weights.empty()) continue;
      result.weights_grad[edge * heads + head] += rows[edges.src[edge] * width + column] * grad[node * width + column] /
                                                  (reduce == Reduce::kMean ? degrees[node] : 1);
    }
    for (int64_t node = 0; node < edges.nodes; ++node) {
      const double divisor = reduce == Reduce::kMean ? std::max(degrees[node], 1.0) : 1;
      for (int64_t source = 0; source < edges.sources; ++source) {
        const double entry = adjacency[node * edges.sources + source];
        result.out[node * width + column] += entry * rows[source * width + column];
        result.rows_grad[source * width + column] += entry * grad[node * width + column] / divisor;
      }
      result.out[node * width + column] /= divisor;
    }
  }
  return result;
}

Values softmax_by_node(const EdgeList& edges, const Values& scores, int64_t heads) {
  Values totals(edges.nodes * heads);
  Values result(scores.size());
  const auto total = [&](size_t i) -> double& { return totals[edges.dst[i / heads] * heads + i % heads]; };
  for (size_t i = 0; i < scores.size(); ++i) total(i) += std::exp(scores[i]);
  for (size_t i = 0; i < scores.size(); ++i) result[i] = std::exp(scores[i]) / total(i);
  return result;
}

namespace {

template <class Float>
double squared_distance(const double* a, const double* b, int64_t dimensions) {
  Float sum = 0;
  for (int64_t d = 0; d < dimensions; ++d) {
    const Float difference = static_cast<Float>(a[d]) - static_cast<Float>(b[d]);
    const volatile Float square = difference * difference;  // Or it might be fused with the addition.
    sum += square;
  }
  return sum;
}

}  // namespace

EdgeList brute_force_knn(const Cloud& x, const Cloud& y, int64_t k, Self self, DType dtype) {
  const int64_t dimensions = x.dimensions;
  EdgeList result{{}, {}, std::ssize(x.points) / dimensions, std::ssize(y.points) / dimensions};
  const auto distance = dtype == kFloat64 ? squared_distance<double> : squared_distance<float>;
  std::vector<std::pair<double, int64_t>> found;
  for (int64_t centre = 0; centre < result.nodes; ++centre) {
    found.clear();
    for (int64_t point = 0; point < result.sources; ++point) {
      if (!x.batch.empty() && x.batch[point] != y.batch[centre]) continue;
      if (point != centre || self == Self::kOrdinary) {
        found.emplace_back(distance(&x.points[point * dimensions], &y.points[centre * dimensions], dimensions), point);
      } else if (self == Self::kFirst) {
        found.emplace_back(-1, point);
      }
    }
    const auto end = found.begin() + std::min(k, std::ssize(found));
    std::partial_sort(found.begin(), end, found.end());
    for (auto neighbour = found.begin(); neighbour != end; ++neighbour) result.src.push_back(neighbour->second);
    result.dst.resize(result.src.size(), centre);
  }
  return result;
}

testing::AssertionResult are_close(const ArrayView& actual, const Values& expected, double slack) {
  const DType dtype = actual.dtype();
  const double relative = dtype == kBFloat16 ? 0x1p-8 : dtype == kFloat16 ? 0x1p-11 : dtype == kFloat32 ? 0x1p-24 : 0;
  const double subnormal = dtype == kFloat16 ? 0x1p-25 : 0;
  const Values values = doubles_of(actual);
  if (values.size() != expected.size())
    return testing::AssertionFailure() << values.size() << " values, and not " << expected.size();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    if (!std::isfinite(expected[i]) ||
        !(std::abs(values[i] - expected[i]) <= std::abs(expected[i]) * relative + subnormal + slack))
      return testing::AssertionFailure() << "value " << i << " is " << values[i] << ", and not " << expected[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_gradient(const ArrayView& grad, const std::function<Array(const Values&)>& function,
                                     const Values& x, const Values& weights) {
  constexpr double kStep = 1e-6;
  const auto loss = [&](size_t i, double step) {
    Values moved = x;
    moved[i] += step;
    const Values result = doubles_of(function(moved));
    EXPECT_EQ(result.size(), weights.size());
    return std::inner_product(result.begin(), result.end(), weights.begin(), 0.0);
  };
  Values slopes;
  for (size_t i = 0; i < x.size(); ++i) slopes.push_back((loss(i, kStep) - loss(i, -kStep)) / (2 * kStep));
  if (std::ranges::all_of(slopes, [](double slope) { return std::abs(slope) < 1e-3; }))
    return testing::AssertionFailure() << "the function is flat, so the test shows nothing";
  return are_close(grad, slopes, 1e-7);
}

}  // namespace featcache::test
