#include "cache/cache_layout.h"

#include <algorithm>
#include <vector>

#include "runtime/arrays.h"
#include "table/table.h"

namespace featcache {
namespace {

/// Slots are numbered with int32.
constexpr int64_t kMaxSlots = INT32_MAX;

/// For announcements, both caches keep each slot's next use, and the host also a cursor and the announced ids. The host
/// keeps the state of each row too.
int32_t extra_bytes(bool on_host, int64_t ways, int64_t uses, int64_t id_bytes) {
  const int64_t for_uses = uses == 0 ? 0 : 4 * uses + 2 * ways + (on_host ? 1 + uses * id_bytes * 3 / 4 : 0);
  return static_cast<int32_t>(for_uses + (on_host ? 4 * ways : 0));
}

}  // namespace

CacheLayout CacheLayout::plan(int64_t budget_bytes, const CachedRows& rows, int32_t max_ways, Policy policy) {
  const bool sparse = rows.count < 0;
  const int64_t row_bytes = rows.row_bytes;
  const CacheLayout no_slots{.row_bytes = row_bytes};
  if (rows.count == 0 || row_bytes == 0) return no_slots;
  const bool on_host = max_ways == kHostWays;
  const int64_t slot_bytes = row_bytes + int64_t{sizeof(Slot)} + extra_bytes(on_host, 1, 0, 0);
  if (slot_bytes > budget_bytes) return no_slots;

  for (int64_t spare_eighths = rows.updatable ? 8 : 0; !sparse && spare_eighths >= 0; --spare_eighths) {
    const int64_t slots = rows.count + std::min(rows.count, kMaxSlots) * spare_eighths / 8;
    const int64_t sets = ceil_div(slots, max_ways);
    const auto ways = static_cast<int32_t>(ceil_div(slots, sets));
    const CacheLayout whole{sets, ways, max_ways, 0, row_bytes, false, 0, extra_bytes(on_host, ways, 0, 0)};
    if (whole.slots() <= std::min(kMaxSlots, budget_bytes / slot_bytes) && whole.total_bytes() <= budget_bytes)
      return whole;
  }

  // Counters take at most a sixteenth of what rows do, unless rows are tiny. Keys beyond that share them.
  const int64_t max_counters_per_slot = policy == Policy::kLfu ? std::clamp<int64_t>(row_bytes / 16, 2, 16) : 0;
  const int64_t ways = std::min<int64_t>(max_ways, (budget_bytes - max_ways) / (slot_bytes + max_counters_per_slot));
  if (ways <= 0) return no_slots;
  const int64_t most_counters = ways * max_counters_per_slot;
  const int64_t id_bytes = sparse || rows.count > INT32_MAX ? 8 : 4;
  const auto set_bytes = [&](int64_t counters, int64_t uses) {
    return ways * (row_bytes + int64_t{sizeof(Slot)}) + max_ways + counters +
           extra_bytes(on_host, ways, uses, id_bytes);
  };
  // Announcements take at most an eighth of what rows do, unless those are trained.
  const int64_t uses_per_slot = std::clamp<int64_t>(row_bytes / 64, rows.trained ? 2 : 0, kMaxUsesPerSlot);
  int64_t uses = rows.lookahead && ways == max_ways ? ways * uses_per_slot : 0;
  if (set_bytes(most_counters, uses) > budget_bytes) uses = 0;
  const auto sets_with = [&](int64_t counters) {
    return std::min(kMaxSlots / ways, budget_bytes / set_bytes(counters, uses));
  };
  const int64_t counters =
      sparse ? most_counters : std::min(most_counters, ceil_div(rows.count, sets_with(most_counters)));
  return {sets_with(counters),
          static_cast<int32_t>(ways),
          max_ways,
          static_cast<int32_t>(counters),
          row_bytes,
          sparse,
          static_cast<int32_t>(uses),
          extra_bytes(on_host, ways, uses, id_bytes)};
}

CacheLayout plan_cache(const Table& table, Capacity capacity, int32_t max_ways, Policy policy, bool lookahead,
                       bool trained) {
  const Schema& stored = table.schema();
  return CacheLayout::plan(capacity.bytes(stored.bytes()),
                           {stored.num_rows, stored.row_bytes(), stored.updatable(), lookahead, trained}, max_ways,
                           policy);
}

Array keys_by_score(const CacheView& cache) {
  std::vector<int32_t> slots;
  for (int32_t slot = 0; slot < cache.slots(); ++slot) {
    if (cache.tags(slot / cache.ways)[slot % cache.ways] != kEmptyTag) slots.push_back(slot);
  }
  std::ranges::sort(slots, std::greater(), [&](int32_t slot) { return cache.all_slots[slot].score; });
  Array keys = Array::empty({std::ssize(slots)}, kInt64);
  std::ranges::transform(slots, elements<int64_t>(keys), [&](int32_t slot) { return cache.all_slots[slot].key; });
  return keys;
}

}  // namespace featcache
