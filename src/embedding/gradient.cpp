#include <algorithm>

#include "base/fail.h"
#include "embedding/step.h"
#include "runtime/float_arrays.h"

namespace featcache {
namespace {

/// The array itself if kernels can use it there.
Array usable_in(Placement where, const Array& array, Stream stream) {
  if (result_placement(array.placement()) == where && has_packed_rows(array) && has_aligned_rows(array)) {
    if (where.on_device()) note_use(array, stream);
    return array;
  }
  return where.on_device() ? queue_copy(array, where.device, stream) : Array::copy_of(array, where, stream);
}

}  // namespace

bool has_aligned_rows(const ArrayView& table) { return common_alignment(rows_of(table), {}, 0) >= table.dtype().bytes; }

Array checked_offsets(const ArrayView& offsets, int64_t num_ids) {
  Array checked = checked_ids(offsets, {-1, "offset", "ids"}, kInt64, Placement::cpu(), {});
  const std::span<const int64_t> values = checked.values<int64_t>();
  if (values.front() != 0 || values.back() != num_ids) {
    fail<ValueError>("the offsets run from {} to {}, but must run from 0 to the number of ids, {}", values.front(),
                     values.back(), num_ids);
  }
  if (const auto falls = std::ranges::is_sorted_until(values); falls != values.end())
    fail<ValueError>("the offsets must ascend, but offset {} is {} after {}", falls - values.begin(), *falls,
                     falls[-1]);
  return checked;
}

PlacedGradient::PlacedGradient(const RowGradient& given, Placement where, Stream stream)
    : values_(usable_in(where, given.values, stream)), rows_{float_table(values_, "the gradient's values")} {
  if (given.weights) {
    weights_ = usable_in(where, *given.weights, stream);
    rows_.weights = float_table(weights_, "the weights");
  }
  if (!given.offsets) return;
  // A kernel finds each id's bag by a search that stays in bounds whatever the offsets are, so those that lie on its
  // device need not be waited for.
  offsets_ = *given.offsets;
  if (!where.on_device() || !offsets_.placement().on_device() || offsets_.dtype() != kInt64 || !is_packed(offsets_))
    offsets_ = checked_offsets(readable_on_host(offsets_, stream), given.ids.size());
  offsets_ = usable_in(where, offsets_, stream);
  rows_.offsets = elements<int64_t>(offsets_);
  rows_.bags = offsets_.size() - 1;
}

}  // namespace featcache
