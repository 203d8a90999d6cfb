// Caches under updates: what stays a hit, and what happens when reads and updates cross.
#include <cerrno>

#include "support/stacks.h"

namespace featcache::test {
namespace {

class Coherence : public testing::Test {
 protected:
  static constexpr int64_t kRows = 400;

  /// Reads the ids, checks the rows, and returns how many were hits.
  int64_t hits_of(Feature& cache, const Ids& ids) {
    const int64_t before = cache.stats().tiers[0].hits;
    EXPECT_TRUE(are_rows(cache.read(ids), expected_, ids));
    return cache.stats().tiers[0].hits - before;
  }

  /// Notes them as expected.
  Array new_rows_for(const Ids& ids) {
    Array values = make_table({std::ssize(ids), 64}, kFloat32, ++seed_);
    apply_to(expected_, ids, values);
    return values;
  }

  const Array expected_ = make_table({kRows, 64});
  Stack stack_{"disk", expected_, Stack::Access::kUpdatable};
  const std::shared_ptr<Feature> disk_ = stack_.top();
  const std::shared_ptr<Feature> memory_ =
      MemoryFeature::create(Array::copy_of(expected_, target().on_device() ? "pinned" : "cpu"));
  DiskControl& control_ = stack_.control();
  const Ids some_ = ids_from(100, 40);
  uint64_t seed_ = 0;
};

TEST_F(Coherence, AResidentRowIsStillAHitAfterAnUpdate) {
  for (const auto& bottom : {memory_, disk_}) {
    bottom->update(expected_);
    for (const Policy policy : {Policy::kLfu, Policy::kLru}) {
      const auto cache = make_cache(bottom, "50%", policy);
      EXPECT_EQ(hits_of(*cache, some_), 0);
      cache->update(some_, new_rows_for(some_));
      EXPECT_EQ(hits_of(*cache, some_), 40);
      const RowLease lease = cache->acquire(some_);
      bottom->update(some_, new_rows_for(some_));
      EXPECT_EQ(hits_of(*cache, some_), 40);
    }
  }
}

TEST_F(Coherence, ALeasedRowThatIsUpdatedDisplacesAColderOneInAFullCache) {
  const auto cache = make_cache(disk_, "50%");
  for (int round = 0; round < 3; ++round) hits_of(*cache, some_);
  hits_of(*cache, ids_from(0, kRows));
  for (int round = 0; round < 20; ++round) {
    const RowLease lease = cache->acquire(some_);
    cache->update(some_, new_rows_for(some_));
    EXPECT_EQ(hits_of(*cache, some_), 40) << round;
  }
}

TEST_F(Coherence, WithRoomToSpareEvenAWholeLeasedTableStaysCached) {
  const Ids all = ids_from(0, kRows);
  const auto cache = make_cache(disk_, "1GiB");
  for (int round = 0; round < 3; ++round) {
    const RowLease lease = cache->acquire(all);
    cache->update(all, new_rows_for(all));
    EXPECT_EQ(hits_of(*cache, all), kRows);
  }
}

TEST_F(Coherence, AnUpdateBringsNoRowIn) {
  const auto cache = make_cache(disk_, "50%");
  cache->update(some_, new_rows_for(some_));
  EXPECT_EQ(hits_of(*cache, some_), 0);
}

TEST_F(Coherence, SiblingCachesSeeEachOthersUpdates) {
  for (const auto& shared : {memory_, disk_, HostCache::create(disk_, "30%")}) {
    shared->update(expected_);
    const auto left = make_cache(shared, "50%");
    const auto right = make_cache(shared, "50%");
    hits_of(*left, some_);
    hits_of(*right, some_);
    const Future<void> done = left->update_async(some_, new_rows_for(some_));
    EXPECT_EQ(hits_of(*right, some_), 40);
    right->update(some_, new_rows_for(some_));
    EXPECT_EQ(hits_of(*left, some_), 40);
  }
}

TEST_F(Coherence, ARowThatIsUpdatedOnItsWayFromTheDiskIsNotCachedStale) {
  const Ids updated = ids_from(100, 10);
  const auto cache = make_cache(HostCache::create(disk_, "50%"), "50%");
  const Array before = Array::copy_of(expected_);
  control_.hold();
  const Future<Array> in_flight = cache->read_async(some_);
  ASSERT_TRUE(eventually([&] { return control_.held() > 0; }));
  cache->update(updated, new_rows_for(updated));  // It does not wait for the read.
  control_.release();
  EXPECT_TRUE(are_rows(in_flight.wait(), before, some_));
  EXPECT_EQ(hits_of(*cache, ids_from(110, 30)), 30);
  hits_of(*cache, updated);
  EXPECT_EQ(hits_of(*cache, updated), 10);
}

TEST_F(Coherence, AnUpdatedRowDoesNotWaitForAnotherBatchsReadOfTheFile) {
  const Ids updated{100, 101};
  const auto cache = make_cache(HostCache::create(disk_, "50%"), "50%");
  cache->update(updated, new_rows_for(updated));
  control_.hold();
  const Future<Array> prefetch = cache->read_async(some_);
  ASSERT_TRUE(eventually([&] { return control_.held() > 0; }));
  const Future<Array> refresh = cache->read_async(updated);
  EXPECT_TRUE(eventually([&] { return refresh.ready(); }));
  control_.release();
  EXPECT_TRUE(are_rows(refresh.wait(), expected_, updated));
  EXPECT_TRUE(are_rows(prefetch.wait(), expected_, some_));
}

TEST_F(Coherence, AsyncCallsReturnWhileAnUpdateIsBeingWritten) {
  FileFaults& faults = control_.database();
  auto cache = make_cache(disk_, "50%");
  hits_of(*cache, some_);
  faults.hold_writes = true;
  const Future<void> written = disk_->update_async(some_, new_rows_for(some_));
  ASSERT_TRUE(eventually([&] { return faults.held_writes > 0; }));
  const Future<Array> rows = cache->read_async(some_);
  const auto late_cache = make_cache(disk_, "50%");
  const Future<RowLease> lease = late_cache->acquire_async(some_);
  static_cast<void>(make_cache(disk_, "50%")->read_async(some_));  // Dropping this one does not wait either.
  EXPECT_FALSE(written.ready() || rows.ready() || lease.ready());
  faults.hold_writes = false;
  EXPECT_TRUE(are_rows(rows.wait(), expected_, some_));
  EXPECT_TRUE(are_rows(lease.wait(), expected_, some_));
  disk_->update(some_, new_rows_for(some_));
  EXPECT_EQ(hits_of(*late_cache, some_), 40);
}

TEST_F(Coherence, AFailedUpdateReachesNoCacheAndFlushReportsItOnce) {
  const auto cache = make_cache(disk_, "50%");
  hits_of(*cache, some_);
  const Array lost = make_table({40, 64}, kFloat32, 99);
  control_.database().free_bytes = 1000;
  EXPECT_RAISES(IoError, cache->update_async(some_, lost).wait(), "No space");
  control_.database().free_bytes = FileFaults::kEndless;
  cache->flush();

  control_.database().free_bytes = 0;
  static_cast<void>(cache->update_async(some_, lost));
  EXPECT_EQ(hits_of(*cache, some_), 40);
  control_.database().free_bytes = FileFaults::kEndless;
  cache->update(Ids{1}, new_rows_for({1}));
  EXPECT_RAISES(IoError, cache->flush(), "No space", "updates");
  cache->flush();
  hits_of(*disk_, ids_from(0, kRows));
}

TEST_F(Coherence, AnUpdateOutlivesAFailedFetchOfItsRow) {
  const auto cache = make_cache(HostCache::create(disk_, "50%"), "50%");
  control_.hold();
  control_.fail_with(EIO);
  const Future<Array> in_flight = cache->read_async(some_);
  ASSERT_TRUE(eventually([&] { return control_.held() > 0; }));
  cache->update(some_, new_rows_for(some_));
  control_.release();
  EXPECT_RAISES(IoError, in_flight.wait(), "Input/output error");
  hits_of(*cache, some_);
}

}  // namespace
}  // namespace featcache::test
