// The steps that prepare and finish the work of the kernels. See runtime/steps.h.
#pragma once

#include <cfloat>
#include <cmath>

#include "graph/adjacency.h"
#include "runtime/floats.h"

namespace featcache {

/// Writes edge weights in another order or type.
struct ListWeights {
  /// Without data all are 1.
  FloatTable from;
  int64_t heads = 1;
  /// The row of `from` for each row of `to`.
  IdSpan positions = {};
  /// If set, each weight is divided by its destination's degree in these offsets.
  const int64_t* mean_offsets = nullptr;
  IdSpan destinations = {};
  FloatTable to = {};

  FEATCACHE_HOST_DEVICE void operator()(int64_t edge) const {
    // The usual case is kept short, so that a CPU has many of its cache misses under way at once.
    if (from.data != nullptr && from.type == FloatType::kFloat32 && to.type == from.type && heads == 1 &&
        mean_offsets == nullptr)
      return to.store(edge, 0, from.load<float>(positions.or_position(edge)));
    const int64_t* range = mean_offsets != nullptr ? mean_offsets + destinations[edge] : nullptr;
    for (int64_t head = 0; head < heads; ++head) {
      const double weight = from.data != nullptr ? from.load(positions.or_position(edge), head) : 1;
      to.store(edge, head, range != nullptr ? weight / static_cast<double>(range[1] - range[0]) : weight);
    }
  }
};

/// For each edge, under its number: its destination, and its position in the graph.
struct ListEdgesByNumber {
  IdSpan edge_ids;
  IdSink destinations;
  IdSink positions;

  FEATCACHE_HOST_DEVICE void operator()(int64_t node, int64_t position) const {
    const int64_t edge = edge_ids.or_position(position);
    destinations.set(edge, node);
    positions.set(edge, position);
  }
};

struct CheckWeights {
  FloatTable weights;
  FirstItem* bad;

  FEATCACHE_HOST_DEVICE void operator()(int64_t edge) const {
    if (!is_weight(weights.load(edge))) bad->report(edge);
  }
};

/// 1 / sqrt(degree) for each node, and 0 for a degree of 0. `degrees` may be `roots`; if it is null, edges are counted.
struct InvertDegrees {
  Adjacency graph;
  const double* degrees;
  double* roots;

  FEATCACHE_HOST_DEVICE void operator()(int64_t node) const {
    const double degree = degrees != nullptr ? degrees[node] : static_cast<double>(graph.degree(node));
    roots[node] = degree == 0 ? 0 : 1 / std::sqrt(degree);
  }
};

/// out = (first * second) * source_root * destination_root, where a table without data is all 1. With sums, which are
/// those of such products over each node's edges, it is the gradient of the normalisation.
struct NormaliseEdges {
  Adjacency graph;
  const double* source_roots;
  const double* destination_roots;
  FloatTable first;
  FloatTable second;
  FloatTable out;
  const double* source_sums = nullptr;
  const double* destination_sums = nullptr;

  FEATCACHE_HOST_DEVICE void operator()(int64_t node, int64_t edge) const {
    const int64_t source = graph.source(edge);
    const double a = source_roots[source];
    const double b = destination_roots[node];
    double value =
        (first.data != nullptr ? first.load(edge) : 1) * (second.data != nullptr ? second.load(edge) : 1) * (a * b);
    if (source_sums != nullptr) value -= (source_sums[source] * a * a + destination_sums[node] * b * b) / 2;
    out.store(edge, 0, value);
  }
};

struct EntryFindings {
  FirstItem out_of_range;
  FirstItem descent;
};

/// Numbers the rows and the columns of a batch of sparse matrices as those of one block-diagonal matrix.
struct StackEntries {
  IdSpan matrices;
  IdSpan rows;
  IdSpan columns;
  int64_t num_matrices;
  int64_t num_rows;
  int64_t num_columns;
  IdSink stacked_rows;
  IdSink stacked_columns;
  EntryFindings* findings;

  FEATCACHE_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t matrix = matrices[i];
    const int64_t row = rows[i];
    const int64_t column = columns[i];
    if (!in_range(matrix, num_matrices) || !in_range(row, num_rows) || !in_range(column, num_columns))
      return findings->out_of_range.report(i);
    if (i > 0 && (matrix < matrices[i - 1] || (matrix == matrices[i - 1] && row < rows[i - 1])))
      findings->descent.report(i);
    stacked_rows.set(i, matrix * num_rows + row);
    stacked_columns.set(i, matrix * num_columns + column);
  }
};

/// Points are kept in blocks of this many, and within a block by dimension.
inline constexpr int64_t kPointsPerBlock = 64;

FEATCACHE_HOST_DEVICE inline int64_t point_offset(int64_t point, int64_t dimensions) {
  return point / kPointsPerBlock * kPointsPerBlock * dimensions + point % kPointsPerBlock;
}

/// Checks points, and writes them in blocks. For the cosine it scales them to length 1, and adds a dimension along
/// which only zeros point.
struct BlockPoints {
  FloatTable points;
  int64_t count;
  int64_t dimensions;
  bool cosine;
  /// A single row.
  FloatTable blocks;
  FirstItem* not_finite;

  /// It also runs for the points that fill the last block.
  FEATCACHE_HOST_DEVICE void operator()(int64_t point) const {
    const auto coordinate = [&](int64_t d) { return point < count ? points.load(point, d) : 0; };
    double peak = 0;
    for (int64_t d = 0; d < dimensions; ++d) {
      const double size = std::fabs(coordinate(d));
      if (!(size <= DBL_MAX)) return not_finite->report(point);
      if (size > peak) peak = size;
    }
    const bool scales = cosine && peak > 0;
    double squares = 0;
    for (int64_t d = 0; scales && d < dimensions; ++d) squares += (coordinate(d) / peak) * (coordinate(d) / peak);
    const double length = scales ? std::sqrt(squares) : 1;
    const int64_t first = point_offset(point, dimensions + (cosine ? 1 : 0));
    for (int64_t d = 0; d < dimensions; ++d)
      blocks.store(0, first + d * kPointsPerBlock, scales ? coordinate(d) / peak / length : coordinate(d));
    if (cosine) blocks.store(0, first + dimensions * kPointsPerBlock, scales ? 0.0 : 1.0);
  }
};

}  // namespace featcache
