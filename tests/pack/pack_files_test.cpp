// When a pack is used again, when it is made again, and what is left if making it fails.
#include <sys/syscall.h>

#include <cerrno>

#include "pack/pack_file.h"
#include "pack/packed_batch.h"
#include "support/graphs.h"
#include "support/processes.h"
#include "support/readers.h"
#include "support/traces.h"
#include "test_paths.h"

namespace featcache::test {
namespace {

class PackFiles : public testing::Test {
 protected:
  static constexpr int64_t kNodes = 3000;

  /// Makes a loader, and checks an epoch of it. Returns what it said.
  std::string run() {
    testing::internal::CaptureStderr();
    const std::exception_ptr error = error_of([&] {
      Loader loader(graph_, HostCache::create(DiskFeature::open(file_), cache_), seeds_, options_);
      for (const Batch& batch : loader) EXPECT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
    });
    std::string said = testing::internal::GetCapturedStderr();
    if (error) std::rethrow_exception(error);
    return said;
  }

  [[nodiscard]] std::filesystem::path pack() const { return folder_ / "packed/rank0-feature0-0.pack"; }
  [[nodiscard]] int64_t files_left() const {
    return std::distance(std::filesystem::directory_iterator(folder_ / "packed"), {});
  }

  TempFolder folder_;
  Array table_ = make_table({kNodes, 256});
  std::filesystem::path file_ = folder_.save(table_);
  Graph graph_ = graph_of(skewed_ids(kNodes, 8 * kNodes, 1), random_ids(8 * kNodes, kNodes, 2), kNodes);
  Ids seeds_ = ids_from(0, 1000);
  const char* cache_ = "10%";
  LoaderOptions options_{.fanouts = {3, 3}, .batch_size = 50, .packed = folder_ / "packed"};
};

TEST_F(PackFiles, ItStatesItsSizeFirstAndIsUsedAgainInSilence) {
  const std::string said = run();
  double mebibytes = 0;
  ASSERT_TRUE(std::istringstream(said.substr(std::string("featcache: packing ").size())) >> mebibytes) << said;
  EXPECT_TRUE(mentions(said, {"MiB into", (folder_ / "packed").string()}));
  EXPECT_NEAR(mebibytes, static_cast<double>(std::filesystem::file_size(pack())) / (1 << 20), 0.15);
  options_.gather = false;
  options_.batches_in_flight = 1;
  EXPECT_EQ(run(), "");
  EXPECT_EQ(files_left(), 1);
}

TEST_F(PackFiles, WhateverChangesItIsMadeAgain) {
  run();
  const std::vector<std::pair<std::function<void()>, const char*>> changes{
      {[&] { ++options_.seed; }, "options have changed"},
      {[&] { options_.fanouts = {3, 2}; }, "options have changed"},
      {[&] { options_.distinct_epochs = 2; }, "options have changed"},
      {[&] { seeds_[500] = 2999; }, "options have changed"},
      {[&] { graph_ = graph_of(random_ids(kNodes, kNodes, 3), random_ids(kNodes, kNodes, 4), kNodes); }, "the graph"},
      {[&] { cache_ = "20%"; }, "other sizes"},
      {[&] { options_.packed = {folder_ / "packed", folder_ / "second"}; }, "cannot open"},
      {[&] { options_.packed = folder_ / "packed"; }, "another number of folders"},
      {[&] {
         const auto written = std::filesystem::last_write_time(file_);
         write_file(file_, read_file(folder_.save(table_ = make_table({kNodes, 256}, kFloat32, 7))));
         std::filesystem::last_write_time(file_, written);
       },
       "table's file has changed"}};
  for (const auto& [change, reason] : changes) {
    change();
    EXPECT_TRUE(mentions(run(), {"again, as", reason}));
    EXPECT_EQ(run(), "") << reason;
  }
}

TEST_F(PackFiles, OneThatWasMadeBesideAnotherIsMadeAgainOnceItHasTheCacheToItself) {
  const auto rows = HostCache::create(DiskFeature::open(file_), cache_);
  const Loader other(graph_, rows, ids_from(2000, 500), {.fanouts = {1}, .packed = folder_ / "other"});
  EXPECT_TRUE(Loader(graph_, rows, seeds_, options_).next());
  const auto written = std::filesystem::last_write_time(pack());
  EXPECT_TRUE(Loader(graph_, rows, seeds_, options_).next());
  EXPECT_EQ(std::filesystem::last_write_time(pack()), written);
  EXPECT_TRUE(mentions(run(), {"again, as", "more room"}));
}

TEST_F(PackFiles, ABatchThatDiffersUnnoticedIsReadFromTheTable) {
  options_.shuffle = false;
  options_.batch_size = 5;
  run();
  seeds_[7] = 2999;
  EXPECT_TRUE(mentions(run(), {"faulty", "not among those that were packed"}));
  EXPECT_TRUE(mentions(run(), {"packing"}));
}

TEST_F(PackFiles, DamageAnywhereGivesNoWrongRow) {
  run();
  const std::string whole = read_file(pack());
  std::vector<size_t> positions{0, 16, 24, 32, 40, 47, 48, 55, 56, whole.size() - 1};
  for (const int64_t position : random_ids(10, std::ssize(whole))) positions.push_back(position);
  for (const size_t position : positions) {
    std::string damaged = whole;
    damaged[position] ^= 0x40;
    write_file(pack(), damaged);
    // The padding between parts is all zeros, and is not checked.
    const std::string said = run();
    EXPECT_TRUE(!said.empty() || (position >= 4096 && whole[position] == 0)) << position;
  }
  for (const size_t size : {size_t{0}, size_t{5000}, whole.size() - 1}) {
    write_file(pack(), whole.substr(0, size));
    EXPECT_TRUE(mentions(run(), {"again, as", "cut short"}));
    EXPECT_EQ(read_file(pack()), whole);
  }
}

TEST_F(PackFiles, AFailedReadOfThePackIsMadeUpFromTheTable) {
  DiskControl control;
  const auto rows = HostCache::create(control.open(file_), cache_);
  Loader loader(graph_, rows, seeds_, options_);
  control.inject([reads = 0](const ReadOp&, int64_t result) mutable { return ++reads == 3 ? -EIO : result; });
  for (const Batch& batch : loader) EXPECT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
  EXPECT_TRUE(mentions(rows->stats().tiers[0].last_hint_error, {"Input/output error"}));
  EXPECT_EQ(files_left(), 0);
}

TEST_F(PackFiles, SeveralFoldersShareTheBytesAndMustBelongTogether) {
  options_.packed = {folder_ / "packed", folder_ / "b", folder_ / "c"};
  options_.batch_size = 500;
  options_.distinct_epochs = 4;
  run();
  const std::filesystem::path third = folder_ / "c/rank0-feature0-2.pack";
  EXPECT_NEAR(std::filesystem::file_size(third), std::filesystem::file_size(pack()), 1 << 20);
  EXPECT_GT(std::filesystem::file_size(third), 2 << 20);
  const std::string stale = read_file(third);
  ++options_.seed;
  run();
  write_file(third, stale);
  EXPECT_TRUE(mentions(run(), {"again, as", "does not belong"}));
}

/// It was packed from the stored dataset, with fanouts of -1, batches of one seed and a cache of three rows.
TEST(StoredPack, Version1OpensWithItsRows) {
  const std::filesystem::path stored = STORED_PATH "/version1";
  const std::shared_ptr<Feature> table = DiskFeature::open(stored / "dataset/features.npy");
  PackIndex index;
  const PackFileReader files({{stored / "packed"}, "rank0-feature0"},
                             *Tier::of(*table).table().host_source()->original_file(), index);
  const std::shared_ptr<Feature> cache = HostCache::create(table, "100%", {.pinned = false});
  const auto hot = std::make_shared<HotRows>(Tier::of(*cache), index.hot_ids, 1000);
  const auto delivery = std::make_shared<PackDelivery>(PackDelivery{{{4}, kFloat32}, Placement::cpu(), hot, {}});
  EXPECT_EQ(index.parts.size(), 3);
  for (const Ids& ids : {Ids{0, 5, 2}, Ids{1, 0}, Ids{2, 1}}) {
    const auto part = std::ranges::find(index.parts, key_of(ids), &PackPart::key);
    ASSERT_NE(part, index.parts.end());
    PackedBatch batch(delivery, *part);
    await([&](Completion done) { files.read(batch.memory(), batch.bytes(), part->offset, std::move(done)); });
    Promise<Array> rows;
    batch.deliver(rows);
    EXPECT_TRUE(are_rows(rows.wait(), table->read(), ids));
  }
}

TEST_F(PackFiles, AKillLeavesAWholePackOrNothing) {
  std::filesystem::create_directory(folder_ / "packed");
  for (int delay = 0; delay < 12; ++delay) {
    const auto pack_for_ever = [&] {
      for (;; ++options_.seed) Loader(graph_, HostCache::create(DiskFeature::open(file_), cache_), seeds_, options_);
    };
    testing::internal::CaptureStderr();
    EXPECT_TRUE(is_killed_in_child(pack_for_ever, std::chrono::milliseconds(7 * delay)));
    testing::internal::GetCapturedStderr();
    EXPECT_EQ(files_left(), std::filesystem::exists(pack()) ? 1 : 0);
    EXPECT_THAT(run(), testing::Not(testing::ContainsRegex("damaged|cut short|faulty")));
  }
}

TEST_F(PackFiles, AFullDiskIsAnErrorThatLeavesNothing) {
  for (const long call : {SYS_fallocate, SYS_pwrite64, SYS_fsync}) {
    EXPECT_TRUE(passes_in_child([&] {
      deny_system_call(call, ENOSPC);
      EXPECT_RAISES(IoError, Loader(graph_, DiskFeature::open(file_), seeds_, options_), "No space left");
    }));
    if (IsSkipped()) return;
    EXPECT_EQ(files_left(), 0);
  }
}

}  // namespace
}  // namespace featcache::test
