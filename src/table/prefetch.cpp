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

/// Those whose row is no longer the file's.
UpdatedIds updated_among(const Array& ids, const HostSource& source) {
  UpdatedIds found;
  if (!source.has_updated_rows()) return found;
  for (int64_t position = 0; const int64_t id : ids.values<int64_t>()) {
    if (source.is_updated(id)) {
      found.which.push_back(std::ssize(found.ids));
      found.ids.push_back(id);
      found.positions.push_back(position);
    }
    ++position;
  }
  return found;
}

}  // namespace

Prefetcher::Prefetcher(const std::shared_ptr<Feature>& feature, std::shared_ptr<PackedBatches> packed)
    : tier_(feature, &Tier::of(*feature)), packed_(std::move(packed)) {}

const Feature& Prefetcher::feature() const { return *tier_; }

int64_t Prefetcher::row_bytes(bool gather) const {
  return gather ? byte_size(tier_->row_shape(), tier_->dtype()) : tier_->table().stored_row_bytes();
}

int64_t Prefetcher::window_ids() const { return packed_ ? 0 : tier_->most_window_ids(); }

bool Prefetcher::has_a_scan() const { return !packed_ && tier_->has_a_scan(); }

int64_t Prefetcher::room_for_announcements(int64_t own) const noexcept {
  const int64_t capacity = window_ids();
  return capacity - own - std::clamp<int64_t>(tier_->most_announced_ids() - own, 0, capacity / 2);
}

Announcement Prefetcher::announce(const Array& ids, Stream stream, Announcer announcer) const noexcept {
  Announcement announcement;
  if (window_ids() > 0)
    tier_->hint_errors()->attempt([&] { announcement = tier_->announce_shared(ids, stream, announcer); });
  return announcement;
}

Prefetch::Prefetch(const Prefetcher& from, const PrefetchIds& ids, bool gather, Announcement announcement,
                   Stream stream)
    : tier_(from.tier_),
      ids_(ids.queued.placement().on_device() == tier_->placement().on_device() ? ids.queued : ids.complete),
      gather_(gather),
      announcement_(std::move(announcement)),
      packed_(from.packed_) {
  try {
    if (tier_->table().schema().updatable())
      tier_->table().updates().add_listener_after_pending(watch_.emplace(ids.complete));
    if (packed_ && !start_packed(ids.complete, stream)) packed_ = nullptr;
    if (!packed_) rows_ = start(ids_, announcement_, stream);
  } catch (...) {
    stop_watching();
    throw;
  }
}

void Prefetch::stop_watching() noexcept {
  if (watch_) tier_->table().updates().remove_listener(*watch_);
  watch_.reset();
}

PendingRows Prefetch::start(const Array& ids, const Announcement& announcement, Stream stream) const {
  if (gather_) return {.array = tier_->read_async(ids, stream, announcement)};
  return {.lease = tier_->acquire_async(ids, stream, announcement)};
}

bool Prefetch::start_packed(const Array& complete_ids, Stream stream) {
  Table& table = tier_->table();
  table.updates().require_open();
  table.require_intact();
  check_id_array(complete_ids, table.id_range());
  const Array ids = checked_ids(complete_ids, table.id_range(), kInt64, Placement::cpu(), stream);
  std::optional<PendingRows> rows = packed_->read(ids, gather_);
  if (!rows) return false;
  rows_ = std::move(*rows);
  table.updates().wait_for_pending();  // The watch does not hear of these.
  patch_ = start_patch(updated_among(ids, *table.host_source()), stream);
  return true;
}

FeatureRows Prefetch::result(Stream stream) {
  FeatureRows rows;
  try {
    rows = rows_.on(stream);
  } catch (const IoError&) {
    if (!packed_) throw;
    std::exchange(packed_, nullptr)->give_up(std::current_exception());
    return (rows_ = start(ids_, {}, stream)).on(stream);
  }
  apply(patch_, rows, stream);
  return rows;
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
    refreshed_rows_ = std::ssize(changed.ids);
    apply(start_patch(std::move(changed), stream), rows, stream);
    return rows;
  }
  if (changed.ids.empty()) std::rethrow_exception(error);
  return start(ids_, announcement_, stream).on(stream);  // An update may have inserted the key that was missing.
}

Prefetch::Patch Prefetch::start_patch(UpdatedIds changed, Stream stream) const {
  if (changed.ids.empty()) return {};
  PendingRows fresh = start(std::move(changed.ids), {}, stream);
  return {std::move(changed), std::move(fresh)};
}

void Prefetch::apply(const Patch& patch, FeatureRows& rows, Stream stream) const {
  const UpdatedIds& changed = patch.changed;
  if (changed.positions.empty()) return;
  std::optional<cuda::DeviceScope> scope;
  if (const Placement where = tier_->placement(); where.on_device()) scope.emplace(where.device, stream);
  const FeatureRows fresh = patch.fresh.on(stream);
  if (gather_) {
    scatter_rows(fresh.array, changed.which, rows.array, changed.positions, stream);
  } else {
    detail::LeaseState::amend(rows.lease, changed.positions, fresh.lease, changed.which, stream);
  }
}

}  // namespace featcache
