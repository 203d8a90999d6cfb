#include "store/tier.h"

#include "core/arrays.h"
#include "core/fail.h"

namespace featcache {

TableShape TableShape::of(const Shape& shape, DType dtype, std::string_view name) {
  if (shape.empty()) fail<ValueError>("{} is a single value, but a table needs a dimension of rows", name);
  return {shape[0], row_shape_of(shape), dtype};
}

Tier::Tier(TableShape table, Placement where)
    : table_(std::move(table)), row_bytes_(byte_size(table_.row_shape, table_.dtype)), placement_(where) {}

Array Tier::empty_rows(int64_t count, Placement where, Stream stream) const {
  return Array::empty(with_rows(count, row_shape()), dtype(), where, stream);
}

RowLease Tier::make_lease(Array addresses, Array overflow, detail::LeaseState::Release release) const {
  return detail::LeaseState::make({row_shape(), dtype(), std::move(addresses), std::move(overflow)},
                                  std::move(release));
}

void Tier::check_read_into(const ArrayView& ids, const ArrayView& out) const {
  check_id_array(ids, id_range().what);
  check_output(out, with_rows(ids.size(), row_shape()), dtype());
}

}  // namespace featcache
