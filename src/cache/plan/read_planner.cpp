#include "cache/plan/read_planner.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "cache/plan/lap.h"
#include "io/disk_speed.h"
#include "runtime/ids.h"
#include "runtime/memory_account.h"

namespace featcache {
namespace {

/// A stripe holds several of the longest reads.
constexpr int64_t kSampledStripeBytes = 4 * kMaxReadBytes;
constexpr int64_t kLeastSampledStripes = 32;
/// The sample reaches back over this many ids for each slot, which tells the frequent rows from the others.
constexpr int64_t kIdsPerSlot = 16;
constexpr int64_t kMaxSampledIds = int64_t{1} << 16;
/// A scan with less memory than this comes nowhere near a loader's allowance, and leaves none unused.
constexpr double kSmallScanBytes = 32 << 20;
constexpr int32_t kHotWays[] = {1, 2, 3, 4, 6, 8, 11, 14};
/// The trial flatters a scan, whose laps never quite fill their memory, and whose hot rows take time to find.
constexpr double kLeastGainOfAScan = 1.12;
/// Starting one costs a round, and the next uses that the cache has noted.
constexpr double kLeastGainOfAStart = 1.15;
/// Fewer hot ways evict rows that batches count on, so small differences change no plan.
constexpr double kLeastGainOfAChange = 1.02;

/// One use of a row by a batch of the sample.
struct Use {
  uint32_t id;
  int32_t batch;
  /// How many batches of the sample use the row.
  int32_t uses;
  /// How many batches earlier it was last used, as if the sample repeated. 0 if this is the only use.
  int32_t interval;
};

/// The sampled batches, and what they would cost.
class Trial {
 public:
  /// Each key is an id, with its batch's number in the low half.
  Trial(const PlannedTable& table, int64_t sampled_rows, int64_t batches, std::vector<uint64_t> keys)
      : table_(table), sampled_rows_(sampled_rows), batches_(batches), rows_by_uses_(batches + 1) {
    hwy::Sorter()(keys.data(), keys.size(), hwy::SortAscending());
    keys.erase(std::ranges::unique(keys).begin(), keys.end());
    uses_.reserve(keys.size());
    rows_by_uses_[0] = sampled_rows;
    for (size_t first = 0, end = 0; first < keys.size(); first = end) {
      while (end < keys.size() && keys[end] >> 32 == keys[first] >> 32) ++end;
      const auto uses = static_cast<int32_t>(end - first);
      --rows_by_uses_[0];
      ++rows_by_uses_[uses];
      auto previous = static_cast<int32_t>(static_cast<int32_t>(keys[end - 1]) - batches);
      for (size_t at = first; at < end; ++at) {
        const auto batch = static_cast<int32_t>(keys[at]);
        uses_.push_back({static_cast<uint32_t>(keys[at] >> 32), batch, uses, uses > 1 ? batch - previous : 0});
        previous = batch;
      }
    }
  }

  /// The uses that miss if that many ways keep the most frequent rows. A use does not count towards its own row's
  /// frequency, or rows that were wanted once by chance would pass for frequent ones.
  [[nodiscard]] std::vector<Use> misses_by_frequency(int32_t ways) const {
    // Without frequencies, the rows that a scan finds in the cache are there by chance.
    double room = table_.policy == Policy::kLfu ? sampled_slots(ways) : 0;
    int64_t least_uses = batches_;
    for (; least_uses > 0 && room >= static_cast<double>(rows_by_uses_[least_uses]); --least_uses)
      room -= static_cast<double>(rows_by_uses_[least_uses]);
    const double kept_of_least = room / static_cast<double>(std::max<int64_t>(rows_by_uses_[least_uses], 1));
    std::vector<Use> misses;
    misses.reserve(uses_.size());
    for (const Use& use : uses_) {
      const int64_t others = use.uses - 1;
      if (others < least_uses || (others == least_uses && chance_of(use) >= kept_of_least)) misses.push_back(use);
    }
    return misses;
  }

  /// The same for a cache that knows the next uses within `ahead` batches. Some ways keep the most frequent rows, and
  /// the others those that are used again soonest.
  [[nodiscard]] std::vector<Use> misses_by_next_use(int64_t ahead) const {
    const int32_t frequent_ways = table_.policy == Policy::kLfu ? table_.cache.ways / 2 : 0;
    std::vector<Use> misses = misses_by_frequency(frequent_ways);
    std::vector<double> held_by_interval(batches_ + 1);
    for (const Use& use : misses) held_by_interval[use.interval] += use.interval;
    double room = sampled_slots(table_.cache.ways - frequent_ways) * static_cast<double>(batches_);
    int64_t longest = 0;
    while (longest < std::min(ahead, batches_) && room >= held_by_interval[longest + 1])
      room -= held_by_interval[++longest];
    std::erase_if(misses, [&](const Use& use) { return use.interval > 0 && use.interval <= longest; });
    std::vector<Use> without_lookahead = misses_by_frequency(table_.cache.ways);
    return misses.size() < without_lookahead.size() ? std::move(misses) : std::move(without_lookahead);
  }

