#include "table/prefetch.h"

#include <algorithm>

#include "featcache/error.h"
#include "table/tier.h"

namespace featcache {
namespace {

/// Whether it is the library's, and not an interruption.
bool is_featcache_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

Prefetcher::Prefetcher(const std::shared_ptr<Feature>& feature) : tier_(feature, &Tier::of(*feature)) {}

const Feature& Prefetcher::feature() const { return *tier_; }

int64_t Prefetcher::window_ids() const { return tier_->most_window_ids(); }

int64_t Prefetcher::room_for_announcements(int64_t own) const noexcept {
  const int64_t capacity = window_ids();
  return capacity - own - std::clamp<int64_t>(tier_->most_announced_ids() - own, 0, capacity / 2);
}

Announcement Prefetcher::announce(const Array& ids, Stream stream) const noexcept {
  Announcement announcement;
  if (window_ids() > 0) tier_->hint_errors()->attempt([&] { announcement = tier_->announce_shared(ids, stream); });
  return announcement;
}

Prefetch::Prefetch(const Prefetcher& from, const PrefetchIds& ids, bool gather, Announcement announcement,
                   Stream stream)
    : tier_(from.tier_),
      ids_(ids.queued.placement().on_device() == tier_->placement().on_device() ? ids.queued : ids.complete),
      gather_(gather),
      announcement_(std::move(announcement)) {
  try {
    if (tier_->table().schema().updatable())
      tier_->table().updates().add_listener_after_pending(watch_.emplace(ids.complete));
    start(stream);
  } catch (...) {
    stop_watching();
    throw;
  }
}

void Prefetch::stop_watching() noexcept {
  if (watch_) tier_->table().updates().remove_listener(*watch_);
  watch_.reset();
}

void Prefetch::start(Stream stream) {
  if (gather_) {
    array_ = tier_->read_async(ids_, stream, announcement_);
  } else {
    lease_ = tier_->acquire_async(ids_, stream, announcement_);
  }
}

FeatureRows Prefetch::result(Stream stream) const {
  return {lease_ ? lease_->on(stream) : RowLease(), array_ ? array_->on(stream) : Array()};
}

FeatureRows Prefetch::take(Stream stream) {
  FeatureRows rows;
  const std::exception_ptr error = error_of([&] { rows = result(stream); });
  if (error && !is_featcache_error(error)) std::rethrow_exception(error);
  UpdatedIds changed;
  if (watch_) {
    tier_->table().updates().wait_for_pending();
    changed = watch_->changes();
    stop_watching();
  }
  if (!error) {
    refresh(rows, std::move(changed), stream);
    return rows;
  }
  if (changed.ids.empty()) std::rethrow_exception(error);
  start(stream);  // An update may have inserted the key that was missing.
  return result(stream);
}

void Prefetch::refresh(FeatureRows& rows, UpdatedIds changed, Stream stream) {
  if (changed.ids.empty()) return;
  refreshed_rows_ = std::ssize(changed.ids);
  std::optional<cuda::DeviceScope> scope;
  if (const Placement where = tier_->placement(); where.on_device()) scope.emplace(where.device, stream);
  if (gather_) {
    const Array fresh = tier_->read_async(std::move(changed.ids), stream).on(stream);
    scatter_rows(fresh, changed.which, rows.array, changed.positions, stream);
  } else {
    const RowLease fresh = tier_->acquire_async(std::move(changed.ids), stream).on(stream);
    detail::LeaseState::amend(rows.lease, changed.positions, fresh, changed.which, stream);
  }
}

}  // namespace featcache
