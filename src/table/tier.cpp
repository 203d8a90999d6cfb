#include "table/tier.h"

#include <thread>

#include "base/fail.h"
#include "runtime/arrays.h"

namespace featcache {

int64_t TableShape::bytes() const { return num_rows < 0 ? -1 : num_rows * byte_size(row_shape, dtype); }

Tier::Tier(TableShape table, Placement where, UpdateTarget& target)
    : table_(std::move(table)),
      row_bytes_(byte_size(table_.row_shape, table_.dtype)),
      placement_(where),
      own_updates_(std::make_unique<UpdateQueue>(target, where)),
      updates_(own_updates_.get()) {}

Tier::Tier(const Tier& fallback, Placement where, UpdateListener& listener)
    : table_(fallback.table_),
      row_bytes_(fallback.row_bytes_),
      placement_(where),
      updates_(fallback.updates_),
      listener_(&listener) {}

void Tier::attach() {
  if (listener_ != nullptr) updates().add_listener(*listener_);
}

void Tier::destroy(Tier* tier) noexcept {
  UpdateQueue& updates = tier->updates();
  // The owner of an update's arrays may have been the last to hold the tier.
  if (updates.is_own_thread()) {
    const auto destroy_elsewhere = [tier] {
      cuda::adopt_thread();
      destroy(tier);
    };
    error_of([&] { std::thread(destroy_elsewhere).detach(); });
    return;
  }
  updates.cancel(tier);
  tier->listener_ != nullptr ? updates.remove_listener(*tier->listener_) : updates.drain();
  delete tier;
}

void Tier::require_usable() const {
  require_own_process();
  updates().require_open();
}

void Tier::check_ids(const ArrayView& ids) const {
  require_usable();
  check_id_array(ids, id_range());
  require_usable_place(ids.placement(), "the ids are");
}

Array Tier::every_id() const {
  if (num_rows() == kNoRowCount)
    fail<ValueError>("a KvFeature has no row count, so there is no whole table; give keys");
  return all_ids(num_rows(), kInt64);
}

Array Tier::read() { return read(every_id()); }

void Tier::check_update(const ArrayView& ids, const ArrayView& values) const {
  check_ids(ids);
  if (!table_.updatable()) fail<ValueError>("cannot update the table: {}", table_.read_only_reason);
  if (const Shape shape = with_rows(ids.size(), row_shape()); values.shape() != shape || values.dtype() != dtype()) {
    fail<ValueError>("the values are {} {}, but {} rows of this table are {} {}", shape_text(values.shape()),
                     values.dtype().name(), ids.size(), shape_text(shape), dtype().name());
  }
  require_reachable(values.placement());
  require_usable_place(values.placement(), "the values are");
}

void Tier::update(const ArrayView& ids, const ArrayView& values, Stream stream) {
  check_update(ids, values);
  updates().apply({Array::borrow(ids), Array::borrow(values), id_range(), updates().table_place(), stream});
}

void Tier::update(const ArrayView& values, Stream stream) { update(every_id(), values, stream); }

Future<void> Tier::update_async(Array ids, Array values, Stream stream) {
  check_update(ids, values);
  return {updates().apply_async({ids, std::move(values), id_range(), updates().table_place(), stream}),
          shared_from_this()};
}

void Tier::flush() {
  require_own_process();
  updates().flush();
}

void Tier::close() {
  require_own_process();
  updates().close();
}

Array Tier::empty_rows(int64_t count, Placement where, Stream stream) const {
  return Array::empty(with_rows(count, row_shape()), dtype(), where, stream);
}

RowLease Tier::make_lease(Array addresses, Array overflow, detail::LeaseState::Release release) const {
  return detail::LeaseState::make({row_shape(), dtype(), std::move(addresses), std::move(overflow)},
                                  std::move(release));
}

void Tier::check_read_into(const ArrayView& ids, const ArrayView& out) const {
  check_ids(ids);
  check_output(out, with_rows(ids.size(), row_shape()), dtype());
}

}  // namespace featcache
