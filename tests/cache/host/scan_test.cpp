// Scans and fills of a real file.
#include <cerrno>
#include <deque>

#include "support/graphs.h"
#include "support/stacks.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

class Scanning : public testing::Test {
 protected:
  static constexpr int64_t kRows = 20'000;
  static constexpr int64_t kFileBytes = kRows * 512;

  void SetUp() override {
    if (!disk().direct_io) GTEST_SKIP() << "there is no scan without O_DIRECT";
  }

  [[nodiscard]] TierStats stats() const { return cache_->stats().tiers[0]; }
  [[nodiscard]] TierStats disk() const { return cache_->stats().tiers[1]; }

  void announce_ahead() {
    while (ahead_.size() < 40) {
      const Ids ids = skewed_ids(kRows, 200, ++batches_);
      ahead_.emplace_back(ids, cache_->announce(ids));
    }
  }
  Future<RowLease> start_next(Ids& ids) {
    announce_ahead();
    const auto [next, announcement] = ahead_.front();
    ahead_.pop_front();
    return cache_->acquire_async(ids = next, {}, announcement);
  }
  void read_batches(int count) {
    for (Ids ids; count > 0; --count) {
      const RowLease lease = start_next(ids).wait();
      ASSERT_TRUE(are_rows(lease, table_, ids));
    }
  }

  Loader make_loader(uint64_t seed, int64_t seeds, bool gather = false) const {
    return {graph_, cache_, ids_from(0, seeds), {.fanouts = {4, 3}, .batch_size = 10, .gather = gather, .seed = seed}};
  }
  /// Returns the rounds of the file that it read, or their like in bytes.
  double run(Loader& loader, int64_t batches) const {
    const int64_t before = disk().disk_bytes;
    for (; batches > 0; --batches) {
      std::optional<Batch> batch = loader.next();
      if (!batch) loader.start_epoch();
      const Batch taken = batch ? *batch : loader.next().value();
      EXPECT_TRUE(are_rows(taken.lease.num_rows() > 0 ? taken.lease.gather() : taken.features, table_,
                           ids_of(taken.input_nodes)));
    }
    return static_cast<double>(disk().disk_bytes - before) / kFileBytes;
  }

  TempFolder folder_;
  DiskControl control_;
  const Array table_ = make_table({kRows, 128}, kFloat32);
  const Graph graph_ = graph_of(skewed_ids(kRows, 10 * kRows, 4), random_ids(10 * kRows, kRows, 3), kRows);
  std::shared_ptr<Feature> cache_ = HostCache::create(
      control_.open(folder_.save(table_), {.merge_gap_bytes = 64 << 10, .updates = folder_ / "updates"}), "10%");
  std::deque<std::pair<Ids, Announcement>> ahead_;
  uint64_t batches_ = 0;
};

TEST_F(Scanning, ManyBatchesShareARoundWithinTheMemoryOfTheCache) {
  release_idle_memory(Placement::cpu());  // A larger block that an earlier test left would serve as spare rows.
  release_idle_memory(Placement::pinned());
  read_batches(100);
  const TierStats before = stats();
  const int64_t bytes_before = disk().disk_bytes;
  int64_t most_held = 0;
  for (int batch = 0; batch < 100; ++batch) {
    read_batches(1);
    most_held = std::max(most_held, stats().held_bytes);
  }
  EXPECT_LT(disk().disk_bytes - bytes_before, 100 / 16 * kFileBytes);
  EXPECT_EQ(stats().hits + stats().misses - before.hits - before.misses, 100 * 200);
  EXPECT_GT(stats().hits - before.hits, 100 * 200 / 5) << "the frequent rows stay";
  // Spare rows come in blocks, here of half the cache.
  EXPECT_LT(most_held, before.capacity_bytes * 3 / 2 + 2 * 200 * 512);
}

TEST_F(Scanning, RowsThatAreUpdatedAfterTheCursorHasPassedAreServedNew) {
  read_batches(30);
  for (size_t batch = 0; batch < 30; batch += 3) {
    const Ids& ids = ahead_[batch].first;
    const Array values = make_table({std::ssize(ids), 128}, kFloat32, batch + 1);
    cache_->update(ids, values);
    apply_to(table_, ids, values);
  }
  read_batches(60);
  const Ids cached = ids_of(cache_->cached_ids());
  EXPECT_TRUE(are_rows(cache_->read(cached), table_, cached));
}

TEST_F(Scanning, AReadMayHaveOtherIdsThanWereAnnouncedAndComeOutOfTurn) {
  read_batches(30);
  for (const size_t turn : {0, 1, 2, 10, 30}) {
    Ids ids = ahead_[turn].first;
    std::ranges::reverse(ids);
    ids.resize(150);
    ids.insert(ids.end(), {ids[0], 0, kRows - 1});
    EXPECT_TRUE(are_rows(cache_->read_async(ids, {}, ahead_[turn].second).wait(), table_, ids));
    ahead_.erase(ahead_.begin() + static_cast<int64_t>(turn));
  }
  read_batches(40);
}

