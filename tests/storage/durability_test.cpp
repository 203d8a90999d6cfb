// Crashes, full disks and damage. FEATCACHE_TEST_KILLS sets how often a writer, and a compaction, is killed.
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/completion.h"
#include "base/stopwatch.h"
#include "runtime/arrays.h"
#include "storage/compact.h"
#include "storage/rocks/settings.h"
#include "support/processes.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<Feature> in_static_storage;

/// Updates are numbered from 1, and each one's ids and rows follow from its number.
class Durability : public testing::Test {
 protected:
  static constexpr int64_t kRows = 2000;

  void SetUp() override { ASSERT_NE(acknowledged_, MAP_FAILED); }
  ~Durability() override { munmap(acknowledged_, sizeof *acknowledged_); }

  /// Some span several blocks of the log.
  [[nodiscard]] Ids ids_for(int64_t number) const { return random_ids(1 + mix(number) % most_ids_, kRows, number); }
  [[nodiscard]] Array rows_for(int64_t number) const {
    return make_table({std::ssize(ids_for(number)), 32}, kFloat32, number);
  }
  void write(Feature& table, int64_t number) const { table.update(ids_for(number), rows_for(number)); }

  void expect_up_to(int64_t number) {
    while (expected_number_ < number) {
      ++expected_number_;
      apply_to(expected_, ids_for(expected_number_), rows_for(expected_number_));
    }
  }
  bool is_expected(Feature& table) const { return bytes_of(table.read()) == bytes_of(expected_); }

  std::shared_ptr<Feature> open(bool read_only = false) {
    return control_.open(file_, {.merge_gap_bytes = 0, .updates = updates_, .read_only = read_only});
  }

  /// Leaves the updates up to `last` in the log, and `more` after the flush, as a crash does.
  void crash_after(int64_t last, bool flush = false, int64_t more = 0) {
    ASSERT_TRUE(passes_in_child([&] {
      const auto table = open();
      for (int64_t number = expected_number_ + 1; number <= last; ++number) write(*table, number);
      if (flush) table->flush();
      for (int64_t number = last + 1; number <= last + more; ++number) write(*table, number);
      _exit(0);
    }));
  }

