#include "cache/plan/sweep_planner.h"

#include "support/tables.h"

namespace featcache::test {
namespace {

constexpr SweptTable kSweptTable{.num_rows = 10'000'000, .row_bytes = 512, .merge_gap_bytes = 30'000, .slots = 850'000};

/// After batches that miss half of their ids.
int64_t budget_after(const SweptTable& table, int64_t ids) {
  SweepPlanner planner(table);
  for (int batch = 0; batch < 50; ++batch) planner.note_batch(ids, ids / 2, 0, 4);
  return planner.budget_rows();
}

TEST(SweepPlanner, SpendsSlotsOnlyWhereThatBringsRowsCloseEnoughToShareReads) {
  EXPECT_EQ(budget_after(kSweptTable, 60'000), 510'000);
  SweptTable fast = kSweptTable;
  fast.merge_gap_bytes = 0;
  EXPECT_EQ(budget_after(fast, 60'000), 0);
  SweptTable sparse = kSweptTable;
  sparse.num_rows *= 1000;
  EXPECT_EQ(budget_after(sparse, 60'000), 0);
  EXPECT_EQ(budget_after(kSweptTable, 600'000), 0) << "no share holds the misses of two batches";
}

TEST(SweepPlanner, StopsWhileSweptRowsAreNotAskedForAndLaterTriesAgain) {
  SweepPlanner planner(kSweptTable);
  const auto run = [&](int batches, int64_t wasted) {
    for (int batch = 0; batch < batches; ++batch) {
      planner.note_arrival(wasted);
      planner.note_batch(6000, 3000, 0, 4);
    }
    return planner.budget_rows();
  };
  EXPECT_GT(run(50, 0), 0);
  EXPECT_EQ(run(50, 30'000), 0);
  EXPECT_GT(run(10'000, 0), 0);
}

}  // namespace
}  // namespace featcache::test