TEST_F(Scanning, AfterAFailedStepEachBatchFetchesItsOwnRows) {
  read_batches(30);
  control_.inject(
      [failed = false](const ReadOp&, int64_t result) mutable { return std::exchange(failed, true) ? result : -EIO; });
  read_batches(10);
  EXPECT_EQ(stats().hint_errors, 1);
  EXPECT_TRUE(mentions(stats().last_hint_error, {"Input/output error"}));
  const int64_t scanned = stats().swept_rows;
  read_batches(100);
  EXPECT_GT(stats().swept_rows, scanned);
}

TEST_F(Scanning, TheCacheGetsItsSlotsBackWhenTheBatchesAreWithdrawnOrDoNotCome) {
  for (const bool withdrawn : {true, false}) {
    read_batches(80);
    EXPECT_LT(cache_->cached_ids().size(), stats().capacity_rows * 3 / 4);
    if (withdrawn) ahead_.clear();
    for (int round = 0; round < 3; ++round) static_cast<void>(cache_->read(ids_from(0, 3000)));
    EXPECT_EQ(cache_->cached_ids().size(), stats().capacity_rows);
    EXPECT_EQ(stats().spare_bytes, 0);
  }
  read_batches(40);
}

TEST_F(Scanning, TheCacheMayBeDroppedDuringAStep) {
  read_batches(30);
  const std::shared_ptr<Feature> other = MemoryFeature::create(table_);
  Ids ids;
  static_cast<void>(start_next(ids));
  const std::weak_ptr<Feature> dropped = std::exchange(cache_, nullptr);
  EXPECT_TRUE(dropped.expired());
  EXPECT_TRUE(eventually([&] { return other->stats().host_memory.cache_bytes == 0; }));
}

TEST_F(Scanning, ItRunsOnAcrossTheEndsOfEpochsForLeasesAndCopies) {
  for (const bool gather : {false, true}) {
    // An epoch is shorter than a round, so a scan that ended with it would take 20 rounds.
    Loader loader = make_loader(1, 100, gather);
    run(loader, 100);
    EXPECT_LT(run(loader, 200), 12);
  }
}

TEST_F(Scanning, AValidationLoaderThatCutsInCostsLittleMoreThanItsOwnBatches) {
  Loader training = make_loader(1, 10'000);
  run(training, 200);
  const double alone = run(training, 400) / 400;
  for (const int64_t batches : {3, 60}) {
    Loader validation = make_loader(2, 10 * batches);
    double rounds = 0;
    for (int turn = 0; turn < 3; ++turn) rounds += run(training, 200) + run(validation, batches);
    EXPECT_LT(rounds, 1.5 * alone * 3 * static_cast<double>(200 + batches)) << batches;
  }
}

TEST(CacheFill, ACacheWithRoomForMostOfTheTableFillsInOnePassOnceItsMissesHaveCostEnough) {
  constexpr int64_t kRows = 16'400;
  TempFolder folder;
  const Array table = make_table({kRows, 1024});
  const std::filesystem::path file = folder.save(table);
  for (const char* capacity : {"200%", "90%"}) {
    const auto cache = HostCache::create(DiskFeature::open(file, {.merge_gap_bytes = 60 << 10}), capacity);
    if (!cache->stats().tiers[1].direct_io) GTEST_SKIP() << "there is no scan without O_DIRECT";
    static_cast<void>(cache->read(random_ids(400, kRows, 1)));
    EXPECT_EQ(cache->stats().tiers[0].swept_rows, 0);
    for (uint64_t seed = 2; seed < 4; ++seed)
      EXPECT_TRUE(are_rows(cache->read(random_ids(200, kRows, seed)), table, random_ids(200, kRows, seed)));
    const int64_t slots = std::min(cache->stats().tiers[0].capacity_rows, kRows);
    EXPECT_TRUE(eventually([&] { return cache->cached_ids().size() == slots; }));
    const Ids cached = ids_of(cache->cached_ids());
    EXPECT_TRUE(are_rows(cache->read(cached), table, cached));
    EXPECT_GT(cache->stats().tiers[0].swept_rows, slots - 800);
    EXPECT_LT(cache->stats().tiers[1].disk_reads, 800 + 3 * kRows * 4096 / kMaxReadBytes);
    EXPECT_LE(cache->stats().tiers[1].hits, slots + cache->stats().tiers[0].misses);
  }
}

}  // namespace
}  // namespace featcache::test