  /// For a batch, if the misses of that many are read together.
  [[nodiscard]] double cost(const std::vector<Use>& misses, double together) const {
    together = std::clamp(together, 1.0, static_cast<double>(batches_));
    const double fewer = std::floor(together);
    const double cost_with_fewer = cost_in_groups(misses, static_cast<int64_t>(fewer));
    if (together == fewer) return cost_with_fewer;
    return std::lerp(cost_with_fewer, cost_in_groups(misses, static_cast<int64_t>(fewer) + 1), together - fewer);
  }

 private:
  static double chance_of(const Use& use) { return static_cast<double>(mix(use.id) >> 32) / 0x1p32; }

  [[nodiscard]] double sampled_slots(int32_t ways) const {
    return static_cast<double>(table_.cache.sets * ways) * static_cast<double>(sampled_rows_) /
           static_cast<double>(table_.num_rows);
  }

  /// Merges the reads of each whole group of batches as an elevator would.
  [[nodiscard]] double cost_in_groups(const std::vector<Use>& misses, int64_t group_size) const {
    struct Read {
      int64_t begin = 0;
      int64_t end = 0;
    };
    const int64_t row_bytes = table_.cache.row_bytes;
    const double least_cost = table_.cost_of_a_read();
    const auto cost_of = [&](const Read& read) {
      return read.end > read.begin ? std::max(least_cost, static_cast<double>(read.end - read.begin)) : 0;
    };
    // The latest batches make up the groups.
    std::vector<Read> open(batches_ / group_size);
    double total = 0;
    for (const Use& use : misses) {
      const size_t group = static_cast<uint32_t>(batches_ - 1 - use.batch) / static_cast<uint32_t>(group_size);
      if (group >= open.size()) continue;
      Read& read = open[group];
      const int64_t begin = use.id * row_bytes;
      if (read.end == 0 || begin - read.end > table_.merge_gap_bytes ||
          begin + row_bytes - read.begin > kMaxReadBytes) {
        total += cost_of(read);
        read.begin = begin;
      }
      read.end = begin + row_bytes;
    }
    for (const Read& read : open) total += cost_of(read);
    return total / static_cast<double>(std::ssize(open) * group_size);
  }

