// What a stack of tiers is told of the reads to come.
#include <algorithm>

#include "base/trace.h"
#include "runtime/arrays.h"
#include "table/tier.h"

namespace featcache {

std::vector<Tier*> Tier::caches() const {
  std::vector<Tier*> found;
  for (Tier* tier = const_cast<Tier*>(this); tier->cache_role().fallback != nullptr; tier = tier->cache_role().fallback)
    found.push_back(tier);
  return found;
}

std::vector<Tier*> Tier::foreseeing_caches() const {
  std::vector<Tier*> found = caches();
  found.resize(std::min<size_t>(found.size(), placement().on_device() ? 2 : 1));
  std::erase_if(found, [](const Tier* cache) { return cache->cache_role().window_ids == 0; });
  return found;
}

int64_t Tier::window_ids() const {
  int64_t most = 0;
  for (const Tier* cache : foreseeing_caches()) most = std::max(most, cache->cache_role().window_ids);
  return most;
}

int64_t Tier::announced_ids() {
  int64_t most = 0;
  for (Tier* cache : foreseeing_caches()) most = std::max(most, cache->own_announced_ids());
  return most;
}

DType Tier::narrowest_id_type() const { return num_rows() == kNoRowCount ? kInt64 : id_type_for(num_rows()); }

Announcement Tier::announce(const ArrayView& ids, Stream stream) {
  check_ids(ids);
  if (ids.placement().on_device()) {
    const cuda::DeviceScope scope(ids.placement().device, stream);
    cuda::refuse_capture(stream, "an announcement", "the host keeps track of the batches to come");
  }
  return announce_checked(checked_ids(ids, id_range(), narrowest_id_type(), Placement::cpu(), stream), stream);
}

Announcement Tier::announce_checked(const Array& ids, Stream stream) {
  const TraceSpan span("announce");
  require_usable();
  const auto token = std::make_shared<const bool>();
  for (Tier* cache : foreseeing_caches()) {
    const bool usable =
        ids.placement().on_device() ? ids.placement() == cache->placement() : ids.dtype() == narrowest_id_type();
    cache->expect(token, usable ? ids : checked_ids(ids, id_range(), narrowest_id_type(), Placement::cpu(), stream));
  }
  return Announcement(token);
}

void Tier::warm_up(const ArrayView& ids, Stream stream) {
  constexpr int64_t kBytesAtOnce = int64_t{16} << 20;
  constexpr int64_t kBookkeepingPerRow = 80;
  check_ids(ids);
  const Array wanted = checked_ids(ids, id_range(), kInt64, Placement::cpu(), stream);
  const std::vector<Tier*> stack = caches();
  const int64_t step = ceil_div(kBytesAtOnce, row_bytes() + kBookkeepingPerRow);
  for (auto cache = stack.rbegin(); cache != stack.rend(); ++cache) {
    const int64_t count = std::min(wanted.size(), (*cache)->cache_role().slots);
    const Array order = Array::copy_of(slice(wanted, 0, count));
    // Some sets get more rows than they hold, and keep the first of them, or under LRU the last. Each half is one pass
    // over the disk.
    std::pair<int64_t, int64_t> halves[] = {{0, count / 2}, {count / 2, count}};
    if ((*cache)->cache_role().policy == Policy::kLru) std::swap(halves[0], halves[1]);
    for (const auto& [begin, end] : halves) {
      std::sort(elements<int64_t>(order) + begin, elements<int64_t>(order) + end);
      for (int64_t at = begin; at < end; at += step)
        static_cast<void>((*cache)->acquire(slice(order, at, std::min(end, at + step))));
    }
  }
}

Array Tier::cached_ids() {
  require_usable();
  const std::vector<Tier*> stack = caches();
  if (stack.empty()) return Array::empty({0}, kInt64);
  return (*std::ranges::max_element(stack, {}, [](const Tier* cache) { return cache->cache_role().slots; }))
      ->own_cached_ids();
}

}  // namespace featcache
