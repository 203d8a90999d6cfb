// A shared cache among processes that come and go, on a disk that is slow or fails.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <deque>
#include <fstream>
#include <thread>

#include "support/processes.h"
#include "support/readers.h"
#include "support/tables.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

class SharedByProcesses : public testing::Test {
 protected:
  static constexpr int64_t kRows = 20'000;
  static constexpr int64_t kRowBytes = 512;

  [[nodiscard]] std::shared_ptr<Feature> share(const std::shared_ptr<Feature>& disk, Capacity capacity = "50%") const {
    return HostCache::create(disk, capacity, {.shared = name_});
  }
  [[nodiscard]] std::shared_ptr<Feature> join() const { return share(DiskFeature::open(file_)); }
  static bool is_filled(Feature& cache) { return cache.cached_ids().size() == cache.stats().tiers[0].capacity_rows; }
  /// Only then can the name be had for another size.
  [[nodiscard]] bool is_name_free() const {
    return !error_of([&] { static_cast<void>(share(DiskFeature::open(file_), 1)); });
  }
  static int64_t mappings() {
    std::ifstream maps("/proc/self/maps");
    int64_t count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find("memfd:featcache") != std::string::npos ? 1 : 0;
    return count;
  }

  TempFolder folder_;
  const std::string name_ = folder_ / std::to_string(getpid());
  const Array table_ = make_table({kRows, kRowBytes / 4});
  const std::filesystem::path file_ = folder_.save(table_);
};

TEST_F(SharedByProcesses, TheRowsOutliveTheProcessThatReadThemAndGoWithTheLast) {
  std::shared_ptr<Feature> cache = join();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(mappings(), 0);
    EXPECT_RAISES(Error, cache->read(Ids{0}), "before a fork");
    join()->warm_up(ids_from(100, 5000));
  }));
  if (IsSkipped()) return;
  EXPECT_TRUE(are_rows(cache->read(ids_from(100, 5000)), table_, ids_from(100, 5000)));
  EXPECT_EQ(cache->stats().tiers.back().disk_bytes, 0);
  EXPECT_FALSE(is_name_free());
  cache = nullptr;
  EXPECT_EQ(mappings(), 0);
  EXPECT_TRUE(is_name_free());
}

TEST_F(SharedByProcesses, ItsNameOutlivesItsMaker) {
  std::shared_ptr<Feature> maker = join();
  const std::shared_ptr<Feature> second = join();
  maker->warm_up(Ids{1});
  maker = nullptr;
  EXPECT_TRUE(passes_in_child([&] { EXPECT_TRUE(is_filled(*join())); }));
}

