// A table over several files.
#include "cache/plan/scan_order.h"
#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/readers.h"
#include "support/table_kinds.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

TEST(ScanOrder, GivesEachRowOnePlaceAndSpreadsAnyStretchOverAllLanes) {
  for (const int64_t rows : {0, 1, 5, 100, 101}) {
    for (const int64_t lanes : {1, 2, 7, 31}) {
      const ScanOrder order(rows, lanes);
      for (int64_t id = 0; id < rows; ++id) {
        ASSERT_LT(order.place_of(id), rows);
        ASSERT_EQ(order.id_at(order.place_of(id)), id);
      }
    }
  }
  const ScanOrder order(int64_t{1} << 32, 2);
  EXPECT_EQ(order.id_at(10), 5);
  EXPECT_EQ(order.id_at(11), (int64_t{1} << 31) + 5);
  EXPECT_EQ(order.place_of(UINT32_MAX), UINT32_MAX);
}

/// Each half of the table is on a disk of its own.
class TwoDisks : public testing::Test {
 protected:
  static constexpr int64_t kRows = 20'001;

  std::shared_ptr<Feature> open() {
    const auto find_disk = [this](const File& file, bool uring) {
      return disks_[file.path() == files_[0] ? 0 : 1].disk_for(file, uring);
    };
    return open_disk_feature(location_of(files_, {}), {.merge_gap_bytes = 64 << 10, .updates = folder_ / "updates"},
                             find_disk, nullptr);
  }
  /// Whether both disks have reads to do before either has finished one. They are released afterwards.
  bool are_both_asked() {
    const bool both = eventually([this] { return disks_[0].held() > 0 && disks_[1].held() > 0; });
    for (DiskControl& disk : disks_) disk.release();
    return both;
  }

  TempFolder folder_;
  std::array<DiskControl, 2> disks_;
  const Array table_ = make_table({kRows, 128});
  const std::vector<std::filesystem::path> files_{folder_.save(slice(table_, 0, kRows / 2)),
                                                  folder_.save(slice(table_, kRows / 2, kRows))};
};

TEST_F(TwoDisks, AReadKeepsBothBusyAndFailsWithTheNameOfTheFileThatFailed) {
  const auto feature = open();
  for (DiskControl& disk : disks_) disk.hold();
  const Ids ids = random_ids(50, kRows);
  const Future<Array> rows = feature->read_async(ids);
  EXPECT_TRUE(are_both_asked());
  EXPECT_TRUE(are_rows(rows.wait(), table_, ids));
  EXPECT_EQ(feature->stats().tiers[0].hits, 50);
  EXPECT_EQ(feature->stats().tiers[0].capacity_bytes, kRows * 512);
  disks_[1].fail_with(EIO);
  EXPECT_RAISES(IoError, feature->read(ids), files_[1].string());
  EXPECT_TRUE(are_rows(feature->read(Ids{0}), table_, {0}));
}

TEST_F(TwoDisks, EachStepOfAScanReadsFromBoth) {
  const auto cache = HostCache::create(open(), "10%");
  if (!cache->stats().tiers[1].direct_io) GTEST_SKIP() << "there is no scan without O_DIRECT";
  const Graph graph = graph_of(skewed_ids(kRows, 10 * kRows, 4), random_ids(10 * kRows, kRows, 3), kRows);
  Loader loader(graph, cache, ids_from(0, 3000), {.fanouts = {4, 3}, .batch_size = 10});
  std::array<std::atomic<int64_t>, 2> bytes = {};
  for (const size_t disk : {0, 1})
    disks_[disk].inject([&bytes, disk](const ReadOp&, int64_t result) { return bytes[disk] += result, result; });
  int64_t number = 0;
  int64_t uneven = 0;
  std::array<int64_t, 2> before = {};
  for (const Batch& batch : loader) {
    ASSERT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
    if (++number % 5 != 0) continue;
    // Five batches take far less than half a round, in which a scan by id would stay on one disk.
    const int64_t first = bytes[0] - std::exchange(before[0], bytes[0]);
    const int64_t second = bytes[1] - std::exchange(before[1], bytes[1]);
    uneven += std::max(first, second) > 4 * std::min(first, second) ? 1 : 0;
  }
  for (DiskControl& disk : disks_) disk.heal();
  EXPECT_GT(2 * cache->stats().tiers[0].swept_rows, cache->stats().tiers[0].misses);
  EXPECT_LT(uneven, 300 / 5 / 4);
}

TEST_F(TwoDisks, RewritingAnyFileIsAnError) {
  const auto cache = HostCache::create(DiskFeature::open({files_[0], files_[1]}), "10%");
  EXPECT_TRUE(are_rows(cache->read(Ids{0}), table_, {0}));
  write_file(files_[1], "other");
  EXPECT_RAISES(IoError, cache->read(Ids{0}), files_[1].string(), "has changed");
}

}  // namespace
}  // namespace featcache::test
