#include "table/host_tier.h"

#include "base/fail.h"
#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/promise.h"

namespace featcache {
namespace {

class HostSourceTier final : public HostTier {
 public:
  explicit HostSourceTier(std::unique_ptr<HostSource> source) : HostTier(*source, std::move(source)) {}

  void fetch(const Request& request, const RowMap& out, Completion done) override {
    source().read(request.ids, out, request.priority, std::move(done));
  }

 private:
  void fetch_now(const Request& request, const RowMap& out) override { source().read_now(request.ids, out); }
};

}  // namespace

std::shared_ptr<HostTier> HostTier::over(std::unique_ptr<HostSource> source) {
  return make_tier<HostSourceTier>(std::move(source));
}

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

Request HostTier::accept(const Request& request, Stream stream) {
  return identify(request.with_ids(checked_ids(request.ids, table().id_range(), kInt64, Placement::cpu(), stream)));
}

void HostTier::deliver(const Request& request, const RowMap& out, Completion done) {
  if (codec() == Codec::kNone) return fetch(request, out, std::move(done));
  const auto leased = std::make_shared<std::optional<RowLease>>();
  const auto then = std::make_shared<Completion>(std::move(done));
  lease(request, Placement::cpu(), [leased, out, then](RowLease rows, const std::exception_ptr& error) {
    if (error) return (*then)(error);
    leased->emplace(std::move(rows));
    // On a worker, to keep the caller and the disk's thread free.
    run_on_worker([leased, out, then] {
      const std::exception_ptr failure =
          error_of([&] { detail::LeaseState::gather_into(**leased, (*leased)->num_rows(), out, {}); });
      leased->reset();
      (*then)(failure);
    });
  });
}

void HostTier::deliver_now(const Request& request, const RowMap& out) {
  updates().wait_for_pending();
  if (codec() == Codec::kNone) return fetch_now(request, out);
  const RowLease leased = lease_now(request);
  detail::LeaseState::gather_into(leased, leased.num_rows(), out, {});
}

RowLease HostTier::lease_now(const Request& request) {
  RowLease leased;
  await([&](Completion done) {
    lease(request, Placement::cpu(), [&leased, done = std::move(done)](RowLease rows, const std::exception_ptr& error) {
      leased = std::move(rows);
      done(error);
    });
  });
  return leased;
}

Array HostTier::read(const ArrayView& ids, Stream stream) {
  check_ids(ids);
  const Request request = accept({Array::borrow(ids)}, stream);
  Array out = empty_rows(ids.size(), Placement::cpu());
  deliver_now(request, rows_of(out));
  return out;
}

void HostTier::read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream) {
  check_read_into(ids, out);
  if (out.placement().on_device()) {
    copy_array(read(ids, stream), out, stream);
  } else {
    deliver_now(accept({Array::borrow(ids)}, stream), rows_of(out));
  }
}

Future<Array> HostTier::start_read(Request request, Stream stream) {
  request = accept(request, stream);
  const auto promise = std::make_shared<Promise<Array>>();
  const Array out = empty_rows(request.ids.size(), Placement::cpu());
  const Completion done = [promise, out](const std::exception_ptr& error) {
    promise->settle_with([&] { return Array(out); }, error);
  };
  start_after_updates([this, request, rows = rows_of(out), done] { deliver(request, rows, done); }, done);
  return Promise<Array>::future(promise, shared_from_this());
}

Future<RowLease> HostTier::start_lease(Request request, Stream stream) {
  const auto promise = std::make_shared<Promise<RowLease>>();
  start_after_updates(
      [this, promise, accepted = accept(request, stream)] {
        lease(accepted, Placement::cpu(), [promise](RowLease rows, const std::exception_ptr& error) {
          promise->settle_with([&] { return std::move(rows); }, error);
        });
      },
      [promise](const std::exception_ptr& error) { promise->set_error(error); });
  return Promise<RowLease>::future(promise, shared_from_this());
}

void HostTier::lease(const Request& request, Placement where, LeaseCompletion done) {
  const int64_t count = request.ids.size();
  const Array rows = table().format().stored_rows(count, where);
  const Array addresses = make_records<std::byte*>(count, where);
  const RowMap out = rows_of(rows);
  for (int64_t i = 0; i < count; ++i) elements<std::byte*>(addresses)[i] = out[i];
  fetch(request, out, [result = make_lease(addresses, rows), done = std::move(done)](const std::exception_ptr& error) {
    done(result, error);
  });
}

void HostTier::pass_on_without_ids(const Request& request) noexcept {
  if (!request.announced || most_window_ids() == 0) return;
  hint_errors()->attempt([&] {
    lease(request.with_ids(Array::empty({0}, kInt64)), placement(), [](const RowLease&, const std::exception_ptr&) {});
  });
}

}  // namespace featcache
