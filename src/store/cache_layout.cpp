#include "store/cache_layout.h"

#include <algorithm>

namespace featcache {
namespace {

/// Slots are numbered with int32.
constexpr int64_t kMaxSlots = INT32_MAX;

}  // namespace

CacheLayout CacheLayout::plan(int64_t budget_bytes, const CachedRows& rows, int32_t max_ways, Policy policy) {
  const bool sparse = rows.count < 0;
  const int64_t row_bytes = rows.row_bytes;
  if (rows.count == 0 || row_bytes == 0) return {};
  const int64_t slot_bytes = row_bytes + int64_t{sizeof(Slot)};
  if (slot_bytes > budget_bytes) return {};

  for (int64_t spare_eighths = rows.updatable ? 8 : 0; !sparse && spare_eighths >= 0; --spare_eighths) {
    const int64_t slots = rows.count + std::min(rows.count, kMaxSlots) * spare_eighths / 8;
    const int64_t sets = ceil_div(slots, max_ways);
    const CacheLayout whole{sets, static_cast<int32_t>(ceil_div(slots, sets)), max_ways, 0, row_bytes};
    if (whole.slots() <= std::min(kMaxSlots, budget_bytes / slot_bytes) && whole.total_bytes() <= budget_bytes)
      return whole;
  }

  // Counters take at most a sixteenth of what rows do, unless rows are tiny. Keys beyond that share them.
  const int64_t max_counters_per_slot = policy == Policy::kLfu ? std::clamp<int64_t>(row_bytes / 16, 2, 16) : 0;
  const int64_t ways = std::min<int64_t>(max_ways, (budget_bytes - max_ways) / (slot_bytes + max_counters_per_slot));
  if (ways <= 0) return {};
  const auto sets_with = [&](int64_t counters) {
    return std::min(kMaxSlots / ways, budget_bytes / (ways * slot_bytes + max_ways + counters));
  };
  const int64_t most_counters = ways * max_counters_per_slot;
  const int64_t counters =
      sparse ? most_counters : std::min(most_counters, ceil_div(rows.count, sets_with(most_counters)));
  return {sets_with(counters), static_cast<int32_t>(ways), max_ways, static_cast<int32_t>(counters), row_bytes, sparse};
}

bool Ageing::start_batch(int64_t ids) {
  // A row at the edge of being worth a slot is then counted often enough to be told from a cold one.
  constexpr int64_t kAccessesPerSlot = 64;
  constexpr int64_t kMinBatches = 16;
  const bool halve =
      by_frequency_ ? accesses_ >= kAccessesPerSlot * slots_ && batches_ >= kMinBatches : now_ >= kMaxScore;
  if (halve) {
    accesses_ = 0;
    batches_ = 0;
    now_ /= 2;
  }
  accesses_ += ids;
  ++batches_;
  ++now_;
  return halve;
}

}  // namespace featcache
