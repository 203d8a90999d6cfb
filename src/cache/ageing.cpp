#include "cache/ageing.h"

namespace featcache {
namespace {

constexpr int64_t kLeastBatchesBetweenHalvings = 16;
/// When recency takes over, times start at this power of two, above any count. Shifting it out leaves counts of 0 or 1.
constexpr int kBitsBelowFirstTime = 29;
static_assert(uint32_t{2} << kBitsBelowFirstTime == kMaxScore);

}  // namespace

Ageing::Ageing(Policy policy, const CacheLayout& layout)
    : by_frequency_(policy == Policy::kLfu), slots_(layout.slots()) {
  if (layout.counters_per_set > 0) shadows_.emplace(layout);
}

int Ageing::start_batch(int64_t ids, bool looks_ahead) {
  int bits = 0;
  if (shadows_) {
    // The reads between two announced batches, such as an optimiser's, must not change the policy back and forth.
    accesses_without_lookahead_ = looks_ahead ? 0 : accesses_without_lookahead_ + ids;
    const bool may_follow_shadows = accesses_without_lookahead_ > slots_ + ids;
    shadowed_sets_ = looks_ahead ? 0 : shadows_->sets();
    if (const bool by_frequency = !may_follow_shadows || !shadows_->recency_leads(); by_frequency != by_frequency_) {
      by_frequency_ = by_frequency;
      bits = by_frequency ? kBitsBelowFirstTime : 0;
      accesses_ = batches_ = 0;
      now_ = uint32_t{1} << kBitsBelowFirstTime;
    }
  }
  const bool counts_are_old =
      accesses_ >= kAccessesPerSlotBetweenHalvings * slots_ && batches_ >= kLeastBatchesBetweenHalvings;
  if (by_frequency_ ? counts_are_old : now_ >= kMaxScore) {
    bits = 1;
    accesses_ = batches_ = 0;
    now_ /= 2;
  }
  accesses_ += ids;
  ++batches_;
  ++now_;
  return bits;
}

}  // namespace featcache
