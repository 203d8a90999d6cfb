#include "cache/plan/lap.h"

#include <deque>
#include <set>

#include "support/tables.h"

namespace featcache::test {
namespace {

constexpr int64_t kFileRows = 100'000;

struct Laps {
  /// The most rows that later laps held when one ended, counted row by row.
  int64_t most_held = 0;
  double laps_per_round = 0;
};

/// Each batch has about 1,000 ids, from the stretch of the file that `stretch_of` gives.
Laps run_laps(const std::function<std::pair<int64_t, int64_t>(int64_t batch)>& stretch_of, int64_t budget) {
  constexpr int64_t kBatches = 200;
  std::deque<std::vector<uint32_t>> lists;
  std::deque<Lap> laps;
  std::vector<Lap*> earlier;
  for (int64_t batch = 0; batch < kBatches; ++batch) {
    const auto [first, length] = stretch_of(batch);
    std::set<uint32_t> ids;
    for (const int64_t id : random_ids(1000, length, batch)) ids.insert(static_cast<uint32_t>(first + id));
    Lap& lap = laps.emplace_back(Lap{lists.emplace_back(ids.begin(), ids.end()), kFileRows});
    schedule_lap(lap, earlier, 0, laps_in_budget(static_cast<double>(budget), static_cast<double>(ids.size())), budget);
    EXPECT_TRUE(earlier.empty() || lap.start >= earlier.back()->start);
    earlier.push_back(&lap);
  }
  Laps found{.laps_per_round =
                 (kBatches - 1) * static_cast<double>(kFileRows) / static_cast<double>(laps.back().start)};
  for (auto ending = laps.begin(); ending != laps.end(); ++ending) {
    int64_t held = 0;
    for (auto later = std::next(ending); later != laps.end() && later->start < ending->end(); ++later) {
      for (const int64_t id : later->ids)
        held += later->start + (id - later->start % kFileRows + kFileRows) % kFileRows < ending->end() ? 1 : 0;
    }
    EXPECT_EQ(held, ending->later_rows);
    found.most_held = std::max(found.most_held, held);
  }
  return found;
}

TEST(Laps, TwiceAsManyShareARoundAsTheBudgetHoldsWholeWhereverTheRowsLie) {
  for (const std::pair<int64_t, int64_t>& stretch : {std::pair<int64_t, int64_t>(0, kFileRows), {70'000, 20'000}}) {
    const Laps laps = run_laps([&](int64_t) { return stretch; }, 10'000);
    EXPECT_LE(laps.most_held, 10'000);
    // Of 21 at best, as the laps that chance has made too full start later.
    EXPECT_GT(laps.laps_per_round, 19);
  }
}

TEST(Laps, StayWithinTheBudgetIfEachBatchHasAStretchOfItsOwn) {
  for (const int64_t stride : {3000, 97'000, 41'000}) {
    for (const int64_t budget : {0, 500, 10'000})
      EXPECT_LE(run_laps([&](int64_t batch) { return std::pair(batch * stride % 98'000, 2000); }, budget).most_held,
                budget);
  }
}

}  // namespace
}  // namespace featcache::test
