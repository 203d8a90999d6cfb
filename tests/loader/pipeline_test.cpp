#include "loader/fed_pipeline.h"
#include "support/readers.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

class Pipelines : public testing::Test {
 protected:
  [[nodiscard]] int64_t ids_requested() const {
    return cache_->stats().tiers[0].hits + cache_->stats().tiers[0].misses;
  }

  TempFolder folder_;
  DiskControl control_;
  const Array table_ = make_table({2000, 128});
  const std::shared_ptr<Feature> cache_ =
      HostCache::create(control_.open(folder_.save(table_)), "10%", {.sweeps = false});
  const std::vector<Stream> streams_{Stream()};
  FedPipeline pipeline_{{{cache_, 0, true}}, {.batches_in_flight = 3}};
};

TEST_F(Pipelines, ReadsAsManyBatchesAheadAsMayBeInFlight) {
  for (int64_t batch = 0; batch < 10; ++batch) pipeline_.add({ids_from(10 * batch, 10)});
  for (int64_t batch = 0; batch < 10; ++batch) {
    const int64_t started = 10 * std::min<int64_t>(batch + 3, 10);
    EXPECT_TRUE(eventually([&] { return ids_requested() >= started; }));
    EXPECT_EQ(ids_requested(), started);
    EXPECT_TRUE(are_rows(pipeline_.take(streams_)[0], table_, ids_from(10 * batch, 10)));
  }
  EXPECT_RAISES(ValueError, pipeline_.take(streams_), "added");
}

TEST_F(Pipelines, WantsBatchesInStepsUntilTheWindowIsFull) {
  const int64_t window = cache_->stats().tiers[0].lookahead_ids / 20 + 1;
  for (int64_t step = 0; step < 30; ++step) {
    const int64_t before = pipeline_.queued();
    while (pipeline_.wants_batch()) pipeline_.add({random_ids(20, 2000, step)});
    EXPECT_LE(pipeline_.queued() - before, Pipeline::kMaxAnnouncedInARow);
    pipeline_.take(streams_);
  }
  EXPECT_NEAR(pipeline_.queued(), 2 + window, 1);
}

TEST_F(Pipelines, ABadBatchFailsInItsTurnAndItsLostHintIsCounted) {
  for (const int64_t id : {1, 2000, 3}) pipeline_.add({Ids{id}});
  EXPECT_TRUE(are_rows(pipeline_.take(streams_)[0], table_, {1}));
  EXPECT_RAISES(IndexError, pipeline_.take(streams_), "2000");
  EXPECT_TRUE(are_rows(pipeline_.take(streams_)[0], table_, {3}));
  const TierStats stats = cache_->stats().tiers[0];
  EXPECT_EQ(stats.hint_errors, 1);
  EXPECT_TRUE(mentions(stats.last_hint_error, {"2000"}));
}

}  // namespace
}  // namespace featcache::test
