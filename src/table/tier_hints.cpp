// What a stack of tiers is told of the reads to come.
#include <algorithm>

#include "base/trace.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"
#include "table/tier.h"

namespace featcache {

std::vector<Tier*> Tier::caches() {
  std::vector<Tier*> found;
  for (Tier* tier = this; tier->is_cache(); tier = tier->fallback_) found.push_back(tier);
  return found;
}

int64_t Tier::most_window_ids() {
  return is_cache() ? std::max(cache_->window_ids(), fallback_->most_window_ids()) : 0;
}

int64_t Tier::most_announced_ids() {
  if (!is_cache()) return 0;
  return std::max(cache_->window_ids() > 0 ? cache_->announced_ids() : 0, fallback_->most_announced_ids());
}

Request Tier::identify(Request request) {
  if (!request.announced) request.announced = announcements_.take_lookalike(request.ids);
  return request;
}

DType Tier::narrowest_id_type() const { return num_rows() == kNoRowCount ? kInt64 : id_type_for(num_rows()); }

Announcement Tier::announce(const ArrayView& ids, Stream stream) {
  check_ids(ids);
  refuse_capture(ids.placement(), stream, "an announcement", "the host keeps track of the batches to come");
  return announce_shared(checked_ids(ids, table_->id_range(), narrowest_id_type(), Placement::cpu(), stream), stream);
}

Announcement Tier::announce_shared(const Array& ids, Stream stream, Announcer announcer) {
  const TraceSpan span("announce");
  check_ids(ids);
  Announcement announcement = OpenAnnouncements::make(ids, announcer);
  const AnnouncedBatch batch = OpenAnnouncements::batch_of(announcement);
  // Made for the first cache that needs it. A host cache's budget covers ids only in their narrowest type.
  std::optional<Array> on_host;
  const auto ids_for = [&](Placement where) -> const Array& {
    if (ids.placement().on_device() && ids.placement() == where) return ids;
    if (on_host) return *on_host;
    if (ids.placement().on_device() || ids.dtype() != narrowest_id_type() || !is_packed(ids))
      return on_host.emplace(checked_ids(ids, table_->id_range(), narrowest_id_type(), Placement::cpu(), stream));
    check_range(ids, table_->id_range());
    return on_host.emplace(ids);
  };
  for (Tier* tier = this; tier->most_window_ids() > 0; tier = tier->fallback_) {
    tier->announcements_.add(batch);
    if (tier->cache_->window_ids() == 0) continue;
    tier->cache_->expect(batch, ids_for(tier->placement_));
    if (on_host) on_host = tier->cache_->left_to_fallback(*on_host);
  }
  return announcement;
}

void Tier::warm_up(const ArrayView& ids, Stream stream) {
  check_ids(ids);
  refuse_capture(ids.placement(), stream, "warm_up", "the host picks the rows");
  warm_up_stack(checked_ids(ids, table_->id_range(), kInt64, Placement::cpu(), stream));
}

void Tier::warm_up_stack(const Array& wanted) {
  constexpr int64_t kBytesAtOnce = int64_t{16} << 20;
  if (!is_cache()) return;
  if (cache_->is_filled_once()) {
    cache_->fill_once(wanted.values<int64_t>());
    return fallback_->warm_up_stack(cache_->left_to_fallback(wanted));
  }
  // The lower caches come first, so that this one's rows are hits there.
  fallback_->warm_up_stack(wanted);
  const int64_t step = ceil_div(kBytesAtOnce, table_->stored_row_bytes() + allowance::kBookkeepingPerRow);
  const int64_t count = std::min(wanted.size(), cache_->slots());
  const Array order = Array::copy_of(slice(wanted, 0, count));
  // Some sets get more rows than they hold, and keep the first of them, or under LRU the last. Each half is one pass
  // over the disk.
  std::pair<int64_t, int64_t> halves[] = {{0, count / 2}, {count / 2, count}};
  if (cache_->policy() == Policy::kLru) std::swap(halves[0], halves[1]);
  for (const auto& [begin, end] : halves) {
    std::sort(elements<int64_t>(order) + begin, elements<int64_t>(order) + end);
    for (int64_t at = begin; at < end; at += step)
      static_cast<void>(acquire(slice(order, at, std::min(end, at + step))));
  }
}

Array Tier::cached_ids() {
  require_usable();
  const std::vector<Tier*> stack = caches();
  if (stack.empty()) return Array::empty({0}, kInt64);
  return std::ranges::max(stack, {}, [](const Tier* tier) { return tier->cache_->slots(); })->cache_->ids_by_score();
}

}  // namespace featcache
