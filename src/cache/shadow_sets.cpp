#include "cache/shadow_sets.h"

#include <algorithm>

namespace featcache {
namespace {

constexpr int64_t kMostShadowedSlots = 512;
/// A shadowed access costs as much as several real ones, so in a small cache only one set in this many is shadowed.
constexpr int64_t kSetsPerShadowedSet = 16;
/// The lead is averaged over this many accesses for each slot, and over enough to be more than chance.
constexpr int64_t kAveragedAccessesPerSlot = 4;
constexpr int64_t kLeastAveragedAccesses = 512;
constexpr double kLeadThatBringsRecency = 0.04;
constexpr double kLeadThatBringsFrequencyBack = 0.01;

}  // namespace

ShadowSets::ShadowSets(const CacheLayout& layout)
    : layout_(layout),
      sets_(
          static_cast<int32_t>(std::min(ceil_div(layout.sets, kSetsPerShadowedSet), kMostShadowedSlots / layout.ways))),
      by_recency_(int64_t{sets_} * layout.ways),
      by_frequency_(by_recency_.size()),
      counters_(int64_t{sets_} * layout.counters_per_set) {}

bool ShadowSets::access_by_recency(uint64_t key, std::span<Way> set) const {
  const auto found = std::ranges::find(set, key, &Way::key);
  *(found != set.end() ? found : std::ranges::min_element(set, {}, &Way::score)) = {key,
                                                                                    static_cast<uint64_t>(accesses_)};
  return found != set.end();
}

bool ShadowSets::access_by_frequency(uint64_t key, const Home& home, std::span<Way> set) {
  if (const auto found = std::ranges::find(set, key, &Way::key); found != set.end()) {
    ++found->score;
    return true;
  }
  const uint32_t count = counter(home) = std::min(counter(home) + 1U, kMaxCount);
  if (Way& victim = *std::ranges::min_element(set, {}, &Way::score); count > victim.score) {
    counter(home) = 0;
    if (victim.score > 0 && layout_.home(victim.key).set == home.set)
      counter(layout_.home(victim.key)) = std::min<uint64_t>(victim.score, kMaxCount);
    victim = {key, count};
  }
  return false;
}

void ShadowSets::note_access(uint64_t key) {
  const Home home = layout_.home(key);
  if (home.set >= sets_) return;
  const int64_t slots = std::ssize(by_frequency_);
  if (++accesses_ % (kAccessesPerSlotBetweenHalvings * slots) == 0) {
    for (Way& way : by_frequency_) way.score /= 2;
    for (uint8_t& count : counters_) count /= 2;
  }
  const auto set_of = [&](std::span<Way> ways) { return ways.subspan(int64_t{home.set} * layout_.ways, layout_.ways); };
  const int lead = static_cast<int>(access_by_recency(key, set_of(by_recency_))) -
                   static_cast<int>(access_by_frequency(key, home, set_of(by_frequency_)));
  const auto averaged = static_cast<double>(std::max(kAveragedAccessesPerSlot * slots, kLeastAveragedAccesses));
  lead_of_recency_ += (lead - lead_of_recency_) / averaged;
  recency_leads_ = lead_of_recency_ > (recency_leads_ ? -kLeadThatBringsFrequencyBack : kLeadThatBringsRecency);
}

}  // namespace featcache
