// Examples of many points in few dimensions are searched through a k-d tree, and the rest by comparing all pairs. Both
// compute each distance alike, so the choice never shows in the result.
#include <cmath>
#include <limits>
#include <memory>
#include <nanoflann.hpp>

#include "ops/knn_kernels.h"

namespace featcache {
namespace {

/// An example's points, row by row, as nanoflann reads them.
template <class Sum>
struct TreePoints {
  int64_t dimensions;
  std::vector<Sum> values;

  [[nodiscard]] size_t kdtree_get_point_count() const { return values.size() / dimensions; }
  [[nodiscard]] Sum kdtree_get_pt(size_t point, size_t dimension) const {
    return values[point * dimensions + dimension];
  }
  template <class Box>
  bool kdtree_get_bbox(Box& /*box*/) const {
    return false;
  }
};

/// The nearest so far, as nanoflann fills it.
template <class Sum>
struct TreeResults {
  using DistanceType = Sum;

  Smallest<Neighbour<Sum>> nearest;
  int64_t skipped = -1;
  Sum reach = 0;

  void start(int64_t count, int64_t self) {
    nearest.start(count);
    skipped = self;
    reach = std::numeric_limits<Sum>::max();
  }

  bool addPoint(Sum distance, uint32_t point) {
    if (point == skipped) return true;
    nearest.offer({same_bits<Winner<Sum>>(distance), static_cast<int32_t>(point)});
    // nanoflann looks only at what is nearer than this. The slack lets ties through, and covers the rounding of its
    // bounds.
    if (nearest.bar() < Neighbour<Sum>::last())
      reach = same_bits<Sum>(nearest.bar().key) * (1 + Sum{0x1p-10}) + std::numeric_limits<Sum>::min();
    return true;
  }
  [[nodiscard]] Sum worstDist() const { return reach; }
  [[nodiscard]] bool full() const { return true; }
  void sort() {}
};

template <class Sum>
std::vector<Sum> unblocked(const void* blocks, int64_t dimensions, int64_t first, int64_t count) {
  std::vector<Sum> values(count * dimensions);
  for (int64_t i = 0; i < count; ++i) {
    const Sum* point = static_cast<const Sum*>(blocks) + point_offset(first + i, dimensions);
    for (int64_t d = 0; d < dimensions; ++d) values[i * dimensions + d] = point[d * kPointsPerBlock];
  }
  return values;
}

template <class Sum>
class Tree {
 public:
  /// Null where comparing all pairs is faster, or distances might overflow.
  static std::unique_ptr<Tree> if_suitable(const KnnProblem& problem, const KnnExample& example) {
    // On uniform points, a tree's worst case, the two break even at about 4^(dimensions + 1) points.
    constexpr int64_t kMaxDimensions = 12;
    const int64_t dimensions = problem.dimensions;
    if (dimensions < 1 || dimensions > kMaxDimensions || example.neighbours == 0 || example.centres < 256 ||
        example.points < std::max(int64_t{4} << 2 * dimensions, 8 * example.neighbours)) {
      return nullptr;
    }
    std::vector<Sum> points = unblocked<Sum>(problem.points, dimensions, example.first_point, example.points);
    std::vector<Sum> centres = unblocked<Sum>(problem.centres, dimensions, example.first_centre, example.centres);
    const auto is_huge = [limit = std::sqrt(std::numeric_limits<Sum>::max()) / 16](Sum x) {
      return std::abs(x) > limit;
    };
    if (std::ranges::any_of(points, is_huge) || std::ranges::any_of(centres, is_huge)) return nullptr;
    return std::make_unique<Tree>(TreePoints<Sum>{dimensions, std::move(points)}, std::move(centres));
  }

  Tree(TreePoints<Sum> points, std::vector<Sum> centres)
      : points_(std::move(points)), centres_(std::move(centres)), index_(points_.dimensions, points_, {kLeafSize}) {}

  void search(const KnnProblem& problem, const KnnExample& example, int64_t centre_block) const {
    TreeResults<Sum> results;
    for (int64_t centre = centre_block * kPointsPerBlock; centre < (centre_block + 1) * kPointsPerBlock; ++centre) {
      if (!example.has_centre(centre)) continue;
      const int64_t own = centre - example.first_centre;
      results.start(example.neighbours, problem.skip_self ? own : -1);
      index_.findNeighbors(results, centres_.data() + own * points_.dimensions, {});
      problem.write_all(example, centre, results.nearest.finish());
    }
  }

 private:
  static constexpr size_t kLeafSize = 24;

  TreePoints<Sum> points_;
  std::vector<Sum> centres_;
  nanoflann::KDTreeSingleIndexAdaptor<nanoflann::L2_Simple_Adaptor<Sum, TreePoints<Sum>>, TreePoints<Sum>> index_;
};

template <class Sum>
void search_examples(const KnnProblem& problem, std::span<const KnnExample> examples) {
  std::vector<std::unique_ptr<Tree<Sum>>> trees(examples.size());
  parallel_for(std::ssize(examples), 1,
               [&](int64_t i, int64_t) { trees[i] = Tree<Sum>::if_suitable(problem, examples[i]); });
  const std::vector<int64_t> offsets = tile_offsets(examples, kPointsPerBlock);
  parallel_for(offsets.back(), 1, [&](int64_t tile, int64_t) {
    const int64_t i = owner_of_edge(offsets.data(), std::ssize(examples), tile);
    const KnnExample& example = examples[i];
    const int64_t block = example.first_centre / kPointsPerBlock + tile - offsets[i];
    trees[i] ? trees[i]->search(problem, example, block) : compare_all_cpu(problem, example, block);
  });
}

}  // namespace

void knn_cpu(const KnnProblem& problem, std::span<const KnnExample> examples) {
  with_sum_type(problem.type, [&]<class Sum>(Sum) { search_examples<Sum>(problem, examples); });
}

}  // namespace featcache
