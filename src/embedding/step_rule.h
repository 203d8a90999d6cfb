// What the kernels of an optimiser's step are given, on the host and on a device.
#pragma once

#include "featcache/embedding.h"
#include "runtime/floats.h"

namespace featcache {

/// The arithmetic of one step. See Optimizer.
struct StepRule {
  Optimizer kind;
  /// The learning rate, with Adam's correction of the bias.
  double rate;
  double epsilon;
  /// One minus each beta.
  double first_gain;
  double second_gain;
  double weight_decay;
  /// Of the table's rows. The state is of their `sum_type`.
  FloatType type;
  int64_t width;
};

/// Of one row's state.
FEATCACHE_HOST_DEVICE constexpr int64_t state_elements(Optimizer kind, int64_t width) {
  if (kind == Optimizer::kSgd) return 0;
  if (kind == Optimizer::kRowWiseAdagrad) return 1;
  return kind == Optimizer::kAdam ? 2 * width : width;
}

/// A RowGradient whose shapes are checked.
struct GradientRows {
  FloatTable values;
  /// Null if each position has a row of values.
  const int64_t* offsets = nullptr;
  int64_t bags = 0;
  /// Without data, each weight is 1.
  FloatTable weights = {};
};

}  // namespace featcache
