// Exact nearest neighbours.
//
// Points are the packed rows of an N x D array of finite floats. A distance is the sum of the squared differences,
// added in the order of the dimensions in float32, or float64 for such points. Of equally distant points the one with
// the lower index is nearer. So the result is the same on the CPU and on every GPU.
//
// The result is 2 x E, of int64, and lies where the points do: neighbours, and their centres. It is ordered by centre,
// and then nearest first. `Graph::from_pairs(result, number of centres, number of points)` makes it a graph. On a
// device the call waits until the input is checked, and the result is ready in the order of `stream`.
#pragma once

#include <cstdint>
#include <optional>

#include "featcache/array.h"

namespace featcache {

struct KnnOptions {
  /// Each point's example, as ascending int32 or int64. Neighbours come from the centre's example. Give both or none.
  std::optional<Array> batch_x = std::nullopt;
  std::optional<Array> batch_y = std::nullopt;
  /// Compare directions: points are first scaled to length 1. A zero is at right angles to all but other zeros.
  bool cosine = false;
};

/// For each centre in `y` its `k` nearest points in `x`, or all of them if there are fewer.
Array knn(const ArrayView& x, const ArrayView& y, int64_t k, const KnnOptions& options = {}, Stream stream = {});

struct KnnGraphOptions {
  std::optional<Array> batch = std::nullopt;
  /// Whether each point is its own first neighbour, and one of the `k`. Otherwise it never is its own.
  bool loop = false;
  bool cosine = false;
};

/// For each point its `k` nearest among the same points.
Array knn_graph(const ArrayView& x, int64_t k, const KnnGraphOptions& options = {}, Stream stream = {});

}  // namespace featcache
