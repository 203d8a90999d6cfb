// What write-back keeps, what it stores and when, and what a crash or a failing disk leaves.
#include <sys/mman.h>

#include <thread>

#include "base/completion.h"
#include "support/processes.h"
#include "support/training.h"

namespace featcache::test {
namespace {

using WriteBack = StoredTraining;

TEST_F(WriteBack, NothingIsStoredBeforeAFlushAndEverythingByIt) {
  const auto disk = open_disk();
  TrainingRun run(TrainingRun::with_write_back(disk));
  run.step_up_to(20);
  EXPECT_EQ(disk->stats().tiers[0].updated_rows, 0);
  EXPECT_EQ(bytes_of(disk->read()), bytes_of(run.table->read()));
  run.table->flush();
  EXPECT_GT(disk->stats().tiers[0].updated_rows, kTrainedRows / 2);
  std::filesystem::copy(updates_, folder_ / "copy", std::filesystem::copy_options::recursive);
  EXPECT_TRUE(TrainingRun(DiskFeature::open(file_, {.updates = folder_ / "copy"})).is_at(20));
}

TEST_F(WriteBack, RowsThatStayCachedNeedNoDisk) {
  TrainingRun run(HostCache::create(open_disk(), "200%", {.write_back = true}));
  run.table->warm_up(ids_from(0, kTrainedRows));
  const int64_t disk_bytes = run.table->stats().tiers[1].disk_bytes;
  {
    const FileSizeLimit no_writes(0);
    run.step_up_to(40);
  }
  EXPECT_EQ(run.table->stats().tiers[1].disk_bytes, disk_bytes);
  EXPECT_TRUE(run.is_at(40));
}

TEST_F(WriteBack, APrefetchedStepReadsNothing) {
  const auto table = HostCache::create(open_disk(), "60%", {.write_back = true});
  table->warm_up(ids_from(0, kTrainedRows));
  SparseOptimizer optimizer({table}, Optimizer::kRowWiseAdagrad);
  const Ids ids = ids_from(500, 40);
  const Prefetched prefetched = optimizer.prefetch(0, ids);
  prefetched.wait();
  const auto misses = [&] { return table->stats().tiers[0].misses + optimizer.state(0)->stats().tiers[0].misses; };
  const int64_t before = misses();
  optimizer.step({{ids, floats_as(Values(40 * kTrainedWidth, 1), kFloat32, {40, kTrainedWidth})}}, {});
  EXPECT_EQ(misses(), before);
}

TEST_F(WriteBack, DroppingTheCacheFlushesAndUpdatesAreThenWrittenThrough) {
  {
    const auto disk = open_disk();
    TrainingRun(TrainingRun::with_write_back(disk)).step_up_to(10);
    EXPECT_GT(disk->stats().tiers[0].updated_rows, 0);
    TrainingRun through(disk);
    through.step_up_to(15);
    EXPECT_GT(faults_.unsynced_log_bytes, 0);
    EXPECT_TRUE(through.is_at(15));
    // The optimiser is older than this cache, and its state follows all the same.
    const auto later = TrainingRun::with_write_back(disk);
    through.step_up_to(20);
  }
  EXPECT_TRUE(open_run().is_at(20));
}

TEST_F(WriteBack, AFullDiskRefusesStepsAndFlushesAndLosesNothing) {
  {
    TrainingRun run = open_run();
    run.step_up_to(3);
    int64_t taken = 0;
    {
      const FileSizeLimit full(100);
      const bool is_refused = raises<IoError>({"unflushed rows", updates_.string()}, [&] { run.step_up_to(100); });
      taken = run.steps();
      ASSERT_TRUE(is_refused && raises<IoError>({}, [&] { run.table->flush(); }) && run.is_at(taken));
      ASSERT_TRUE(raises<IoError>({}, [&] { run.table->close(); }));
    }
    run.step_up_to(taken + 5);
    run.step_up_to(30);
  }
  EXPECT_TRUE(open_run().is_at(30));
}

// The room runs out at every point of a flush in turn. What is on the disk then is checked in a copy.
TEST_F(WriteBack, AFlushThatFailsStoresAllOrNothing) {
  TrainingRun run = open_run();
  int64_t stored = 0;
  int64_t failures = 0;
  const auto flush_with = [&](int64_t free_bytes) {
    run.step();
    faults_.free_bytes = free_bytes;
    const bool failed = error_of([&] { run.table->flush(); }) != nullptr;
    const int64_t used = free_bytes - faults_.free_bytes.exchange(0);
    EXPECT_TRUE(run.is_at(run.steps()));
    const std::filesystem::path copy = folder_.new_path("");
    while (error_of([&] { std::filesystem::copy(updates_, copy, std::filesystem::copy_options::recursive); }))
      std::filesystem::remove_all(copy);  // A compaction has deleted a file meanwhile.
    const TrainingRun found(DiskFeature::open(file_, {.updates = copy}));
    EXPECT_TRUE(found.is_at(failed && found.steps() == stored ? stored : run.steps()));
    failures += failed ? 1 : 0;
    faults_.free_bytes = FileFaults::kEndless;
    run.table->flush();
    stored = run.steps();
    return used;
  };
  const int64_t needed = flush_with(1 << 30);
  for (int64_t part = 0; part < 20; ++part) flush_with(part < 10 ? needed * part / 10 : needed - (20 - part) * 100);
  EXPECT_GE(failures, 9);
}

// Among them is that of RocksDB's manifest, after which it would delete a file that the manifest names.
TEST_F(WriteBack, AnySyncOfAFlushMayFail) {
  for (int64_t successes = 0, left = -1; left < 0; ++successes) {
    {
      TrainingRun run = open_run();
      run.step();
      faults_.syncs_before_a_failure = successes;
      static_cast<void>(error_of([&] { run.table->flush(); }));
      left = faults_.syncs_before_a_failure.exchange(-1);
      run.table->close();
    }
    ASSERT_TRUE(open_run().is_at(successes + 1));
  }
  EXPECT_GE(faults_.failed_syncs, 4);
}

TEST_F(WriteBack, AdamStoresTheNumberOfAStepWithoutIds) {
  for (int64_t steps = 1; steps <= 2; ++steps) {
    TrainingRun run = steps == 1 ? open_run() : TrainingRun(open_disk());
    run.optimizer.step({{Ids{}, Array::empty({0, kTrainedWidth}, kFloat32)}}, {});
  }
  const TrainingRun found = open_run();
  EXPECT_EQ(found.steps(), 2);
  EXPECT_TRUE(found.contents() == TrainingRun::expected(0));
}

TEST_F(WriteBack, AFlushFromAnotherThreadNeverFallsWithinAStep) {
  {
    TrainingRun run = open_run();
    const std::shared_ptr<Feature> state = run.optimizer.state(0);
    const std::jthread saver([&] {
      for (int number = 0; number < 6; ++number) {
        state->flush();
        save_checkpoint(*run.table, folder_ / std::to_string(number));
      }
    });
    run.step_up_to(150);
  }
  for (int number = 0; number < 6; ++number) {
    const TrainingRun saved(DiskFeature::open(file_, {.updates = folder_ / std::to_string(number)}));
    EXPECT_TRUE(saved.is_at(saved.steps()));
  }
}

TEST_F(WriteBack, AStackThatCouldNotBeCoherentIsRefused) {
  const auto disk = open_disk();
  const HostCacheOptions back{.write_back = true};
  EXPECT_RAISES(ValueError, HostCache::create(HostCache::create(disk, 100), 100, back), "directly over its table");
  EXPECT_RAISES(ValueError, HostCache::create(DiskFeature::open(file_), 100, back), "without a folder for updates");
  const auto first = HostCache::create(disk, 100, back);
  EXPECT_RAISES(ValueError, HostCache::create(disk, 100, back), "write-back already");
  TrainingRun run(first);
  run.step();
  EXPECT_TRUE(run.is_at(1));
}

/// The child trains, flushes, saves, prunes and restores. Before each call that moves what is stored it names the step
/// that this will be at, and afterwards it forgets the earlier one.
TEST_F(WriteBack, AKillLeavesExactlyTheLastFlushedState) {
  struct Allowed {
    std::atomic<int64_t> done;
    std::atomic<int64_t> under_way;
  };
  void* shared = mmap(nullptr, sizeof(Allowed), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  const std::shared_ptr<Allowed> allowed(static_cast<Allowed*>(shared), [](void* at) { munmap(at, sizeof(Allowed)); });
  save_checkpoint(*open_disk(), folder_ / "start");
  const auto move_to = [&](int64_t step, const std::function<void()>& call) {
    allowed->under_way = step;
    call();
    allowed->done = step;
  };
  const auto work = [&] {
    TrainingRun run = open_run();
    for (;;) {
      run.step_up_to(run.steps() + 3);
      const std::filesystem::path checkpoint = folder_ / "saved" / std::to_string(run.steps());
      if (run.steps() % 4 != 0 || exists(checkpoint)) {
        move_to(run.steps(), [&] { run.table->flush(); });
      } else {
        move_to(run.steps(), [&] { save_checkpoint(*run.table, checkpoint); });
        prune_checkpoints(folder_ / "saved", 1);
      }
      if (run.steps() < 27) continue;
      run.step();
      const bool goes_far = !exists(folder_ / "saved" / "24") || getpid() % 2 == 0;
      move_to(goes_far ? 0 : 24, [&] { restore_checkpoint(*run.table, folder_ / (goes_far ? "start" : "saved/24")); });
    }
  };
  int64_t moves = 0;
  for (int64_t round = 0, last = 0; round < kills(); ++round) {
    // Half of the delays count from the child's start, and so reach into its recovery. The others follow its first
    // move.
    const auto has_begun = [&] { return round % 2 == 0 || allowed->done != last; };
    ASSERT_TRUE(is_killed_in_child(work, std::chrono::microseconds(mix(round) % 300'000), has_begun));
    if (IsSkipped()) return;
    // A reader, which cannot finish anything, must find the rows that the next writer does.
    const std::string rows = bytes_of(open_disk(/*read_only=*/true)->read());
    const TrainingRun found = open_run();
    ASSERT_TRUE(found.is_at(found.steps() == allowed->under_way ? allowed->under_way : allowed->done)) << round;
    ASSERT_TRUE(found.contents().starts_with(rows)) << round;
    allowed->done = allowed->under_way = found.steps();
    moves += std::exchange(last, found.steps()) != found.steps() ? 1 : 0;
  }
  EXPECT_GT(moves, 0);
}

}  // namespace
}  // namespace featcache::test
