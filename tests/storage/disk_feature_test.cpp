#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <fstream>

#include "base/limits.h"
#include "base/portable.h"
#include "formats/npy.h"
#include "io/disk_speed.h"
#include "support/processes.h"
#include "support/readers.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

class Disk : public testing::Test {
 protected:
  void expect_serves(Feature& feature) { EXPECT_TRUE(are_rows(feature.read(ids_), table_, ids_)); }

  const Array table_ = make_table({3000, 100});
  const Ids ids_ = random_ids(500, 3000);
  TempFolder folder_;
  const std::filesystem::path path_ = folder_.save(table_);
  const std::string size_ = std::to_string(128 + 3000 * 400);
  DiskControl control_;
};

TEST_F(Disk, NamesAFileThatItCannotOpen) {
  EXPECT_RAISES(IoError, DiskFeature::open(folder_ / "absent.npy"), "absent.npy", "No such file");
  EXPECT_RAISES(IoError, DiskFeature::open(folder_ / "."), "folder");
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_RAISES(IoError, DiskFeature::open(folder_ / "pipe"), "not a regular file");
  EXPECT_RAISES(ValueError, DiskFeature::open(folder_.save(make_table({}))), "single value");
}

TEST_F(Disk, RefusesFortranOrderAndBigEndianAndNamesTheCure) {
  write_file(path_, npy_bytes("{'descr': '<f4', 'fortran_order': True, 'shape': (2, 2)}", std::string(16, 'x')));
  EXPECT_RAISES(ValueError, DiskFeature::open(path_), "Fortran", "featcache import");
  write_file(path_, npy_bytes("{'descr': '>f4', 'fortran_order': False, 'shape': (2, 2)}", std::string(16, 'x')));
  EXPECT_RAISES(ValueError, DiskFeature::open(path_), "big-endian", "featcache import");
}

TEST_F(Disk, AFileCutShortGivesBothSizesAndIsLeftAlone) {
  const auto uring = DiskFeature::open(path_);
  const auto pread = DiskFeature::open(path_, {.io_backend = IoBackend::kPread, .direct_io = false});
  std::filesystem::resize_file(path_, 600'001);
  const std::string contents = read_file(path_);
  EXPECT_RAISES(IoError, DiskFeature::open(path_), path_.string(), size_, "600001");
  for (const auto& feature : {uring, pread}) {
    for (const int64_t id : {1498, 1499, 2999})  // It may be about to get other rows, so none can be trusted.
      EXPECT_RAISES(IoError, feature->read(Ids{0, id}), path_.string(), size_, "600001");
  }
  EXPECT_TRUE(read_file(path_) == contents);
}

TEST_F(Disk, AFileThatIsRewrittenDuringAReadGivesAnError) {
  const auto feature = control_.open(path_, {});
  control_.inject([&](const ReadOp&, int64_t result) {
    write_file(path_, read_file(path_));
    return result;
  });
  EXPECT_RAISES(IoError, feature->read(Ids{7}), path_.string(), "has changed since it was opened");
}

TEST_F(Disk, CompletesShortAndInterruptedReads) {
  for (const bool direct : {true, false}) {
    const auto feature = control_.open(path_, {.direct_io = direct});
    control_.inject([calls = uint64_t{0}](const ReadOp&, int64_t result) mutable -> int64_t {
      const uint64_t word = random_word(0, calls++);
      if (word % 4 == 0) return word % 8 == 0 ? -EAGAIN : -EINTR;
      return std::min(result, static_cast<int64_t>(1 + word % 9000));
    });
    expect_serves(*feature);
    EXPECT_GT(feature->stats().tiers[0].disk_reads, 100);
  }
}

TEST_F(Disk, ReportsReadsThatFailOrNeverGetOn) {
  const auto feature = control_.open(path_);
  for (const auto& [code, text] :
       {std::pair{EIO, "Input/output error"}, {EAGAIN, "temporarily unavailable"}, {0, "ending early"}}) {
    control_.fail_with(code);
    EXPECT_RAISES(IoError, feature->read(Ids{7, 2000}), path_.string(), text);
    control_.heal();
    expect_serves(*feature);
  }
}

TEST_F(Disk, ABadBlockFailsOnlyTheReadsThatNeedIt) {
  const auto feature = control_.open(path_, {.merge_gap_bytes = 0});
  control_.inject([](const ReadOp& read, int64_t result) { return read.offset > 1'000'000 ? -EIO : result; });
  const Future<Array> bad = feature->read_async(Ids{1, 2900});
  const Future<Array> good = feature->read_async(Ids{1, 2});
  EXPECT_RAISES(IoError, bad.wait(), "Input/output error");
  EXPECT_TRUE(are_rows(good.wait(), table_, {1, 2}));
}

TEST_F(Disk, FallsBackToPreadWhereIoUringIsDenied) {
  for (const auto& [call, code] : {std::pair{SYS_io_uring_setup, EPERM},
                                   {SYS_io_uring_setup, ENOSYS},
                                   {SYS_io_uring_setup, ENOMEM},
                                   {SYS_io_uring_enter, EPERM}}) {
    EXPECT_TRUE(passes_in_child([&] {
      deny_system_call(call, code);
      const auto feature = DiskFeature::open(path_);
      expect_serves(*feature);
      EXPECT_EQ(feature->stats().tiers[0].io_backend, "pread");
      EXPECT_TRUE(mentions(feature->stats().tiers[0].io_fallback_reason, {"io_uring"}));
      EXPECT_RAISES(IoError, DiskFeature::open(path_, {.io_backend = IoBackend::kIoUring}), "io_uring");
    }));
  }
}

TEST_F(Disk, FallsBackToThePageCacheWhereDirectIoIsRefused) {
  EXPECT_TRUE(passes_in_child([&] {
    deny_system_call(SYS_fcntl, EINVAL, O_DIRECT);
    const auto feature = DiskFeature::open(path_);
    expect_serves(*feature);
    EXPECT_FALSE(feature->stats().tiers[0].direct_io);
    EXPECT_TRUE(mentions(feature->stats().tiers[0].io_fallback_reason, {"O_DIRECT"}));
  }));
}

TEST_F(Disk, NeedsNoLockedMemory) {
  EXPECT_TRUE(passes_in_child([&] {
    const rlimit nothing{0, 0};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &nothing), 0);
    expect_serves(*DiskFeature::open(path_));
  }));
}