  [[nodiscard]] std::vector<fs::path> stored_files(const std::string& part) const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(updates_)) {
      if (entry.is_regular_file() && entry.file_size() > 0 &&
          entry.path().filename().string().find(part) != std::string::npos)
        files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
  }

  /// False for an error. Anything but that or the right rows is a failure.
  bool survives(const std::string& damage) {
    try {
      EXPECT_TRUE(is_expected(*open(true))) << "older or wrong rows after " << damage;
      return true;
    } catch (const Error& error) {
      EXPECT_TRUE(mentions(error.what(), {updates_.string()})) << damage;
      return false;
    }
  }

  /// Changes every `step`th byte in turn, and returns how many of those changes gave an error.
  int64_t errors_from_flips(const fs::path& path, size_t step) {
    const std::string intact = read_file(path);
    int64_t errors = 0;
    for (size_t at = 0; at < intact.size(); at += step) {
      std::string damaged = intact;
      damaged[at] ^= static_cast<char>(1 << mix(at) % 8);
      write_file(path, damaged);
      errors += survives("a flip at " + std::to_string(at) + " of " + path.string()) ? 0 : 1;
    }
    write_file(path, intact);
    return errors;
  }

  /// Makes the progress record one of an earlier run of the machine.
  void restart_machine() const {
    std::string record = read_file(updates_ / "store.progress");
    record[32] ^= 1;
    const uint64_t sum = checksum(0, record.data(), 40);
    write_file(updates_ / "store.progress", record.replace(40, 8, reinterpret_cast<const char*>(&sum), 8));
  }

  /// A test that forks has been skipped, or has failed, by the time that its child should have run.
  static bool gave_up() { return IsSkipped() || HasFatalFailure(); }

  TempFolder folder_;
  const Array expected_ = make_table({kRows, 32});
  int64_t expected_number_ = 0;
  const fs::path file_ = folder_.save(expected_);
  fs::path updates_ = folder_ / "updates";
  DiskControl control_;
  FileFaults& faults_ = control_.database();
  int64_t most_ids_ = 1500;
  /// Shared with children.
  std::atomic<int64_t>* acknowledged_ = static_cast<std::atomic<int64_t>*>(
      mmap(nullptr, sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

TEST_F(Durability, AKilledWriterLosesNoAcknowledgedUpdateAndShowsNoPartOfOne) {
  for (int64_t round = 0; round < kills(); ++round) {
    const auto work = [&] {
      // Reopening now and then puts kills into recovery, flushes and compactions too.
      for (int64_t number = expected_number_ + 1;;) {
        const auto table = HostCache::create(open(), "10%");
        for (const int64_t end = number + 5 + round % 4 * 100; number < end; *acknowledged_ = number++)
          table->update_async(ids_for(number), rows_for(number)).wait();
      }
    };
    *acknowledged_ = expected_number_;
    const auto has_begun = [&] { return round % 2 == 0 || *acknowledged_ > expected_number_; };
    ASSERT_TRUE(is_killed_in_child(work, std::chrono::microseconds(mix(round + 1) % 200'000), has_begun));
    if (gave_up()) return;
    expect_up_to(*acknowledged_);
    const auto table = open(round % 2 == 1);
    if (!is_expected(*table)) expect_up_to(expected_number_ + 1);  // The one that was under way.
    ASSERT_TRUE(is_expected(*table)) << "round " << round << ", after update " << *acknowledged_;
  }
  EXPECT_GT(expected_number_, 0);
}

TEST_F(Durability, AFolderWhoseCreationWasKilledOpens) {
  const Stopwatch clock;
  open()->close();
  const auto microseconds = static_cast<uint64_t>(clock.seconds() * 1e6);
  for (int64_t round = 0; round < kills(); ++round) {
    fs::remove_all(updates_);
    const auto work = [&] {
      const auto table = open();
      pause();
    };
    ASSERT_TRUE(is_killed_in_child(work, std::chrono::microseconds(mix(round + 1) % microseconds)));
    if (gave_up()) return;
    ASSERT_TRUE(is_expected(*open()));
  }
}

TEST_F(Durability, AKilledCompactionLeavesAWholeFileOrNone) {
  for (int64_t number = 1; number <= 5; ++number) write(*open(), number);
  expect_up_to(5);
  const fs::path outputs = folder_ / "outputs";
  for (int64_t round = 0; round < kills(); ++round) {
    fs::remove_all(outputs);
    fs::create_directory(outputs);
    const auto work = [&] {
      for (int copy = 0;; ++copy) compact(file_, updates_, outputs / std::to_string(copy));
    };
    ASSERT_TRUE(is_killed_in_child(work, std::chrono::microseconds(mix(round + 1) % 50'000)));
    if (gave_up()) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(outputs)) {
      if (entry.path().filename().string().starts_with(".featcache-partial")) continue;
      ASSERT_TRUE(read_file(entry.path()).substr(4096) == bytes_of(expected_)) << entry.path();
    }
    ASSERT_TRUE(is_expected(*open()));
  }
}

TEST_F(Durability, FlushSyncsTheLog) {
  const auto table = HostCache::create(open(), "10%");
  write(*table, 1);
  EXPECT_GT(faults_.unsynced_log_bytes, 0);
  static_cast<void>(table->update_async(ids_for(2), rows_for(2)));
  table->flush();
  EXPECT_EQ(faults_.unsynced_log_bytes, 0);

  write(*table, 3);
  faults_.fail_syncs = true;
  EXPECT_RAISES(IoError, table->flush(), "cannot write", updates_.string());
  EXPECT_RAISES(IoError, table->flush(), "cannot write");
  faults_.fail_syncs = false;
  table->flush();
  write(*table, 4);
  expect_up_to(4);
  EXPECT_TRUE(is_expected(*table));
}

TEST_F(Durability, CloseFreesTheFolderEvenIfItCannotSync) {
  const auto table = open();
  write(*table, 1);
  faults_.fail_syncs = true;
  EXPECT_RAISES(IoError, table->close(), "cannot write");
  expect_up_to(1);
  EXPECT_TRUE(is_expected(*DiskFeature::open(file_, {.updates = updates_})));
}

TEST_F(Durability, AFullDiskIsAnErrorThatLosesNothingAndPassesOnceThereIsRoom) {
  auto table = open();
  for (int64_t round = 0; round < 10; ++round) {
    faults_.free_bytes = static_cast<int64_t>(mix(round) % 400'000);
    EXPECT_RAISES(
        IoError,
        [&] {
          for (;; expect_up_to(expected_number_ + 1)) write(*table, expected_number_ + 1);
        }(),
        "No space", updates_.string());
    EXPECT_RAISES(IoError, write(*table, 999), "No space");
    ASSERT_TRUE(is_expected(*table));
    if (round % 2 == 1) {
      table.reset();
      EXPECT_RAISES(IoError, open(), "No space");
      ASSERT_TRUE(is_expected(*open(true)));
    }
    faults_.free_bytes = FileFaults::kEndless;
    if (!table) table = open();
    write(*table, expected_number_ + 1);
    expect_up_to(expected_number_ + 1);
    table->flush();
  }
  table.reset();
  EXPECT_TRUE(is_expected(*open()));
}

TEST_F(Durability, OnAFullDiskWhatWasAcknowledgedIsSyncedWithNoMoreRoom) {
  const auto table = open();
  for (int64_t number = 1; number <= 49; ++number) write(*table, number);
  faults_.free_bytes = 1000;
  EXPECT_RAISES(IoError, write(*table, 50), "No space", "needs about 5 MB free", "can be read and flushed");
  EXPECT_GT(faults_.unsynced_log_bytes, 0);
  table->flush();
  EXPECT_EQ(faults_.unsynced_log_bytes, 0);
  table->close();
  restart_machine();
  expect_up_to(49);
  EXPECT_TRUE(is_expected(*open(true)));
}

TEST_F(Durability, AnUpdateTooLargeForTheLogKeepsItsPlaceAndIsAllOrNothing) {
  constexpr int64_t kMany = 1'100'000;
  const Array expected = make_table({kMany}, kInt32);
  const Array values = make_table({kMany}, kInt32, 1);
  const fs::path file = folder_.save(expected);
  const Ids all = ids_from(0, kMany);
  ASSERT_TRUE(passes_in_child([&] {
    const auto table = HostCache::create(control_.open(file, {.updates = updates_}), "50%");
    table->update(Ids{3, 5}, slice(values, 0, 2));
    static_cast<void>(table->read(all));
    faults_.free_bytes = 1'000'000;
    EXPECT_RAISES(IoError, table->update(all, values), "No space");
    faults_.free_bytes = FileFaults::kEndless;
    EXPECT_FALSE(fs::exists(updates_ / "rocksdb/incoming"));
    EXPECT_TRUE(are_rows(table->read(Ids{4, kMany - 1}), expected, {4, kMany - 1}));
    table->update(all, values);
    EXPECT_TRUE(are_rows(table->read(Ids{3, 4, kMany - 1}), values, {3, 4, kMany - 1}));
    table->update(Ids{5}, slice(values, 9, 10));
    _exit(HasFailure() ? 1 : 0);
  }));
  if (gave_up()) return;
  EXPECT_LT(fs::file_size(stored_files(".log").back()), 1000);
  for (const bool restarted : {false, true}) {
    if (restarted) restart_machine();
    const auto table = DiskFeature::open(file, {.updates = updates_, .read_only = !restarted});
    EXPECT_TRUE(are_rows(table->read(Ids{3, 5, 70'000, kMany - 1}), values, {3, 9, 70'000, kMany - 1}));
    EXPECT_EQ(table->stats().tiers[0].updated_rows, kMany);
  }
}

TEST_F(Durability, FlushNoticesAnyDeletedFileThatUpdatesDependOn) {
  for (const std::string part : {".log", ".sst", "MANIFEST", "CURRENT", "store.json"}) {
    fs::remove_all(updates_);
    write(*open(), 1);
    const auto table = open();
    write(*table, 2);
    fs::remove(stored_files(part).back());
    EXPECT_RAISES(IoError, table->flush(), updates_.string(), "deleted");
    EXPECT_RAISES(IoError, table->close(), "deleted");
  }
}

TEST(RocksDbVersions, ThoseThatDeleteAWritersFilesAreRefused) {
  for (const char* version : {"11.1.0", "11.1.1"})
    EXPECT_RAISES(IoError, rocks::require_safe_rocksdb(version), version, "11.1.2");
  for (const char* version : {"7.8.3", "11.1.2", "11.1.10"}) EXPECT_NO_THROW(rocks::require_safe_rocksdb(version));
}

TEST_F(Durability, ALimitOnFileSizesIsAnErrorThatLosesNothing) {
  EXPECT_TRUE(passes_in_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{200'000, RLIM_INFINITY};
    setrlimit(RLIMIT_FSIZE, &limit);
    auto table = open();
    EXPECT_RAISES(
        IoError,
        [&] {
          for (;; ++*acknowledged_) write(*table, *acknowledged_ + 1);
        }(),
        "too large");
    table.reset();
    EXPECT_RAISES(IoError, compact(file_, updates_, folder_ / "out.npy"), "too large");
  }));
  if (gave_up()) return;
  expect_up_to(*acknowledged_);
  EXPECT_GT(expected_number_, 0);
  EXPECT_TRUE(is_expected(*open()));
  EXPECT_FALSE(fs::exists(folder_ / "out.npy"));
}

TEST_F(Durability, AnyFlippedBitOfTheLogIsAnErrorAndLosesNothing) {
  most_ids_ = 1;
  crash_after(3);
  if (gave_up()) return;
  expect_up_to(3);
  const fs::path log = stored_files(".log").at(0);
  EXPECT_EQ(errors_from_flips(log, 1), fs::file_size(log));

  // A length that points past the end of the file, which RocksDB takes for a torn record.
  const std::string intact = read_file(log);
  write_file(log, std::string(intact).replace(5, 1, 1, '\x10'));
  EXPECT_RAISES(IoError, open(), "damaged", "3 updates were made, but only 0");
  fs::remove(log);
  EXPECT_RAISES(IoError, open(), "damaged");
  write_file(log, intact);
  EXPECT_TRUE(is_expected(*open()));
}

TEST_F(Durability, ATornLastRecordIsDroppedWhole) {
  for (const int64_t cut : {1, 50, 130}) {
    crash_after(expected_number_ + 3);
    if (gave_up()) return;
    const fs::path log = stored_files(".log").at(0);
    fs::resize_file(log, fs::file_size(log) - cut);
    expect_up_to(expected_number_ + 2);
    EXPECT_TRUE(is_expected(*open(true)));
    EXPECT_TRUE(is_expected(*open()));
    EXPECT_TRUE(is_expected(*open()));
  }
}

TEST_F(Durability, AfterAPowerCutWhatWasNotFlushedMayBeAnything) {
  most_ids_ = 1;
  for (const char garbage : {'\0', '\x55'}) {
    crash_after(expected_number_ + 2, true, 5);
    if (gave_up()) return;
    const fs::path log = stored_files(".log").at(0);
    const std::string intact = read_file(log);
    const size_t third_record = intact.size() * 5 / 14;
    restart_machine();
    write_file(log, std::string(intact).replace(20, 9, 9, garbage));
    EXPECT_RAISES(IoError, open(), "damaged", "updates were made, but only");

    write_file(log, std::string(intact).replace(third_record, 200, 200, garbage));
    expect_up_to(expected_number_ + 2);
    EXPECT_TRUE(is_expected(*open(true)));
    faults_.free_bytes = 0;
    EXPECT_RAISES(IoError, open(), "No space");
    faults_.free_bytes = FileFaults::kEndless;
    write(*open(), expected_number_ + 1);
    expect_up_to(expected_number_ + 1);
    EXPECT_TRUE(is_expected(*open()));
  }
}

TEST_F(Durability, AfterAPowerCutNoUpdateShowsWithoutThoseBeforeIt) {
  const Array large = make_table({2, 20 << 20}, kFloat16);  // It fills RocksDB's buffer, so the next has a new log.
  const fs::path file = folder_.save(large);
  ASSERT_TRUE(passes_in_child([&] {
    const auto table = control_.open(file, {.merge_gap_bytes = 0, .updates = updates_});
    faults_.fail_syncs = true;  // No table gets finished.
    table->update(Ids{1, 0}, large);
    table->update(Ids{0}, slice(large, 1, 2));
    _exit(0);
  }));
  if (gave_up()) return;
  ASSERT_EQ(stored_files(".log").size(), 2);
  fs::resize_file(stored_files(".log")[0], 0);
  restart_machine();
  for (const bool read_only : {true, false, false}) {
    const auto table = DiskFeature::open(file, {.merge_gap_bytes = 0, .updates = updates_, .read_only = read_only});
    EXPECT_TRUE(are_rows(table->read(), large, {0, 1}));
    if (!read_only) table->update(Ids{0}, slice(large, 0, 1));
  }
}

TEST_F(Durability, EmptyingTheProgressFileAcceptsALoss) {
  crash_after(3, true);
  if (gave_up()) return;
  fs::resize_file(stored_files(".log").at(0), fs::file_size(stored_files(".log").at(0)) - 1);
  EXPECT_RAISES(IoError, open(), "3 updates were made, but only 2", "empty the file", "store.progress");
  fs::resize_file(updates_ / "store.progress", 0);
  expect_up_to(2);
  EXPECT_TRUE(is_expected(*open()));
}

/// RocksDB has failed to flush a write buffer of the table, for a cause that is gone.
class AFailureInTheBackground : public Durability {
 protected:
  void SetUp() override {
    large_table_->update(Ids{1, 0}, large_);
    faults_.fail_syncs = true;
    large_table_->update(Ids{0}, slice(large_, 0, 1));
    ASSERT_TRUE(eventually([&] { return faults_.failed_syncs > 0; }));
    faults_.fail_syncs = false;
  }

  const Array large_ = make_table({2, 20 << 20}, kFloat16);
  const fs::path large_file_ = folder_.save(large_);
  const std::shared_ptr<Feature> large_table_ = control_.open(large_file_, {.merge_gap_bytes = 0, .updates = updates_});
};

TEST_F(AFailureInTheBackground, DoesNotFailALaterUpdate) {
  for (int round = 0; round < 2; ++round) large_table_->update(Ids{1}, slice(large_, 1, 2));
  EXPECT_TRUE(are_rows(large_table_->read(), large_, {0, 1}));
}

TEST_F(AFailureInTheBackground, DoesNotFailALaterCheckpoint) {
  save_checkpoint(*large_table_, folder_ / "saved");
  const auto saved = DiskFeature::open(large_file_, {.updates = folder_ / "saved", .read_only = true});
  EXPECT_TRUE(are_rows(saved->read(), large_, {0, 0}));
}

TEST_F(Durability, AFeatureInStaticStorageFinishesItsUpdatesAtExit) {
  ASSERT_TRUE(passes_in_child([&] {
    in_static_storage = HostCache::create(DiskFeature::open(file_, {.updates = updates_}), "10%");
    for (int64_t number = 1; number <= 50; ++number)
      static_cast<void>(in_static_storage->update_async(ids_for(number), rows_for(number)));
    std::exit(0);
  }));
  if (gave_up()) return;
  expect_up_to(50);
  EXPECT_TRUE(is_expected(*open()));
}

TEST(SharedJobs, NoneOutlivesItsEnvironment) {
  struct Job {
    std::promise<void> started;
    std::atomic<bool> ended = false;

    static void run(void* argument) {
      Job& job = *static_cast<Job*>(argument);
      job.started.set_value();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      job.ended = true;
    }
  };
  for (const auto priority : {rocksdb::Env::HIGH, rocksdb::Env::LOW}) {
    Job job;
    const std::future<void> started = job.started.get_future();
    auto environment = rocks::make_environment(nullptr);
    environment->Schedule(Job::run, &job, priority);
    started.wait();
    environment.reset();
    EXPECT_TRUE(job.ended);
  }
}

TEST_F(Durability, TheOwnerOfAnUpdatesValuesMayBeTheLastToHoldTheFeature) {
  struct Model {
    Array values;
    std::shared_ptr<Feature> table;
  };
  auto model = std::make_shared<Model>(Model{rows_for(1), HostCache::create(open(), "10%")});
  faults_.hold_writes = true;
  static_cast<void>(model->table->update_async(ids_for(1), Array::borrow(model->values, model)));
  model.reset();
  faults_.hold_writes = false;
  expect_up_to(1);
  const DiskOptions options{.updates = updates_};
  ASSERT_TRUE(eventually([&] { return !error_of([&] { DiskFeature::open(file_, options); }); }));
  EXPECT_TRUE(is_expected(*DiskFeature::open(file_, options)));
}

TEST_F(Durability, NoDamagedOrMissingFileGivesAnOlderRow) {
  most_ids_ = 10;
  for (int64_t number = 1; number <= 2; ++number) {
    const auto table = open();
    table->update(ids_for(2), make_table({std::ssize(ids_for(2)), 32}));  // So that older rows lie below the newer.
    write(*table, number);
  }
  expect_up_to(2);
  crash_after(3);
  if (gave_up()) return;
  expect_up_to(3);
  for (const fs::path& path : stored_files("")) {
    const std::string name = path.filename();
    const int64_t errors = errors_from_flips(path, name.starts_with("OPTIONS") ? 499 : name.ends_with(".sst") ? 23 : 3);
    const bool essential = !name.starts_with("OPTIONS") && name != "IDENTITY";
    EXPECT_EQ(errors > 0, essential) << name;
    const std::string intact = read_file(path);
    for (const size_t size : {intact.size() - 1, intact.size() / 2, size_t{0}}) {
      write_file(path, intact.substr(0, size));
      if (!name.ends_with(".log")) survives("cutting " + name);
    }
    fs::remove(path);
    EXPECT_EQ(survives("removing " + name), !essential) << name;
    write_file(path, intact);
  }
  EXPECT_TRUE(survives("no damage"));
}

}  // namespace
}  // namespace featcache::test
