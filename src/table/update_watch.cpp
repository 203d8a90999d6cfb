#include "table/update_watch.h"

#include <algorithm>

#include "featcache/feature.h"

namespace featcache {
namespace {

/// The first entry from `from` on whose id is not below `id`. Quick if that is near.
size_t seek(std::span<const IdAt> entries, size_t from, uint64_t id) {
  size_t step = 1;
  for (; from + step <= entries.size() && entries[from + step - 1].id < id; step *= 2) from += step;
  const std::span<const IdAt> rest = entries.subspan(from, std::min(step, entries.size() - from));
  return from + (std::ranges::lower_bound(rest, id, {}, &IdAt::id) - rest.begin());
}

}  // namespace

const SortedIds& UpdateWatch::sorted() {
  if (sorted_) return *sorted_;
  const Placement where = ids_.placement();
  if (where.on_device()) ids_ = Array::copy_of(ids_, Placement::cpu(), cuda::OwnedStream(where.device));
  if (ids_.dtype() != kInt64 || !is_packed(ids_))
    ids_ = checked_ids(ids_, {Feature::kNoRowCount, "id", "rows"}, kInt64, Placement::cpu(), {});
  return sorted_.emplace(ids_.values<int64_t>());
}

void UpdateWatch::updated(const Update& update) {
  const std::lock_guard lock(mutex_);
  const std::span<const IdAt> entries = sorted().entries();
  size_t at = 0;
  for (const int64_t signed_id : update.ids.values<int64_t>()) {
    const auto id = static_cast<uint64_t>(signed_id);
    for (at = seek(entries, at, id); at < entries.size() && entries[at].id == id; ++at) {
      changed_.resize(entries.size());
      changed_[at] = true;
    }
    if (at == entries.size()) return;
  }
}

void UpdateWatch::distrust_all(const std::exception_ptr& /*error*/) noexcept {
  const std::lock_guard lock(mutex_);
  all_changed_ = true;
}

UpdatedIds UpdateWatch::changes() {
  const std::lock_guard lock(mutex_);
  UpdatedIds found;
  if (changed_.empty() && !all_changed_) return found;
  const std::span<const IdAt> entries = sorted().entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    if (!all_changed_ && !changed_[at]) continue;
    const auto id = static_cast<int64_t>(entries[at].id);
    if (found.ids.empty() || found.ids.back() != id) found.ids.push_back(id);
    found.positions.push_back(entries[at].position);
    found.which.push_back(std::ssize(found.ids) - 1);
  }
  return found;
}

}  // namespace featcache
