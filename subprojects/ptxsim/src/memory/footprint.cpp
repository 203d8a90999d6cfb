#include "memory/footprint.hpp"

#include <algorithm>

namespace ptxsim {

void Footprint::RangeSet::add(Range range) {
  constexpr size_t kUnsortedAllowance = 1 << 18;
  if (!ranges_.empty() && ranges_.back().absorb(range)) return;
  ranges_.push_back(range);
  if (ranges_.size() > 2 * normalised_ + kUnsortedAllowance) normalise();
}

void Footprint::RangeSet::normalise() {
  if (normalised_ == ranges_.size()) return;
  std::ranges::sort(ranges_, {}, &Range::begin);
  normalised_ = 0;
  for (const Range range : ranges_) {
    if (normalised_ == 0 || !ranges_[normalised_ - 1].absorb(range)) ranges_[normalised_++] = range;
  }
  ranges_.resize(normalised_);
}

std::optional<uint64_t> Footprint::RangeSet::find_common(RangeSet& other) {
  if (ranges_.empty() || other.ranges_.empty()) return std::nullopt;
  if (ranges_.size() > other.ranges_.size()) return other.find_common(*this);
  other.normalise();
  for (const Range range : ranges_) {
    const auto next = std::ranges::upper_bound(other.ranges_, range.begin, {}, &Range::end);
    if (next != other.ranges_.end() && next->begin < range.end) return std::max(range.begin, next->begin);
  }
  return std::nullopt;
}

std::optional<Footprint::Conflict> Footprint::find_conflict(Footprint& other) {
  const auto kind_of = [](size_t set) { return AccessKind{.writes = set % 2 == 1, .coherent = set >= 2}; };
  for (size_t mine = 0; mine < sets_.size(); ++mine) {
    for (size_t theirs = 0; theirs < sets_.size(); ++theirs) {
      if (!kind_of(mine).conflicts_with(kind_of(theirs))) continue;
      if (const std::optional<uint64_t> address = sets_[mine].find_common(other.sets_[theirs])) {
        return Conflict{*address, kind_of(mine), kind_of(theirs)};
      }
    }
  }
  return std::nullopt;
}

}  // namespace ptxsim
