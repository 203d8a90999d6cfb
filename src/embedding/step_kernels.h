// The kernels that add up each row's gradients and apply them.
#pragma once

#include "cache/gpu/gpu_cache_kernels.h"
#include "embedding/step_rule.h"
#include "runtime/operation.h"

namespace featcache {

/// Where a step finds rows, and where it leaves them, which may be the same place.
struct SteppedRows {
  RowMap from;
  RowMap to;
  /// If so the maps are a whole table. Otherwise they are the step's distinct ids, in order.
  bool by_id = false;
};

struct HostStep {
  StepRule rule;
  GradientRows gradient;
  /// As in IdRuns.
  int64_t count;
  const int64_t* ids;
  const int64_t* starts;
  const int64_t* positions;
  /// For each position, its row of the gradient's values. Null if that is the position.
  const int64_t* bag_of;
  SteppedRows rows;
  SteppedRows state;
};

/// On the CPU's threads. If it throws, no row has changed.
void step_cpu(const HostStep& step);

/// A step whose ids are sorted, and whose long runs of one id are partly added up.
struct DeviceStep {
  StepRule rule;
  GradientRows gradient;
  int64_t num_rows;
  int64_t count;
  /// Ascending: an id, or `num_rows` for a bad one, above the `shift` bits of its position.
  const int64_t* words = nullptr;
  int shift = 0;
  /// A row for each chunk of 32 words. It is the sum of their gradients if they all have one id.
  FloatTable chunk_sums = {};
};

/// Queues that work, sets the step's other fields, and returns the memory that they point to.
std::pair<Array, Array> prepare_step_cuda(const Operation& op, const IdSpan& ids, BadId* bad_id, DeviceStep& step);

/// Queues the one kernel that changes rows. Those that are in no slot, which is all of them for a cache without sets,
/// are changed in the tables of `cache.changes`.
void step_cuda(const DeviceStep& step, const DeviceCache& cache, Stream stream);

}  // namespace featcache
