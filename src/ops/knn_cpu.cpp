// Examples of many points in few dimensions are searched through a k-d tree, and the rest by comparing all pairs. Both
// compute each distance alike, so the choice never shows in the result.
#include <cmath>
#include <limits>
#include <memory>
#include <nanoflann.hpp>
#include <string_view>
#include <unordered_map>

#include "ops/knn_kernels.h"

namespace featcache {
namespace {

/// An example's points, row by row, as nanoflann reads them.
template <class Sum>
struct TreePoints {
  int64_t dimensions;
  std::vector<Sum> values;
  /// Each one's index in the example.
  std::vector<int32_t> indices = {};

  /// A search would visit every copy of a point, such as the zeros that pad a cloud, though only the first can win.
  void keep_first_copies(int64_t most) {
    const size_t count = kdtree_get_point_count();
    const auto bytes_of = [this](size_t i) {
      return std::string_view(reinterpret_cast<const char*>(values.data() + i * dimensions), dimensions * sizeof(Sum));
    };
    // Only a point whose hash is frequent needs an exact count.
    std::vector<int32_t> by_hash(count);
    std::vector<int32_t> buckets(count);
    for (size_t i = 0; i < count; ++i) {
      buckets[i] = static_cast<int32_t>(scale_to(std::hash<std::string_view>()(bytes_of(i)), count));
      ++by_hash[buckets[i]];
    }
    std::unordered_map<std::string_view, int64_t> copies;
    for (size_t i = 0; i < count; ++i) {
      if (by_hash[buckets[i]] <= most || ++copies[bytes_of(i)] <= most) indices.push_back(static_cast<int32_t>(i));
    }
    for (size_t i = 0; i < indices.size(); ++i)
      std::memmove(&values[i * dimensions], bytes_of(indices[i]).data(), dimensions * sizeof(Sum));
    values.resize(indices.size() * dimensions);
  }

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

  const int32_t* indices;
  Smallest<Neighbour<Sum>> nearest = {};
  int64_t skipped = -1;
  Sum reach = 0;

  void start(int64_t count, int64_t self) {
    nearest.start(count);
    skipped = self;
    reach = std::numeric_limits<Sum>::max();
  }

  bool addPoint(Sum distance, uint32_t point) {
    if (indices[point] == skipped) return true;
    nearest.offer({same_bits<Winner<Sum>>(distance), indices[point]});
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
    TreePoints<Sum> distinct{dimensions, std::move(points)};
    distinct.keep_first_copies(example.neighbours + 1);
    return std::make_unique<Tree>(std::move(distinct), std::move(centres));
  }

  Tree(TreePoints<Sum> points, std::vector<Sum> centres)
      : points_(std::move(points)), centres_(std::move(centres)), index_(points_.dimensions, points_, {kLeafSize}) {}

  void search(const KnnProblem& problem, const KnnExample& example, int64_t centre_block) const {
    TreeResults<Sum> results{points_.indices.data()};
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
