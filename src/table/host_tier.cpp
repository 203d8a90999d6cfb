#include "table/host_tier.h"

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/promise.h"

namespace featcache {

std::shared_ptr<HostTier> HostTier::as_fallback(const std::shared_ptr<Feature>& feature, std::string_view cache) {
  if (!feature) fail<ValueError>("the fallback of a {} is null", cache);
  std::shared_ptr<HostTier> tier = std::dynamic_pointer_cast<HostTier>(feature);
  if (!tier) {
    fail<PlacementError>(
        "the fallback of a {} must be on the host or the disk, but its rows are already in GPU memory ({}); read that "
        "feature directly, or move the table to pinned memory",
        cache, feature->placement().name());
  }
  tier->require_usable();
  return tier;
}

Array HostTier::accept(const ArrayView& ids, Stream stream) const {
  require_usable();
  return checked_ids(ids, id_range(), kInt64, Placement::cpu(), stream);
}

Array HostTier::read(const ArrayView& ids, Stream stream) {
  const Array checked = accept(ids, stream);
  Array out = empty_rows(checked.size(), Placement::cpu());
  updates().wait_for_pending();
  fetch_now(checked, rows_of(out));
  return out;
}

void HostTier::read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream) {
  check_read_into(ids, out);
  if (out.placement().on_device()) {
    copy_array(read(ids, stream), out, stream);
  } else {
    const Array checked = accept(ids, stream);
    updates().wait_for_pending();
    fetch_now(checked, rows_of(out));
  }
}

Future<Array> HostTier::read_async(Array ids, Stream stream) {
  const Array checked = accept(ids, stream);
  const auto promise = std::make_shared<Promise<Array>>();
  const Array out = empty_rows(checked.size(), Placement::cpu());
  const Completion done = [promise, out](const std::exception_ptr& error) { promise->settle(out, error); };
  start_after_updates([this, checked, rows = rows_of(out), done] { fetch(checked, rows, done); }, done);
  return Promise<Array>::future(promise, shared_from_this());
}

RowLease HostTier::acquire(const ArrayView& ids, Stream stream) {
  return acquire_async(Array::borrow(ids), stream).wait();
}

Future<RowLease> HostTier::acquire_async(Array ids, Stream stream) {
  const auto promise = std::make_shared<Promise<RowLease>>();
  start_after_updates(
      [this, promise, checked = accept(ids, stream)] {
        lease(checked, Placement::cpu(),
              [promise](RowLease rows, const std::exception_ptr& error) { promise->settle(std::move(rows), error); });
      },
      [promise](const std::exception_ptr& error) { promise->set_error(error); });
  return Promise<RowLease>::future(promise, shared_from_this());
}

void HostTier::lease(const Array& ids, Placement where, LeaseCompletion done) {
  const int64_t count = ids.size();
  const Array rows = empty_rows(count, where);
  const Array addresses = make_records<std::byte*>(count, where);
  const RowMap out = rows_of(rows);
  for (int64_t i = 0; i < count; ++i) elements<std::byte*>(addresses)[i] = out[i];
  fetch(ids, out, [result = make_lease(addresses, rows), done = std::move(done)](const std::exception_ptr& error) {
    done(error ? RowLease() : result, error);
  });
}

void HostTier::fetch_now(const Array& ids, const RowMap& out) {
  await([&](Completion done) { fetch(ids, out, std::move(done)); });
}

CacheLayout plan_cache(const Tier& fallback, Capacity capacity, int32_t max_ways, Policy policy, bool lookahead) {
  const TableShape& table = fallback.table();
  return CacheLayout::plan(capacity.bytes(table.bytes()),
                           {table.num_rows, fallback.row_bytes(), table.updatable(), lookahead}, max_ways, policy);
}

}  // namespace featcache
