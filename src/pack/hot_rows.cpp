#include "pack/hot_rows.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "base/checksum.h"
#include "cache/cache_layout.h"
#include "cache/use_threshold.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"

namespace featcache {
namespace {

/// The ids that would be left if each set of the cache kept its most used rows. Those in `taken` are passed over.
std::vector<int64_t> most_used_by_set(const CacheLayout& cache, std::span<const UseCount> uses,
                                      std::span<const int64_t> taken) {
  constexpr int kIdBits = 48;
  // For each set a heap of its best so far, with the worst of them on top: the uses, and below them the id. 0 is none.
  std::vector<uint64_t> best(cache.slots());
  auto next_taken = taken.begin();
  for (int64_t id = 0; id < std::ssize(uses) && cache.sets > 0; ++id) {
    if (next_taken != taken.end() && *next_taken == id) {
      ++next_taken;
      continue;
    }
    if (uses[id] == 0) continue;
    const std::span heap(best.data() + int64_t{cache.home(id).set} * cache.ways, cache.ways);
    if (uses[id] <= heap.front() >> kIdBits) continue;
    std::ranges::pop_heap(heap, std::greater());
    heap.back() = uint64_t{uses[id]} << kIdBits | id;
    std::ranges::push_heap(heap, std::greater());
  }
  std::vector<int64_t> ids;
  ids.reserve(best.size() - std::ranges::count(best, 0));
  for (const uint64_t entry : best) {
    if (entry != 0) ids.push_back(static_cast<int64_t>(entry & ((uint64_t{1} << kIdBits) - 1)));
  }
  hwy::Sorter()(ids.data(), ids.size(), hwy::SortAscending());
  return ids;
}

/// The `count` most used ids, or all that are used. Those in `taken` are passed over.
std::vector<int64_t> most_used(int64_t count, std::span<const UseCount> uses, std::span<const int64_t> taken) {
  std::vector<int64_t> rows_by_uses(size_t{std::numeric_limits<UseCount>::max()} + 1);
  for (const UseCount own : uses) ++rows_by_uses[own];
  for (const int64_t id : taken) --rows_by_uses[uses[id]];
  UseThreshold threshold(rows_by_uses, count, /*fewest_uses=*/1);
  std::vector<int64_t> ids;
  for (int64_t id = 0; id < std::ssize(uses); ++id) {
    if (threshold.is_reached_by(uses[id]) && !std::ranges::binary_search(taken, id) && threshold.chooses(uses[id]))
      ids.push_back(id);
  }
  return ids;
}

/// All rows of a cache that is filled once, even if another process has chosen them. So the packs of all ranks name the
/// same rows, and a later run finds them again whichever rank fills its cache.
std::vector<int64_t> fixed_rows_of(Cache& cache, std::span<const int64_t> wanted) {
  cache.fill_once(wanted);
  const Array ids = cache.ids_by_score();
  return {ids.values<int64_t>().begin(), ids.values<int64_t>().end()};
}

}  // namespace

std::vector<Tier*> hot_caches(Tier& top) {
  std::vector<Tier*> caches = top.caches();
  while (caches.size() > kHotCaches) caches.pop_back();
  return caches;
}

HotIds choose_hot_ids(Tier& top, std::span<const UseCount> uses) {
  HotIds ids;
  const std::vector<Tier*> caches = hot_caches(top);
  for (size_t level = 0; level < caches.size(); ++level) {
    Cache& cache = caches[level]->cache();
    ids[level] = cache.is_filled_once() ? fixed_rows_of(cache, most_used(cache.slots(), uses, ids[0]))
                                        : most_used_by_set(cache.layout(), uses, ids[0]);
  }
  return ids;
}

HotRows::HotRows(Tier& top, HotIds& ids, int64_t copied_bytes) {
  const std::vector<Tier*> caches = hot_caches(top);
  // The lower cache comes first. It is then full, and keeps no second copy of the rows that pass through it.
  for (size_t level = caches.size(); level-- > 0;) {
    Cache& cache = caches[level]->cache();
    residence_marks_.push_back(cache.make_room_for_residents());
    if (cache.is_filled_once()) {
      const std::vector<int64_t> fixed = fixed_rows_of(cache, ids[level]);
      std::erase_if(ids[level], [&](int64_t id) { return !std::ranges::binary_search(fixed, id); });
    }
    std::vector<std::byte*> held = hold(*caches[level], ids[level], copied_bytes);
    held.insert(held.end(), addresses_.begin(), addresses_.end());
    addresses_ = std::move(held);
  }
  rows_in_first_cache_ = std::ssize(ids[0]);
  checksums_ = checksums_of(ids);
}

std::array<uint64_t, kHotCaches> HotRows::checksums_of(const HotIds& ids) {
  std::array<uint64_t, kHotCaches> checksums = {};
  for (size_t level = 0; level < kHotCaches; ++level)
    checksums[level] = checksum_of(ids[level].data(), std::ssize(ids[level]) * int64_t{sizeof(int64_t)});
  return checksums;
}

HotRows::~HotRows() {
  if (!mark_.inherited()) readers_.wait();
}

std::vector<std::byte*> HotRows::hold(Tier& cache, std::vector<int64_t>& ids, int64_t& copied_bytes) {
  constexpr int64_t kBytesAtOnce = int64_t{16} << 20;
  const int64_t row_bytes = cache.table().stored_row_bytes();
  const int64_t step = ceil_div(kBytesAtOnce, row_bytes + allowance::kBookkeepingPerRow);
  std::vector<std::byte*> held;
  held.reserve(ids.size());
  for (int64_t begin = 0; begin < std::ssize(ids); begin += step) {
    const int64_t count = std::min(step, std::ssize(ids) - begin);
    const RowLease lease = cache.acquire_async(std::vector(ids.begin() + begin, ids.begin() + begin + count)).wait();
    const LeasedRows& rows = detail::LeaseState::rows_of(lease);
    const Array addresses = Array::copy_of(rows.addresses);
    const std::pair overflow = address_range(rows.overflow);
    const auto has_no_slot = [&](const std::byte* row) { return row >= overflow.first && row < overflow.second; };
    const std::span<std::byte*> found(elements<std::byte*>(addresses), count);

    const int64_t room =
        std::min<int64_t>(std::ranges::count_if(found, has_no_slot), copied_bytes / std::max<int64_t>(row_bytes, 1));
    copied_bytes -= room * row_bytes;
    const Array copies = cache.table().format().stored_rows(room, cache.placement());
    for (int64_t i = 0, copied = 0; i < count; ++i) {
      std::byte* row = found[i];
      if (has_no_slot(row)) {
        if (copied == room) continue;
        const int64_t in_overflow = (row - overflow.first) / row_bytes;
        copy_array(slice(rows.overflow, in_overflow, in_overflow + 1), slice(copies, copied, copied + 1).mutable_view(),
                   {});
        row = rows_of(copies)[copied++];
      }
      ids[held.size()] = ids[begin + i];
      held.push_back(row);
    }
    if (room > 0) copies_.push_back(copies);
    detail::LeaseState::keep_only_pins(lease);
    pins_.push_back(lease);
  }
  ids.resize(held.size());
  return held;
}

void HotRows::keep_until(const std::vector<cuda::Event>& events) const {
  for (const cuda::Event& event : events) readers_.add(event);
}

}  // namespace featcache
