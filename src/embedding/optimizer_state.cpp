#include "embedding/optimizer_state.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "cache/cache_layout.h"
#include "runtime/float_arrays.h"
#include "runtime/operation.h"
#include "storage/rocks/joint_changes.h"
#include "table/stored_features.h"

namespace featcache {
namespace {

const char* folder_name(Optimizer kind) {
  const auto& [adagrad, row_wise_adagrad, adam] = rocks::kFollowerNames;
  return kind == Optimizer::kAdagrad ? adagrad : kind == Optimizer::kRowWiseAdagrad ? row_wise_adagrad : adam;
}

std::shared_ptr<Feature> zeros_beside(Tier& table, const RowFormat& format) {
  Placement where = result_placement(table.table().source_info().placement);
  // Pinned memory is scarce, and only the kernels of such a cache need it.
  if (table.is_cache() && table.cache().writes_back()) where = Placement::pinned();
  const Shape shape = with_rows(table.num_rows(), format.row_shape);
  if (!where.on_device()) require_host_memory(byte_size(shape, format.dtype), "make an optimiser's state of");
  const Operation op("an optimiser", where, "the table is", {});
  const Array zeros = op.zeroed(Array::empty(shape, format.dtype, where));
  if (where.on_device()) synchronize(where);
  return MemoryFeature::create(zeros);
}

/// Room for the state of as many rows as the table's write-back cache has slots. Nothing if it has no such cache.
std::optional<Capacity> capacity_to_match(Tier& table, const Table& state) {
  const std::vector<Tier*> caches = table.caches();
  if (caches.empty() || !caches.back()->cache().writes_back()) return std::nullopt;
  const int64_t ample = kHostWays * (state.stored_row_bytes() + 1024);
  const CacheLayout sample = plan_cache(state, ample, kHostWays, Policy::kLfu, /*lookahead=*/true, /*trained=*/true);
  return sample.sets == 0 ? 0
                          : sample.total_bytes() / sample.sets * ceil_div(caches.back()->cache().slots(), kHostWays);
}

}  // namespace

RowFormat state_format(const RowFormat& rows, Optimizer kind) {
  const DType dtype = dtype_of(sum_type(float_type(rows.dtype, "the rows")));
  switch (kind) {
    case Optimizer::kAdagrad: return {rows.row_shape, dtype};
    case Optimizer::kRowWiseAdagrad: return {{}, dtype};
    case Optimizer::kAdam: return {with_rows(2, rows.row_shape), dtype};
    default: fail<ValueError>("{} is no kind of optimiser with a state", static_cast<int>(kind));
  }
}

std::shared_ptr<Feature> open_state(Tier& table, Optimizer kind, const std::optional<Capacity>& cache) {
  Table& shared = table.table();
  const RowFormat format = state_format(shared.format(), kind);
  if (shared.folder_source() == nullptr) return zeros_beside(table, format);

  const std::string name = folder_name(kind);
  std::shared_ptr<Feature> state = shared.companion(name);
  if (!state) {
    state = open_follower(*shared.folder_source(), name, format);
    shared.set_companion(name, state);
  }
  if (Tier::of(*state).is_cache()) return state;
  const int64_t state_bytes = table.num_rows() < 0 ? -1 : table.num_rows() * format.row_bytes();
  const std::optional<Capacity> capacity =
      cache ? cache->bytes(state_bytes) : capacity_to_match(table, Tier::of(*state).table());
  if (!capacity) return state;
  // It keeps changed rows only while its table is under write-back.
  state = HostCache::create(state, *capacity, {.pinned = false, .write_back = true});
  shared.set_companion(name, state);
  return state;
}

}  // namespace featcache