TEST_F(Disk, ReadsTheLastRowsOfATablePastFourGibibytes) {
  constexpr int64_t kRows = 60'000'000;
  const std::filesystem::path path = folder_ / "sparse.npy";
  create_npy(path, {kRows, 100}, kUInt8);
  const Array last = make_table({3, 100}, kUInt8);
  std::filesystem::resize_file(path, 4096 + (kRows - 3) * 100);
  std::ofstream(path, std::ios::app) << bytes_of(last);

  const auto cache = HostCache::create(DiskFeature::open(path), "1MiB");
  const std::vector<int32_t> ids{kRows - 1, kRows - 3, kRows - 2};
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(are_rows(cache->read(ids), last, {2, 0, 1}));
  EXPECT_TRUE(are_rows(MemoryFeature::create(load_npy(path))->read(ids), last, {2, 0, 1}));
}

TEST_F(Disk, AHostCacheLargerThanMemoryIsAnError) {
  const std::filesystem::path path = folder_ / "sparse.npy";
  const int64_t rows = host_memory_limit() / 4096 + 1;
  create_npy(path, {rows, 4096}, kUInt8);
  std::filesystem::resize_file(path, 4096 * (rows + 1));
  EXPECT_RAISES(MemoryError, HostCache::create(DiskFeature::open(path), "110%"), "host cache",
                std::to_string(host_memory_limit()));
}

TEST_F(Disk, MergesNeighboursUpToTheGap) {
  const auto reads_with_gap = [&](int64_t gap) {
    const auto feature = DiskFeature::open(path_, {.merge_gap_bytes = gap});
    static_cast<void>(feature->read(Ids{200, 0, 100, 100, 1}));
    return feature->stats().tiers[0].disk_reads;
  };
  EXPECT_EQ(reads_with_gap(0), 3);
  EXPECT_EQ(reads_with_gap(40'000), 1);
  EXPECT_RAISES(ValueError, reads_with_gap(-1), "-1");
}

TEST_F(Disk, EightReadsAreOutstandingTogetherWithNoMoreThreads) {
  for (const IoBackend backend : {IoBackend::kAuto, IoBackend::kPread}) {
    const auto feature = control_.open(path_, {.io_backend = backend});
    const int64_t threads = thread_count();
    control_.hold();
    std::vector<Future<Array>> reads;
    reads.reserve(8);
    for (int64_t i = 0; i < 8; ++i) reads.push_back(feature->read_async(Ids{350 * i}));
    EXPECT_TRUE(eventually([&] { return control_.held() == 8; }));
    EXPECT_LE(thread_count(), threads);
    for (const Future<Array>& read : reads) EXPECT_FALSE(read.ready());
    control_.release();
    for (int64_t i = 0; i < 8; ++i) EXPECT_TRUE(are_rows(reads[i].wait(), table_, {350 * i}));
  }
}

TEST(MergeGap, IsTheBytesThatTakeAsLongAsOneRead) {
  EXPECT_EQ(merge_gap_for({100'000, 2'000'000'000}, 512), 20'000 - 4096);
  EXPECT_EQ(merge_gap_for({100'000, 2'000'000'000}, 15'000), 5000);
  EXPECT_EQ(merge_gap_for({1'000'000, 3'000'000'000}, 512), 0);
  EXPECT_EQ(merge_gap_for({100, 200'000'000}, 512), 128 << 10);
  EXPECT_EQ(merge_gap_for({}, 512), kDefaultMergeGap);
}

}  // namespace
}  // namespace featcache::test
