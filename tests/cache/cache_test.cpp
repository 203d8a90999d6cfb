// What both caches do beyond serving the right rows.
#include <cerrno>

#include "support/processes.h"
#include "support/readers.h"
#include "support/target.h"

namespace featcache::test {
namespace {

class Cache : public testing::Test {
 protected:
  static TierStats own_stats(const Feature& cache) { return cache.stats().tiers.front(); }

  /// Reads the ids, checks the rows, and returns how many were hits.
  int64_t hits_of(Feature& cache, const Ids& ids) {
    const int64_t before = own_stats(cache).hits;
    EXPECT_TRUE(are_rows(cache.read(ids), table_, ids));
    return own_stats(cache).hits - before;
  }

  /// A cache of one set of 16 rows.
  static std::shared_ptr<Feature> sixteen_rows(const std::shared_ptr<Feature>& fallback, Policy policy) {
    auto cache = make_cache(
        fallback, 16 * (kRowBytes + (policy == Policy::kLfu ? 32 : 16) + (target().on_device() ? 0 : 4)) + 32, policy);
    EXPECT_EQ(own_stats(*cache).capacity_rows, 16);
    return cache;
  }

  static constexpr int64_t kRowBytes = 256;
  const Array table_ = make_table({2000, kRowBytes}, kUInt8);
  const std::shared_ptr<Feature> memory_ = MemoryFeature::create(table_.to(target().on_device() ? "pinned" : "cpu"));
  TempFolder folder_;
  DiskControl control_;
  const std::shared_ptr<Feature> disk_ = control_.open(folder_.save(table_), {.merge_gap_bytes = 0});
};

TEST_F(Cache, StaysWithinItsBudgetAndUsesMostOfIt) {
  for (const int64_t budget : {0, 5, 300, 10'000, 123'456, 400'000}) {
    const TierStats stats = own_stats(*make_cache(memory_, budget));
    EXPECT_LE(stats.capacity_bytes, budget);
    EXPECT_GE(stats.capacity_bytes, stats.capacity_rows * kRowBytes);
    // The room for announcements takes at most an eighth of what the rows do.
    EXPECT_GE(stats.capacity_rows * 9 / 8, budget / kRowBytes * 85 / 100 - 32);
    const auto plain = target().on_device() ? GpuCache::create(memory_, budget, {.lookahead = false})
                                            : HostCache::create(memory_, budget, {.lookahead = false});
    EXPECT_GE(own_stats(*plain).capacity_rows, budget / kRowBytes * 85 / 100 - 32);
  }
  EXPECT_LT(own_stats(*make_cache(disk_, "1TiB")).capacity_bytes, 2000 * kRowBytes * 11 / 10);
  // A table that can be updated gets a spare slot for each row.
  EXPECT_EQ(own_stats(*make_cache(memory_, "1TiB")).capacity_rows, 4000);
}

TEST_F(Cache, LargeReadsThatNearlyAllHitAreRightAndCounted) {
  if (target().on_device()) GTEST_SKIP() << "this is about the CPU's tasks";
  const auto cache = make_cache(memory_, "110%");
  cache->warm_up(ids_from(0, 1000));
  Ids ids = random_ids(20'000, 1000);
  for (int64_t fresh = 1000; fresh < 1010; fresh += 2) {
    EXPECT_EQ(hits_of(*cache, ids), 20'000);
    ids[fresh] = ids[19'999] = fresh;
    ids[0] = fresh + 1;
    EXPECT_EQ(hits_of(*cache, ids), 19'998);
  }
  const Array zeros = Array::copy_of(ArrayView(std::string(kRowBytes, '\0').data(), kUInt8, {1, kRowBytes}));
  const RowLease held = cache->acquire(ids);
  cache->update(Ids{ids[5]}, zeros);
  EXPECT_TRUE(are_rows(cache->read(ids), memory_->read(), ids));
}

TEST_F(Cache, EveryRepeatOfAnIdInALargeBatchIsCountedAndUnpinned) {
  if (target().on_device()) GTEST_SKIP() << "this is about the CPU's tasks";
  const auto cache = sixteen_rows(memory_, Policy::kLru);
  EXPECT_EQ(hits_of(*cache, ids_from(0, 16)), 0);
  const Ids repeats = random_ids(200'000, 16);
  EXPECT_TRUE(are_rows(cache->acquire(repeats), table_, repeats));
  EXPECT_EQ(own_stats(*cache).hits, 200'000);
  EXPECT_EQ(hits_of(*cache, ids_from(16, 16)), 0);
  EXPECT_EQ(hits_of(*cache, ids_from(16, 16)), 16);
}

TEST_F(Cache, WithRoomForTheTableNeverMissesTwice) {
  for (const Policy policy : {Policy::kLfu, Policy::kLru}) {
    const auto cache = make_cache(disk_, "110%", policy);
    EXPECT_EQ(hits_of(*cache, ids_from(0, 2000)), 0);
    EXPECT_EQ(hits_of(*cache, ids_from(0, 2000)), 2000);
  }
}

TEST_F(Cache, SpreadsStridedIdsOverItsSets) {
  const auto cache = make_cache(memory_, "25%");
  for (const int64_t ways : {16, 32}) {
    const int64_t stride = own_stats(*cache).capacity_rows / ways;
    Ids ids;
    for (int64_t id = 0; id < 2000; id += stride) ids.push_back(id);
    hits_of(*cache, ids);
    EXPECT_EQ(hits_of(*cache, ids), std::ssize(ids));
  }
}

TEST_F(Cache, ServesAThousandIdsThroughSixteenRows) {
  for (const auto& fallback : {memory_, disk_}) {
    const auto cache = sixteen_rows(fallback, Policy::kLru);
    EXPECT_EQ(hits_of(*cache, ids_from(0, 1000)), 0);
    EXPECT_EQ(hits_of(*cache, ids_from(0, 1000)), 16);
  }
}

TEST_F(Cache, FetchesARepeatedMissOnce) {
  hits_of(*make_cache(disk_, "10%"), Ids(500, 77));
  EXPECT_EQ(disk_->stats().tiers[0].hits, 1);
}

TEST_F(Cache, LruEvictsTheRowsUsedLongestAgo) {
  const auto cache = sixteen_rows(memory_, Policy::kLru);
  hits_of(*cache, ids_from(0, 16));
  hits_of(*cache, ids_from(0, 10));
  hits_of(*cache, ids_from(100, 6));
  EXPECT_EQ(hits_of(*cache, ids_from(0, 10)), 10);
  EXPECT_EQ(hits_of(*cache, ids_from(100, 6)), 6);
  EXPECT_EQ(hits_of(*cache, ids_from(10, 6)), 0);
}

TEST_F(Cache, LfuKeepsHotRowsThroughAScan) {
  const auto cache = make_cache(memory_, "20%");
  for (int round = 0; round < 3; ++round) hits_of(*cache, ids_from(0, 100));
  hits_of(*cache, ids_from(100, 1900));
  EXPECT_EQ(hits_of(*cache, ids_from(0, 100)), 100);
}

TEST_F(Cache, LfuFollowsAChangeOfTheHotRows) {
  const auto cache = sixteen_rows(memory_, Policy::kLfu);
  // Without ageing, these would score more than a missed row ever can.
  Ids old_favourites;
  for (int64_t i = 0; i < 16 * 400; ++i) old_favourites.push_back(i % 16);
  for (int round = 0; round < 2; ++round) hits_of(*cache, old_favourites);
  for (int round = 0; round < 330; ++round) static_cast<void>(cache->read(ids_from(100, 16)));
  EXPECT_EQ(hits_of(*cache, ids_from(100, 16)), 16);
}

TEST_F(Cache, ALeaseKeepsItsSlotsUntilItIsDropped) {
  const auto cache = sixteen_rows(disk_, Policy::kLru);
  {
    const RowLease lease = cache->acquire(ids_from(0, 16));
    hits_of(*cache, ids_from(100, 16));
    EXPECT_EQ(hits_of(*cache, ids_from(100, 16)), 0);
    EXPECT_TRUE(are_rows(lease, table_, ids_from(0, 16)));
  }
  hits_of(*cache, ids_from(100, 16));
  EXPECT_EQ(hits_of(*cache, ids_from(100, 16)), 16);
}

TEST_F(Cache, ADroppedLeasesSlotsServeTheVeryNextRequest) {
  if (target().on_device()) GTEST_SKIP() << "a device frees slots in the order of its streams";
  const auto cache = sixteen_rows(disk_, Policy::kLru);
  for (int round = 0; round < 500; ++round) {
    static_cast<void>(cache->acquire(ids_from(0, 16)));
    static_cast<void>(cache->acquire(ids_from(100, 16)));
    ASSERT_EQ(hits_of(*cache, ids_from(100, 16)), 16) << "in round " << round;
  }
}

TEST_F(Cache, AHundredFailedReadsLeakNoSlotAndCacheNothing) {
  const auto cache = sixteen_rows(disk_, Policy::kLru);
  hits_of(*cache, ids_from(0, 8));
  control_.fail_with(EIO);
  for (int64_t i = 0; i < 50; ++i) {
    EXPECT_RAISES(IoError, cache->read(ids_from(4, 8 + i)), "Input/output error");
    EXPECT_RAISES(IoError, cache->acquire(ids_from(4, 8 + i)), "Input/output error");
  }
  control_.heal();
  EXPECT_EQ(hits_of(*cache, ids_from(8, 60)), 0);
  hits_of(*cache, ids_from(500, 16));
  EXPECT_EQ(hits_of(*cache, ids_from(500, 16)), 16);
}

TEST_F(Cache, AReadOfARowThatIsStillOnItsWayWaitsForIt) {
  const auto cache = make_cache(disk_, "10%");
  for (const bool failing : {true, false}) {
    control_.hold();
    const Future<Array> first = cache->read_async(Ids{5, 900});
    EXPECT_TRUE(eventually([&] { return control_.held() == 2; }));
    const Future<RowLease> second = cache->acquire_async(Ids{900});
    EXPECT_FALSE(first.ready() || second.ready());
    failing ? control_.fail_with(EIO) : control_.heal();
    control_.release();
    if (failing) {
      EXPECT_RAISES(IoError, first.wait(), "Input/output error");
      EXPECT_RAISES(IoError, second.wait(), "Input/output error");
    } else {
      EXPECT_TRUE(are_rows(second.wait(), table_, {900}));
      EXPECT_TRUE(are_rows(first.wait(), table_, {5, 900}));
    }
  }
}

TEST_F(Cache, HitsDoNotWaitForTheDisk) {
  const auto cache = make_cache(disk_, "10%");
  hits_of(*cache, ids_from(0, 10));
  control_.hold();
  const Future<Array> miss = cache->read_async(Ids{1000});
  EXPECT_TRUE(are_rows(cache->read(ids_from(0, 10)), table_, ids_from(0, 10)));
  EXPECT_FALSE(miss.ready());
  control_.release();
  EXPECT_TRUE(are_rows(miss.wait(), table_, {1000}));
}

TEST_F(Cache, EightReadsAreOutstandingTogetherWithNoMoreThreads) {
  const auto cache = make_cache(HostCache::create(disk_, "10%"), "10%");
  cache->read_async(Ids{1999}).wait();
  const int64_t threads = thread_count();
  control_.hold();
  std::vector<Future<Array>> reads;
  reads.reserve(8);
  for (int64_t i = 0; i < 8; ++i) reads.push_back(cache->read_async(Ids{200 * i}));
  EXPECT_TRUE(eventually([&] { return control_.held() == 8; }));
  EXPECT_LE(thread_count(), threads);
  for (const Future<Array>& read : reads) EXPECT_FALSE(read.ready());
  control_.release();
  for (int64_t i = 0; i < 8; ++i) EXPECT_TRUE(are_rows(reads[i].wait(), table_, {200 * i}));
}

TEST_F(Cache, MayBeDroppedWhileItsReadsAreHeldBack) {
  control_.hold();
  static_cast<void>(make_cache(disk_, "10%")->acquire_async(ids_from(0, 50)));
  auto cache = make_cache(disk_, "10%");
  static_cast<void>(cache->read_async(ids_from(1000, 50)));
  EXPECT_TRUE(eventually([&] { return control_.held() > 0; }));
  cache.reset();
  control_.release();
  EXPECT_TRUE(are_rows(disk_->read(ids_from(0, 2000)), table_, ids_from(0, 2000)));
}

TEST_F(Cache, RefusesANullFallback) { EXPECT_RAISES(ValueError, make_cache(nullptr, 100), "null"); }

}  // namespace
}  // namespace featcache::test
