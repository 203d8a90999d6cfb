// Sums of float32 rows that fit the registers whole. For those, spmm_cpu.cpp's bookkeeping for each node and edge takes
// as long as the additions. The results have the same bits. Highway includes this once per instruction set.
#if defined(FEATCACHE_SPMM_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEATCACHE_SPMM_NARROW_INL_H
#undef FEATCACHE_SPMM_NARROW_INL_H
#else
#define FEATCACHE_SPMM_NARROW_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "ops/spmm_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <int kVectors, bool kWeighted>
void sum_narrow_rows(const SpmmProblem& shared, int64_t first_node, int64_t last_node) {
  constexpr int64_t kEdgesAhead = 16;
  const hn::ScalableTag<float> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  const SpmmProblem problem = shared;  // Stores cannot alias a copy.
  const auto* sources = reinterpret_cast<const int32_t*>(problem.graph.indices.data);
  const auto row_of = [&](int64_t edge) {
    return reinterpret_cast<const float*>(problem.rows.base + sources[edge] * problem.rows.stride);
  };
  for (int64_t node = first_node; node < last_node; ++node) {
    const int64_t begin = problem.graph.begin(node);
    const int64_t end = problem.graph.end(node);
    const int64_t ahead = std::min(kEdgesAhead, problem.graph.edges() - end);
    hn::Vec<decltype(tag)> sums[kVectors];
    HWY_UNROLL(8)
    for (int k = 0; k < kVectors; ++k) sums[k] = hn::Zero(tag);
    for (int64_t edge = begin; edge < end; ++edge) {
      HWY_UNROLL(8)
      for (int64_t at = 0; at < kVectors * kLanes; at += 16) __builtin_prefetch(row_of(edge + ahead) + at);
      const auto weight = hn::Set(tag, kWeighted ? static_cast<const float*>(problem.weights)[edge] : 1);
      HWY_UNROLL(8)
      for (int k = 0; k < kVectors; ++k) {
        const auto value = hn::LoadU(tag, row_of(edge) + k * kLanes);
        sums[k] = kWeighted ? hn::MulAdd(weight, value, sums[k]) : hn::Add(sums[k], value);
      }
    }
    if (problem.reduce == Reduce::kMean) {
      const auto degree = hn::Set(tag, static_cast<float>(std::max<int64_t>(end - begin, 1)));
      HWY_UNROLL(8)
      for (int k = 0; k < kVectors; ++k) sums[k] = hn::Div(sums[k], degree);
    }
    auto* out = reinterpret_cast<float*>(problem.out.base + node * problem.out.stride);
    HWY_UNROLL(8)
    for (int k = 0; k < kVectors; ++k) hn::StoreU(sums[k], tag, out + k * kLanes);
  }
}

using NarrowSum = void (*)(const SpmmProblem&, int64_t, int64_t);

/// Null unless the work is of that kind. The function takes nodes that have one chunk each.
inline NarrowSum narrow_sum_for(const SpmmProblem& work) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<float>());
  const IdSpan& indices = work.graph.indices;
  if (work.type != FloatType::kFloat32 || work.is_extreme() || work.mask != nullptr || work.heads != 1 ||
      work.rows.addresses != nullptr || indices.data == nullptr || indices.wide || indices.stride != sizeof(int32_t))
    return nullptr;
  const bool weighted = work.weights != nullptr;
  switch (work.width) {
    case kLanes: return weighted ? sum_narrow_rows<1, true> : sum_narrow_rows<1, false>;
    case 2 * kLanes: return weighted ? sum_narrow_rows<2, true> : sum_narrow_rows<2, false>;
    case 4 * kLanes: return weighted ? sum_narrow_rows<4, true> : sum_narrow_rows<4, false>;
    case 8 * kLanes: return weighted ? sum_narrow_rows<8, true> : sum_narrow_rows<8, false>;
    default: return nullptr;
  }
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
