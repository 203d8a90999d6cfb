// Sweeps, and the merging of reads, on disks that exist only as a price for each read.
#include <cerrno>
#include <deque>
#include <thread>

#include "io/disk_speed.h"
#include "io/elevator.h"
#include "runtime/arrays.h"
#include "support/stacks.h"
#include "support/traces.h"
#include "table/host_tier.h"

namespace featcache::test {
namespace {

/// Does nothing until it is told to finish a request. Its time is that of whichever is busier, its queue or its link.
class SimulatedDisk final : public HostSource {
 public:
  SimulatedDisk(const Schema& schema, const DiskSpeed& speed, bool merge)
      : HostSource({schema, Placement(Placement::Kind::kDisk)}),
        speed_(speed),
        geometry_{0, schema.row_bytes(), 512, kMaxReadBytes, merge ? merge_gap_for(speed, schema.row_bytes()) : 0},
        urgent_(geometry_),
        ahead_(geometry_) {}

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    (priority == Priority::kNow ? urgent_ : ahead_)
        .add(std::make_shared<RowRequest>(geometry_, ids.values<int64_t>(), out, std::move(done)));
  }
  void write(Update& /*update*/) override {}
  [[nodiscard]] int64_t merge_gap_bytes() const override { return geometry_.merge_gap_bytes; }
  [[nodiscard]] TierStats stats() const override { return {}; }