TEST_F(SharedByProcesses, AForkedChildThatNeverJoinsHoldsNothing) {
  std::shared_ptr<Feature> cache = join();
  const pid_t child = fork_child();
  if (child == 0) _exit(pause());
  cache = nullptr;
  EXPECT_TRUE(is_name_free());
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_F(SharedByProcesses, AKillAtAnyMomentLeavesRightRowsAndNothingBehind) {
  const auto work = [&] {
    const std::shared_ptr<Feature> cache = join();
    for (uint64_t batch = 0;; ++batch) static_cast<void>(cache->read(skewed_ids(kRows, 10'000, batch)));
  };
  // The kills are spread over the time that it takes to make, count and fill, whatever the machine.
  const auto start = std::chrono::steady_clock::now();
  EXPECT_TRUE(passes_in_child([&] {
    const std::shared_ptr<Feature> cache = join();
    for (uint64_t batch = 0; !is_filled(*cache); ++batch)
      static_cast<void>(cache->read(skewed_ids(kRows, 10'000, batch)));
  }));
  const auto whole = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start);
  for (int64_t round = 0; round < kills(); ++round) {
    // In every other round the child is alone, and so is the maker too.
    std::shared_ptr<Feature> survivor = round % 2 == 0 ? join() : nullptr;
    ASSERT_TRUE(is_killed_in_child(work, whole * round / kills()));
    if (survivor) {
      EXPECT_TRUE(are_rows(survivor->read(ids_from(0, kRows)), table_, ids_from(0, kRows)));
      survivor->warm_up(Ids{});
      const Ids cached = ids_of(survivor->cached_ids());
      EXPECT_TRUE(is_filled(*survivor));
      EXPECT_TRUE(are_rows(survivor->read(cached), table_, cached));
      survivor = nullptr;
    }
    ASSERT_TRUE(is_name_free());
  }
}

TEST_F(SharedByProcesses, AnotherFinishesAFillWhoseProcessDiesInTheMiddle) {
  const std::shared_ptr<Feature> survivor = join();
  const Ids wanted = ids_from(7000, 9000);
  ASSERT_TRUE(passes_in_child([&] { EXPECT_FALSE(is_filled(*join())); }));
  if (IsSkipped()) return;
  const pid_t child = fork_child();
  if (child == 0) {
    DiskControl control;
    const std::shared_ptr<Feature> cache = share(control.open(file_));
    control.inject([](const ReadOp& /*read*/, int64_t /*result*/) -> int64_t { return raise(SIGKILL); });
    cache->warm_up(wanted);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_FALSE(is_filled(*survivor));
  EXPECT_TRUE(are_rows(survivor->read(wanted), table_, wanted));
  ASSERT_TRUE(eventually([&] { return is_filled(*survivor); }));
  const int64_t misses = survivor->stats().tiers[0].misses;
  EXPECT_TRUE(are_rows(survivor->read(wanted), table_, wanted));
  EXPECT_EQ(survivor->stats().tiers[0].misses, misses) << "the dead process's choice stands";
}

TEST_F(SharedByProcesses, ReadsGoOnDuringAFillAndAfterOneThatFails) {
  DiskControl control;
  const std::shared_ptr<Feature> failing = share(control.open(file_));
  const std::shared_ptr<Feature> other = join();
  control.hold();
  std::thread filler([&] { EXPECT_RAISES(IoError, failing->warm_up(ids_from(0, 50)), "Input/output error"); });
  EXPECT_TRUE(eventually([&] { return control.held() > 0; }));
  EXPECT_TRUE(are_rows(other->read(ids_from(0, 100)), table_, ids_from(0, 100)));
  EXPECT_FALSE(is_filled(*other));
  control.fail_with(EIO);
  control.release();
  filler.join();
  EXPECT_TRUE(eventually([&] { return is_filled(*other); }));
  EXPECT_TRUE(are_rows(failing->read(ids_from(0, 50)), table_, ids_from(0, 50)));
}

TEST_F(SharedByProcesses, ThoseThatComeAtOnceGetOneCopy) {
  std::array<std::shared_ptr<Feature>, 6> caches;
  std::vector<std::thread> threads;
  threads.reserve(caches.size());
  for (std::shared_ptr<Feature>& cache : caches) {
    threads.emplace_back([&] {
      cache = join();
      cache->warm_up(Ids{0});
    });
  }
  for (std::thread& thread : threads) thread.join();
  int64_t rows_read = 0;
  for (const std::shared_ptr<Feature>& cache : caches) rows_read += cache->stats().tiers[0].swept_rows;
  EXPECT_EQ(rows_read, caches[0]->stats().tiers[0].capacity_rows);
}

TEST_F(SharedByProcesses, TooLittleSharedMemoryIsAnErrorWithTheCure) {
  EXPECT_TRUE(passes_in_child([&] {
    const rlimit small = {1 << 20, 1 << 20};
    setrlimit(RLIMIT_FSIZE, &small);
    EXPECT_RAISES(MemoryError, join(), "shared memory", "ulimit -f");
  }));
  EXPECT_TRUE(passes_in_child([&] {
    deny_system_call(SYS_fallocate, ENOSPC);
    EXPECT_RAISES(MemoryError, join(), "shared memory", "smaller cache");
  }));
  EXPECT_TRUE(is_name_free());
}

TEST_F(SharedByProcesses, TheRowsThatItLacksAreScannedFor) {
  const auto disk_bytes_with = [&](bool lookahead) {
    const auto disk = DiskFeature::open(file_, {.merge_gap_bytes = 64 << 10});
    const auto cache = HostCache::create(disk, "50%", {.lookahead = lookahead, .shared = name_});
    cache->warm_up(skewed_ids(kRows, kRows, 1));
    const int64_t before = disk->stats().tiers[0].disk_bytes;
    std::deque<std::pair<Ids, Announcement>> ahead;
    for (uint64_t batch = 0; batch < 150; ++batch) {
      const Ids ids = random_ids(400, kRows, batch);
      ahead.emplace_back(ids, cache->announce(ids));
      if (ahead.size() < 30) continue;
      const auto& [next, announcement] = ahead.front();
      EXPECT_TRUE(are_rows(cache->acquire_async(next, {}, announcement).wait(), table_, next));
      ahead.pop_front();
    }
    return disk->stats().tiers[0].disk_bytes - before;
  };
  if (!DiskFeature::open(file_)->stats().tiers[0].direct_io) GTEST_SKIP() << "there is no scan without O_DIRECT";
  EXPECT_LT(2 * disk_bytes_with(true), disk_bytes_with(false));
}

}  // namespace
}  // namespace featcache::test
