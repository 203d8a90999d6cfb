// Operands on the device under test.
#pragma once

#include "support/reference.h"
#include "support/target.h"

namespace featcache::test {

inline Array placed_floats(const Values& values, DType dtype, const Shape& shape) {
  return floats_as(values, dtype, shape).to(target());
}

inline Array placed_ids(const Ids& ids, DType dtype = kInt64) { return typed_ids(ids, dtype).to(target()); }

/// What rounding in the sums may add to that of the result, for sums of the order of 1.
inline double sum_slack(DType dtype) { return dtype == kFloat64 ? 1e-13 : 2e-6; }

/// Runs `work` with this many CPU threads.
template <class Work>
auto with_threads(int threads, const Work& work) {
  const int before = num_threads();
  set_num_threads(threads);
  auto result = work();
  set_num_threads(before);
  return result;
}

}  // namespace featcache::test
