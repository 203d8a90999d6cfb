#pragma once

#include "featcache/array.h"

namespace featcache {

/// A batch's positions, grouped by their id. All three are int64 on the host.
struct IdRuns {
  /// The ids are packed int64 on the host.
  explicit IdRuns(const Array& batch);

  /// Distinct, and ascending as unsigned numbers.
  Array ids;
  /// ids[i] is at positions[starts[i]] up to positions[starts[i + 1]], which ascend.
  Array starts;
  Array positions;
};

}  // namespace featcache