  const PlannedTable& table_;
  int64_t sampled_rows_;
  int64_t batches_;
  /// By id, and then by batch.
  std::vector<Use> uses_;
  std::vector<int64_t> rows_by_uses_;
};

}  // namespace

double PlannedTable::cost_of_a_read() const {
  return static_cast<double>(merge_gap_bytes + std::max(kSmallReadBytes, cache.row_bytes));
}

double Demand::scan_budget_rows(const CacheLayout& cache, int32_t hot_ways, double ids, double cold) const {
  // A scan notes no next uses. What is set aside for those and for the announced ids pays for its own lists: an id for
  // each announced row, and for each row of a lap, of which half are held on average, a row's number too.
  constexpr int64_t kWordBytes = sizeof(uint32_t);
  const int64_t set_aside = cache.sets * (cache.extra_bytes_per_set - kWordBytes * cache.ways);
  const auto row_bytes = static_cast<double>(cache.row_bytes);
  const auto lent = static_cast<double>(cache.sets * (cache.ways - hot_ways));
  // The batches in flight, and the one that is being used, may each take memory for all their rows. A lease needs it
  // only for its cold ones. A copy needs all, and the cold rows besides while one batch is copied and the next one
  // read.
  const auto complete = static_cast<double>(in_flight_during_a_scan + 1);
  const double unused =
      static_cast<double>(in_flight + 1) * ids - (leases ? complete * cold : complete * ids + 2 * cold);
  const double bytes =
      (lent + unused) * row_bytes + static_cast<double>(set_aside - kWordBytes * cache.scan_window_ids());
  return (bytes - std::clamp<double>((bytes - kSmallScanBytes) / 8, 0, allowance::kLeftUnusedByAScan)) /
         (row_bytes + 2 * kWordBytes);
}

ReadPlanner::ReadPlanner(const PlannedTable& table)
    : table_(table),
      stripe_bits_(static_cast<int>(std::bit_width(
          static_cast<uint64_t>(kSampledStripeBytes / std::max<int64_t>(table.cache.row_bytes, 1) / 2)))) {
  const int64_t stripe_rows = int64_t{1} << stripe_bits_;
  const int64_t stripes = ceil_div(table.num_rows, stripe_rows);
  const double share =
      std::max(static_cast<double>(kMaxSampledIds) / static_cast<double>(kIdsPerSlot * table.cache.slots() + 1),
               static_cast<double>(kLeastSampledStripes) / static_cast<double>(stripes + 1));
  sampled_hashes_ = share < 1 ? static_cast<uint64_t>(share * 0x1p64) : UINT64_MAX;
  for (int64_t stripe = 0; stripe < stripes; ++stripe)
    sampled_rows_ += is_sampled(stripe) ? std::min(stripe_rows, table.num_rows - stripe * stripe_rows) : 0;
}

/// Fibonacci hashing, which spreads the sampled stripes evenly. The offset keeps the first stripe, where sorted graphs
/// have their hubs, from being in every sample.
bool ReadPlanner::is_sampled(uint64_t stripe) const { return (stripe + 1) * 0x9e3779b97f4a7c15 <= sampled_hashes_; }

void ReadPlanner::note_batch(const Array& ids, int64_t batch_ids) {
  SampledBatch batch{.ids = {}, .all_ids = ids.size(), .batch_ids = batch_ids};
  with_id_type(ids.dtype(), [&]<class Id>(Id) {
    for (const Id id : ids.values<Id>()) {
      if (is_sampled(static_cast<uint64_t>(id) >> stripe_bits_)) batch.ids.push_back(static_cast<uint32_t>(id));
    }
  });
  batches_.push_back(std::move(batch));
  sampled_ids_ += std::ssize(batches_.back().ids);
  all_ids_ += ids.size();
  batch_ids_ += batch_ids;
  // Large batches may fill the sample with too few to judge a scan by.
  constexpr size_t kLeastBatches = 16;
  const auto is_full = [&] {
    return all_ids_ > kIdsPerSlot * table_.cache.slots() || sampled_ids_ > 4 * kMaxSampledIds;
  };
  for (; batches_.size() > 2 * kMaxWindow || (batches_.size() > kLeastBatches && is_full()); batches_.pop_front()) {
    sampled_ids_ -= std::ssize(batches_.front().ids);
    all_ids_ -= batches_.front().all_ids;
    batch_ids_ -= batches_.front().batch_ids;
  }
}

ReadPlan ReadPlanner::plan(const Demand& demand, const ReadPlan& current,
                           const std::function<bool(int64_t)>& never_scanned) const {
  if (sampled_ids_ == 0 || demand.ahead < 1) return {};
  std::vector<uint64_t> keys;
  keys.reserve(sampled_ids_);
  for (uint64_t number = 0; const SampledBatch& batch : batches_) {
    for (const uint32_t id : batch.ids) {
      if (!never_scanned(id)) keys.push_back(uint64_t{id} << 32 | number);
    }
    ++number;
  }
  const auto batches = static_cast<double>(batches_.size());
  const double ids = static_cast<double>(all_ids_) / batches;
  const double batch_ids = static_cast<double>(batch_ids_) / batches;
  // The sample's share of a whole batch, with the ids that never get here.
  const double sampled_ids = static_cast<double>(sampled_ids_) / batches * (batch_ids / ids);
  const Trial trial(table_, sampled_rows_, std::ssize(batches_), std::move(keys));

  const auto as_judged = [&](const ReadPlan& plan) {
    return plan.cost * (plan.hot_ways == current.hot_ways ? 1 : kLeastGainOfAChange) *
           (plan.scans() ? kLeastGainOfAScan : 1) * (plan.scans() && !current.scans() ? kLeastGainOfAStart : 1);
  };
  ReadPlan best{
      0, trial.cost(trial.misses_by_next_use(demand.ahead), static_cast<double>(demand.in_flight)) / sampled_ids};
  for (const int32_t hot_ways : kHotWays) {
    const std::vector<Use> misses = trial.misses_by_frequency(hot_ways);
    const double cold = ids * static_cast<double>(misses.size()) / static_cast<double>(sampled_ids_);
    const double laps = std::min(laps_in_budget(demand.scan_budget_rows(table_.cache, hot_ways, batch_ids, cold), cold),
                                 static_cast<double>(demand.ahead + 1));
    const ReadPlan scan{hot_ways, trial.cost(misses, laps * demand.share_of_laps) / sampled_ids};
    if (as_judged(scan) < as_judged(best)) best = scan;
  }
  return best.cost > 0 ? best : ReadPlan();
}

}  // namespace featcache
