#include "cache/plan/sweep_planner.h"

#include <algorithm>
#include <cmath>

#include "io/disk_speed.h"

namespace featcache {
namespace {

/// Beyond the last, too many rows find their set full of rows that are needed sooner.
constexpr double kShares[] = {0.15, 0.3, 0.45, 0.6};
/// The share of the hits that is lost, over that of the slots that is spent. Those slots held the least useful rows.
constexpr double kHitsLostPerSlot = 0.5;
/// A larger share must promise to be this much faster, as the model is rough.
constexpr double kLeastGain = 1.08;
constexpr double kWeightOfABatch = 0.125;
/// Waste shows only while sweeping. It fades for each batch without, so that sweeps are tried again now and then.
constexpr double kForgetting = 0.001;

}  // namespace

double SweepPlanner::misses_at(double share) const {
  return std::max(ids_ - hits_ * (1 - kHitsLostPerSlot * share), 1.0) + (share > 0 ? wasted_ : 0);
}

double SweepPlanner::cost_at(double share) const {
  const double misses = misses_at(share);
  const double pending = misses * in_flight_ + share * static_cast<double>(table_.slots);
  const auto row = static_cast<double>(table_.row_bytes);
  // The gaps between wanted rows are distributed exponentially. Those up to the merge gap are read, and others end a
  // read.
  const double mean_gap = row * std::max(static_cast<double>(table_.num_rows) / pending - 1, 1e-9);
  const double limit = static_cast<double>(table_.merge_gap_bytes) / mean_gap;
  const double ends = std::exp(-limit);
  const double read_cost = static_cast<double>(table_.merge_gap_bytes + kSmallReadBytes);
  return misses * (row + mean_gap * (1 - ends * (1 + limit)) + ends * read_cost);
}

void SweepPlanner::note_arrival(int64_t swept) {
  const Lock lock(mutex_);
  wasted_ += swept > 0 ? kWeightOfABatch * (static_cast<double>(swept) - wasted_) : -kForgetting * wasted_;
}

void SweepPlanner::note_batch(int64_t ids, int64_t misses, int64_t swept, int64_t in_flight) {
  if (table_.merge_gap_bytes == 0) return;
  const Lock lock(mutex_);
  const auto mix_in = [weight = ids_ > 0 ? kWeightOfABatch : 1](double& mean, double value) {
    mean += weight * (value - mean);
  };
  const auto hits = static_cast<double>(ids - misses);
  // However many hits there are, a loss is taken to be at most a few times the misses.
  mix_in(hits_, std::min(hits / (1 - kHitsLostPerSlot * share_), hits + 0.75 * static_cast<double>(misses)));
  mix_in(in_flight_, static_cast<double>(in_flight));
  mix_in(ids_, static_cast<double>(ids));
  wasted_ = std::max(wasted_ - kWeightOfABatch * static_cast<double>(swept), 0.0);
  share_ = 0;
  for (const double share : kShares) {
    // A sweep takes whole batches.
    const bool holds_two = share * static_cast<double>(table_.slots) >= 2 * misses_at(share);
    if (holds_two && cost_at(share) * kLeastGain < cost_at(share_)) share_ = share;
  }
}

int64_t SweepPlanner::budget_rows() const {
  const Lock lock(mutex_);
  return static_cast<int64_t>(share_ * static_cast<double>(table_.slots));
}

}  // namespace featcache
