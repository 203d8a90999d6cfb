// Lanes hold points, so each distance is added up in the order of the dimensions. A block of points stays in the cache
// while a block of centres goes by.
#include <algorithm>
#include <array>
#include <bit>

#include "ops/knn_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/knn_pairs_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Sum>
class PairSearch {
 public:
  PairSearch(const KnnProblem& problem, const KnnExample& example, int64_t centre_block)
      : problem_(problem), example_(example), base_(centre_block * kPointsPerBlock) {}

  void run() {
    const int64_t first = std::max<int64_t>(example_.first_centre - base_, 0);
    const int64_t last = std::min(example_.first_centre + example_.centres - base_, kPointsPerBlock);
    // No distance is below a negative bar, so other examples' centres take nothing.
    bars_.fill(-1);
    if (example_.neighbours > 0) {
      for (int64_t i = first; i < last; ++i) {
        nearest_[i].start(example_.neighbours);
        bars_[i] = INFINITY;
      }
      const int64_t begin = example_.first_point / kStep * kStep;
      for (int64_t point = begin; point < example_.first_point + example_.points; point += kStep) {
        for (int64_t i = first / kCentres * kCentres; i < last; i += kCentres) compare(i, point);
      }
    }
    for (int64_t i = first; i < last; ++i) problem_.write_all(example_, base_ + i, nearest_[i].finish());
  }

 private:
  using Tag = hn::ScalableTag<Sum>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kCentres = 4;
  static constexpr int64_t kVectors = 2;
  static constexpr int64_t kStep = kVectors * kLanes;

  HWY_INLINE void compare(int64_t first_centre, int64_t first_point) {
    const Tag tag;
    const int64_t dimensions = problem_.dimensions;
    const Sum* centres = static_cast<const Sum*>(problem_.centres) + point_offset(base_ + first_centre, dimensions);
    const Sum* points = static_cast<const Sum*>(problem_.points) + point_offset(first_point, dimensions);
    hn::Vec<Tag> sums[kCentres][kVectors];
    HWY_UNROLL(8)
    for (int i = 0; i < kCentres * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(tag);
    for (int64_t at = 0; at < dimensions * kPointsPerBlock; at += kPointsPerBlock) {
      HWY_UNROLL(8)
      for (int i = 0; i < kCentres * kVectors; ++i) {
        const auto difference =
            hn::Sub(hn::Set(tag, centres[at + i / kVectors]), hn::LoadU(tag, points + at + i % kVectors * kLanes));
        hn::Vec<Tag>& sum = sums[i / kVectors][i % kVectors];
        sum = hn::Add(sum, hn::Mul(difference, difference));
      }
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kCentres * kVectors; ++i) {
      const int64_t centre = first_centre + i / kVectors;
      const hn::Vec<Tag> distances = sums[i / kVectors][i % kVectors];
      const auto near = hn::Le(distances, hn::Set(tag, bars_[centre]));
      if (HWY_LIKELY(hn::AllFalse(tag, near))) continue;
      uint8_t lanes[8] = {};
      hn::StoreMaskBits(tag, near, lanes);
      hn::StoreU(distances, tag, distances_.data());
      offer(centre, first_point + i % kVectors * kLanes, same_bits<uint64_t>(std::to_array(lanes)));
    }
  }

  HWY_NOINLINE void offer(int64_t centre, int64_t first_point, uint64_t lanes) {
    Smallest<Neighbour<Sum>>& nearest = nearest_[centre];
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      const int64_t index = first_point + lane - example_.first_point;
      if (!in_range(index, example_.points) || (problem_.skip_self && first_point + lane == base_ + centre)) continue;
      nearest.offer({same_bits<Winner<Sum>>(distances_[lane]), static_cast<int32_t>(index)});
    }
    if (nearest.bar() < Neighbour<Sum>::last()) bars_[centre] = same_bits<Sum>(nearest.bar().key);
  }

  const KnnProblem problem_;
  const KnnExample example_;
  const int64_t base_;
  std::array<Smallest<Neighbour<Sum>>, kPointsPerBlock> nearest_;
  std::array<Sum, kPointsPerBlock> bars_{};
  std::array<Sum, kLanes> distances_{};
};

void compare_block(const KnnProblem& problem, const KnnExample& example, int64_t centre_block) {
  if (problem.type == FloatType::kFloat64) return PairSearch<double>(problem, example, centre_block).run();
  PairSearch<float>(problem, example, centre_block).run();
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(compare_block);

void compare_all_cpu(const KnnProblem& problem, const KnnExample& example, int64_t centre_block) {
  HWY_DYNAMIC_DISPATCH(compare_block)(problem, example, centre_block);
}

}  // namespace featcache
#endif
