#pragma once

#include <span>

#include "ops/ops_steps.h"
#include "ops/spmm_kernels.h"
#include "runtime/operation.h"
#include "runtime/smallest.h"

namespace featcache {

/// The bits of a squared distance, and a point's index within its example.
template <class Sum>
using Neighbour = Ranked<Winner<Sum>, int32_t>;

/// Centres and the points that they search.
struct KnnExample {
  int64_t first_point;
  int64_t points;
  int64_t first_centre;
  int64_t centres;
  /// Per centre, not counting a loop.
  int64_t neighbours;
  int64_t first_edge;

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool has_centre(int64_t centre) const {
    return in_range(centre - first_centre, centres);
  }
};

struct KnnProblem {
  /// Sums in blocks, as `BlockPoints` writes them.
  const void* points;
  const void* centres;
  FloatType type;
  int64_t dimensions;
  /// Whether centre i is point i, and must be passed over.
  bool skip_self;
  /// Whether each centre's first edge is from itself.
  bool loop;
  /// The two rows of the result.
  int64_t* sources;
  int64_t* destinations;

  /// Writes the edge from the centre's neighbour of this rank. That of the loop is -1.
  FEATCACHE_HOST_DEVICE void write(const KnnExample& example, int64_t centre, int64_t rank, int64_t point) const {
    const int64_t loops = loop ? 1 : 0;
    const int64_t edge =
        example.first_edge + (centre - example.first_centre) * (example.neighbours + loops) + loops + rank;
    sources[edge] = point;
    destinations[edge] = centre;
  }

  template <class Item>
  void write_all(const KnnExample& example, int64_t centre, std::span<const Item> nearest) const {
    if (loop) write(example, centre, -1, centre);
    for (size_t rank = 0; rank < nearest.size(); ++rank)
      write(example, centre, rank, example.first_point + nearest[rank].index);
  }
};

/// The offsets of each example's tiles, where a tile is its share of an aligned run of `size` centres.
std::vector<int64_t> tile_offsets(std::span<const KnnExample> examples, int64_t size);

/// Every example has centres, and points.
void knn_cpu(const KnnProblem& problem, std::span<const KnnExample> examples);
void knn_cuda(const Operation& op, const KnnProblem& problem, const std::vector<KnnExample>& examples);

/// Compares each of the example's centres in one block with all of its points.
void compare_all_cpu(const KnnProblem& problem, const KnnExample& example, int64_t centre_block);

}  // namespace featcache