  void finish(const Future<RowLease>& request) {
    for (Extent extent; !request.ready();) {
      ASSERT_FALSE(urgent_.empty() && ahead_.empty());
      (urgent_.empty() ? ahead_ : urgent_).plan_next(extent);
      seconds_ += std::max(1 / speed_.reads_per_second, static_cast<double>(extent.bytes) / speed_.bytes_per_second);
      extent.settle(extent.bytes, nullptr);
    }
  }
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  DiskSpeed speed_;
  ReadGeometry geometry_;
  Elevator urgent_;
  Elevator ahead_;
  double seconds_ = 0;
};

struct Workload {
  int64_t row_bytes;
  int64_t batch_size;
  const char* cache;
};
constexpr int64_t kTableRows = 40'000;
enum class Merging { kUnmerged, kMerged, kSwept };

/// The disk's time for a loader with four batches in flight.
double disk_seconds(const DiskSpeed& speed, const Workload& work, const std::vector<Ids>& trace, Merging reads) {
  auto source = std::make_unique<SimulatedDisk>(Schema{kTableRows, {work.row_bytes}, kUInt8, "it is simulated"}, speed,
                                                reads != Merging::kUnmerged);
  SimulatedDisk* disk = source.get();
  const auto cache = HostCache::create(HostTier::over(std::move(source)), work.cache,
                                       {.pinned = false, .sweeps = reads == Merging::kSwept});
  const int64_t window = cache->stats().tiers[0].lookahead_ids / work.batch_size + 1;
  std::vector<Announcement> announced;
  std::deque<Future<RowLease>> in_flight;
  for (int64_t batch = 0; batch < std::ssize(trace) || !in_flight.empty(); ++batch) {
    while (std::ssize(announced) < std::min(batch + window, std::ssize(trace)))
      announced.push_back(cache->announce(trace[announced.size()]));
    if (batch < std::ssize(trace)) in_flight.push_back(cache->acquire_async(trace[batch]));
    if (in_flight.size() < 4 && batch < std::ssize(trace)) continue;
    disk->finish(in_flight.front());
    in_flight.pop_front();
  }
  return disk->seconds();
}

constexpr DiskSpeed kIopsBound{16'000, 1e9};
constexpr DiskSpeed kBandwidthBound{100'000, 0.25e9};
constexpr DiskSpeed kFastNvme{1'000'000, 7e9};
constexpr DiskSpeed kSata{90'000, 0.55e9};

TEST(Sweeps, NeverLoseFivePercentToUnmergedReadsOnAnyDisk) {
  for (const Workload& work : {Workload{512, 400, "10%"},
                               {512, 40, "5%"},
                               {512, 2500, "10%"},
                               {512, 400, "50%"},
                               {64, 400, "10%"},
                               {400, 100, "2%"},
                               {5732, 400, "5%"},
                               {32'768, 100, "1%"}}) {
    const std::vector<Ids> trace = skewed_trace(kTableRows, 60'000 / (work.batch_size + 200), work.batch_size, 1);
    for (const DiskSpeed& speed : {kIopsBound, kBandwidthBound, kFastNvme, kSata}) {
      SCOPED_TRACE(testing::Message() << speed.reads_per_second << " IOPS, " << work.batch_size << " rows of "
                                      << work.row_bytes << ", " << work.cache);
      const double swept = disk_seconds(speed, work, trace, Merging::kSwept);
      EXPECT_LE(swept, 1.05 * disk_seconds(speed, work, trace, Merging::kUnmerged));
      EXPECT_LE(swept, 1.05 * disk_seconds(speed, work, trace, Merging::kMerged));
    }
  }
}

TEST(Sweeps, PayWhereReadsAreDear) {
  const Workload work{512, 200, "10%"};
  const std::vector<Ids> trace = skewed_trace(kTableRows, 200, work.batch_size, 1);
  EXPECT_LT(disk_seconds(kIopsBound, work, trace, Merging::kSwept),
            0.6 * disk_seconds(kIopsBound, work, trace, Merging::kMerged));
}

/// A real disk, and a cache that has seen one announced batch and so knows that sweeps pay.
class Sweeping : public testing::Test {
 protected:
  Sweeping() {
    const Announcement first = cache_->announce(batch(0));
    static_cast<void>(cache_->read(batch(0)));
  }

  static Ids batch(int64_t number) {
    Ids ids = ids_from(0, 10);
    for (int64_t& id : ids) id = id * 500 + number;
    return ids;
  }
  [[nodiscard]] TierStats stats() const { return cache_->stats().tiers[0]; }
  void SetUp() override {
    if (!cache_->stats().tiers[1].direct_io) GTEST_SKIP() << "there are no sweeps without O_DIRECT";
  }

  TempFolder folder_;
  DiskControl control_;
  const Array table_ = make_table({5000, 128}, kFloat32);
  std::shared_ptr<Feature> cache_ =
      HostCache::create(control_.open(folder_.save(table_), {.updates = folder_ / "updates"}), "10%");
};

TEST_F(Sweeping, RowsAreFetchedOnceAndCountAsMisses) {
  const Announcement next = cache_->announce(batch(1));
  EXPECT_EQ(stats().swept_rows, 10);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Either order is right, but this one is the rarer.
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(are_rows(cache_->read(batch(1)), table_, batch(1)));
  EXPECT_EQ(std::tuple(stats().misses, stats().hits, cache_->stats().tiers[1].hits), std::tuple(20, 10, 20));
}

TEST_F(Sweeping, AnUpdateOvertakesASweep) {
  control_.hold();
  const Announcement next = cache_->announce(batch(1));
  const Array values = make_table({10, 128}, kFloat32, 7);
  cache_->update(batch(1), values);
  control_.release();
  apply_to(table_, batch(1), values);
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(are_rows(cache_->read(batch(1)), table_, batch(1)));
}

TEST_F(Sweeping, AfterAFailedOneTheBatchFetchesItsOwnRows) {
  control_.fail_with(EIO);
  const int64_t before = cache_->cached_ids().size();
  const Announcement next = cache_->announce(batch(1));
  ASSERT_TRUE(eventually([&] { return cache_->cached_ids().size() == before; }));
  control_.heal();
  EXPECT_TRUE(are_rows(cache_->read(batch(1)), table_, batch(1)));
  EXPECT_EQ(stats().hint_errors, 1);
  EXPECT_TRUE(mentions(stats().last_hint_error, {"Input/output error"}));
}

TEST_F(Sweeping, NoReadWaitsForTheSweepOfALaterBatch) {
  control_.hold();
  const Announcement later = cache_->announce(batch(1));
  const Future<Array> now = cache_->read_async(Ids{1});
  EXPECT_EQ(cache_->stats().tiers[1].hits, 21);
  control_.release();
  EXPECT_TRUE(are_rows(now.wait(), table_, {1}));
}

TEST_F(Sweeping, TheCacheMayBeDroppedDuringOneAndBeforeItsAnnouncement) {
  const Announcement later = cache_->announce(batch(1));
  const std::weak_ptr<Feature> dropped = std::exchange(cache_, nullptr);
  EXPECT_TRUE(dropped.expired());
}

}  // namespace
}  // namespace featcache::test
