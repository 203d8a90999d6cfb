// A warp compares four centres with all points of their example, a block at a time. A lane holds two points of the
// block, so two loads feed eight distances.
#include "ops/knn_kernels.h"
#include "ops/words.cuh"
#include "runtime/smallest.cuh"

namespace featcache {
namespace {

using cuda::kWarpSize;

constexpr int kCentresPerWarp = 4;
constexpr int kPointsPerLane = kPointsPerBlock / kWarpSize;

template <class Sum>
using Nearest = cuda::WarpSmallest<Neighbour<Sum>>;

template <class Sum>
__device__ void compare_block(const KnnProblem& problem, const KnnExample& example, int64_t first_centre,
                              int64_t first_point, Nearest<Sum> (&nearest)[kCentresPerWarp]) {
  const Sum* centres = static_cast<const Sum*>(problem.centres) + point_offset(first_centre, problem.dimensions);
  const int64_t own_point = first_point + kPointsPerLane * cuda::warp_lane();
  const Sum* points = static_cast<const Sum*>(problem.points) + point_offset(own_point, problem.dimensions);
  Sum sums[kCentresPerWarp][kPointsPerLane] = {};
#pragma unroll 2
  for (int64_t at = 0; at < problem.dimensions * kPointsPerBlock; at += kPointsPerBlock) {
    const auto centre = *reinterpret_cast<const Word<Sum, kCentresPerWarp>*>(centres + at);
    const auto point = *reinterpret_cast<const Word<Sum, kPointsPerLane>*>(points + at);
#pragma unroll
    for (int i = 0; i < kCentresPerWarp * kPointsPerLane; ++i) {
      const Sum difference = centre.elements[i / kPointsPerLane] - point.elements[i % kPointsPerLane];
      sums[i / kPointsPerLane][i % kPointsPerLane] += difference * difference;
    }
  }
#pragma unroll
  for (int i = 0; i < kCentresPerWarp * kPointsPerLane; ++i) {
    const int64_t centre = first_centre + i / kPointsPerLane;
    const int64_t point = own_point + i % kPointsPerLane;
    const bool counts = example.has_centre(centre) && in_range(point - example.first_point, example.points) &&
                        !(problem.skip_self && point == centre);
    const Neighbour<Sum> candidate{same_bits<Winner<Sum>>(sums[i / kPointsPerLane][i % kPointsPerLane]),
                                   static_cast<int32_t>(point - example.first_point)};
    nearest[i / kPointsPerLane].offer(counts ? candidate : Neighbour<Sum>::last());
  }
}

/// Its lists take more registers than the usual bounds allow.
template <class Sum>
__global__ void __launch_bounds__(cuda::kBlockSize, sizeof(Sum) == 4 ? 2 : 1)
    knn_kernel(KnnProblem problem, const KnnExample* examples, Groups tiles) {
  const int lane = cuda::warp_lane();
  for (int64_t tile = cuda::warp_index(); tile < tiles.items; tile += cuda::warp_count()) {
    const int64_t number = owner_of_edge(tiles.offsets, tiles.count, tile);
    const KnnExample example = examples[number];
    const int64_t first_centre =
        (example.first_centre / kCentresPerWarp + tile - tiles.offsets[number]) * kCentresPerWarp;
    if (const int64_t centre = first_centre + lane;
        problem.loop && lane < kCentresPerWarp && example.has_centre(centre))
      problem.write(example, centre, -1, centre);

    Nearest<Sum> nearest[kCentresPerWarp];
    for (int64_t done = 0; done < example.neighbours; done += kWarpSize) {
#pragma unroll
      for (Nearest<Sum>& list : nearest) list.start_round(done == 0, example.neighbours - done);
      for (int64_t point = example.first_point & -kPointsPerBlock; point < example.first_point + example.points;
           point += kPointsPerBlock)
        compare_block<Sum>(problem, example, first_centre, point, nearest);
#pragma unroll
      for (int i = 0; i < kCentresPerWarp; ++i) {
        if (nearest[i].has_result())
          problem.write(example, first_centre + i, done + lane, example.first_point + nearest[i].result().index);
      }
    }
  }
}

}  // namespace

void knn_cuda(const Operation& op, const KnnProblem& problem, const std::vector<KnnExample>& examples) {
  const std::vector<int64_t> offsets = tile_offsets(examples, kCentresPerWarp);
  const Array example_table = op.upload(examples);
  const Array offset_table = op.upload(offsets);
  cuda::launch(problem.type == FloatType::kFloat64 ? knn_kernel<double> : knn_kernel<float>, offsets.back() * kWarpSize,
               op.stream(), problem, elements<KnnExample>(example_table),
               Groups{elements<int64_t>(offset_table), std::ssize(examples), offsets.back()});
}

}  // namespace featcache
