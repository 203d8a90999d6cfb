// The I/O engine: what tables share, and when a disk gets more queues.
#include "io/disk.h"

#include <fstream>
#include <set>
#include <thread>

#include "formats/npy.h"
#include "io/row_reader.h"
#include "storage/rocks/write_buffers.h"
#include "support/processes.h"
#include "support/readers.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(FindQueues, DoublesThemWhileThatPays) {
  const auto on_device = [](double per_queue, double limit, int most) {
    const DiskSpeed speed = find_queues([=](int queues) { return std::min(queues * per_queue, limit); }, most);
    return std::pair(speed.queues, speed.reads_per_second);
  };
  EXPECT_EQ(on_device(250e3, 1e6, 8), std::pair(4, 1e6));
  EXPECT_EQ(on_device(250e3, 1e6, 3), std::pair(2, 500e3));
  EXPECT_EQ(on_device(250e3, 36e3, 8), std::pair(1, 36e3));
  EXPECT_EQ(on_device(250e3, 280e3, 8), std::pair(1, 250e3));
  EXPECT_EQ(on_device(0, 0, 8), std::pair(1, 0.0));
}

TEST(MeasureDisk, MakesDoWithTheReadersThatTheSystemAllows) {
  const TempFolder folder;
  std::ofstream(folder / "file").close();
  std::filesystem::resize_file(folder / "file", kMinMeasuredBytes);
  const File file = File::open(folder / "file");
  const auto measure_without = [&](const std::set<int>& refused_calls) {
    int calls = 0;
    const ReaderFactory make_reader = [&] {
      if (refused_calls.contains(++calls)) throw std::system_error(ENOMEM, std::generic_category());
      return make_pread_reader();
    };
    return measure_disk(make_reader, {file.descriptor(), kMinMeasuredBytes, 1}, 8);
  };
  // The third call is for the second of two queues.
  const DiskSpeed with_one = measure_without({3});
  EXPECT_EQ(with_one.queues, 1);
  EXPECT_GT(with_one.reads_per_second, 0);
  EXPECT_GT(with_one.bytes_per_second, 0);
  EXPECT_EQ(merge_gap_for(measure_without({1, 2}), 512), kDefaultMergeGap);
}

/// A device that completes nothing until it is opened, and notes who has asked for what.
class GatedDevice {
 public:
  std::shared_ptr<Disk> disk(int measured_queues) {
    const auto measurement = std::make_shared<Disk::Measurement>();
    measurement->queues = measured_queues;
    return std::make_shared<Disk>([this] { return std::make_unique<Queue>(*this); }, 8, measurement);
  }

  void open() { is_open_ = true; }
  [[nodiscard]] int64_t outstanding() const { return outstanding_; }
  [[nodiscard]] int64_t queues() const { return queues_; }
  [[nodiscard]] size_t threads() {
    const std::lock_guard lock(mutex_);
    return threads_.size();
  }

 private:
  class Queue final : public Reader {
   public:
    explicit Queue(GatedDevice& device) : device_(device) { ++device.queues_; }

    void push(const ReadOp& read) override {
      reads_.push_back(read);
      const std::lock_guard lock(device_.mutex_);
      device_.threads_.insert(std::this_thread::get_id());
      ++device_.outstanding_;
    }
    void wait(std::vector<ReadResult>& results) override {
      if (!device_.is_open_ || reads_.empty()) return std::this_thread::sleep_for(std::chrono::milliseconds(1));
      for (const ReadOp& read : std::exchange(reads_, {})) {
        results.push_back({read.tag, pread(read.descriptor, read.buffer, read.bytes, read.offset)});
        --device_.outstanding_;
      }
    }
    void wake() override {}

   private:
    GatedDevice& device_;
    std::vector<ReadOp> reads_;
  };

  std::atomic<bool> is_open_ = false;
  std::atomic<int64_t> outstanding_ = 0;
  std::atomic<int64_t> queues_ = 0;
  std::mutex mutex_;
  std::set<std::thread::id> threads_;
};

class Queues : public testing::Test {
 protected:
  std::shared_ptr<Feature> open_on(const std::shared_ptr<Disk>& disk, const std::filesystem::path& path) {
    return open_disk_feature(
        path, {.direct_io = false, .merge_gap_bytes = 0}, [disk](const File&, bool) { return disk; }, nullptr);
  }
  /// No two are neighbours, so each takes a read.
  static Ids scattered(int64_t count) {
    Ids ids = ids_from(0, count);
    for (int64_t& id : ids) id *= 2;
    return ids;
  }

  TempFolder folder_;
  const Array table_ = make_table({4000, 16});
  GatedDevice device_;
};

TEST_F(Queues, ADiskThatNeedsFourGetsThemOnceTheFirstIsFull) {
  const auto feature = open_on(device_.disk(4), folder_.save(table_));
  const Future<Array> few = feature->read_async(scattered(10));
  EXPECT_TRUE(eventually([&] { return device_.outstanding() == 10; }));
  EXPECT_EQ(device_.queues(), 1);

  const Future<Array> many = feature->read_async(scattered(2000));
  EXPECT_TRUE(eventually([&] { return device_.outstanding() == 4 * kReadDepth; }));
  EXPECT_EQ(device_.threads(), 4);
  device_.open();
  EXPECT_TRUE(are_rows(few.wait(), table_, scattered(10)));
  EXPECT_TRUE(are_rows(many.wait(), table_, scattered(2000)));
  EXPECT_EQ(device_.queues(), 4);
}

TEST_F(Queues, ATableWithAFewReadsDoesNotWaitForAllOfAnothers) {
  const std::shared_ptr<Disk> disk = device_.disk(1);
  const auto busy = open_on(disk, folder_.save(table_));
  const File file = File::open(folder_.save(table_));
  DiskCounters counters;
  RowReader other(disk, file, file.size(), {.row_bytes = 64, .max_read_bytes = kMaxReadBytes}, counters);
  const Future<Array> many = busy->read_async(scattered(2000));
  EXPECT_TRUE(eventually([&] { return device_.outstanding() == kReadDepth; }));
  std::byte row[64];
  std::atomic<int64_t> reads_before = 0;
  other.read(Ids{0}, RowMap::strided(row, 0), Priority::kNow,
             [&](const std::exception_ptr&) { reads_before = busy->stats().tiers[0].disk_reads; });
  device_.open();
  EXPECT_TRUE(are_rows(many.wait(), table_, scattered(2000)));
  EXPECT_THAT(reads_before.load(), testing::AllOf(testing::Gt(0), testing::Le(2 * kReadDepth)));
}

TEST_F(Queues, AStalledDiskThatHoldsAllStagingDoesNotStopAnother) {
  const Array wide = make_table({300, 200 << 10}, kUInt8);
  const std::filesystem::path path = folder_.save(wide);
  const auto stalled = open_on(device_.disk(4), path);
  const Future<Array> held = stalled->read_async(ids_from(0, 300));
  EXPECT_TRUE(eventually([&] { return device_.outstanding() >= allowance::kStaging / kMaxReadBytes; }));
  EXPECT_TRUE(are_rows(DiskFeature::open(path)->read(ids_from(0, 100)), wide, ids_from(0, 100)));
  EXPECT_LE(stalled->stats().host_memory.staging_bytes, allowance::kStaging + 5 * allowance::kStagingPerQueue);
  device_.open();
  EXPECT_TRUE(are_rows(held.wait(), wide, ids_from(0, 300)));
}

class ManyTables : public testing::Test {
 protected:
  static constexpr int64_t kRows = kMinMeasuredBytes / 512;

  /// Of 64 MiB each, which are holes but for the last row.
  [[nodiscard]] std::filesystem::path make_file(int64_t number) const {
    std::filesystem::path path = folder_ / (std::to_string(number) + ".npy");
    create_npy(path, {kRows, 128}, kFloat32);
    std::filesystem::resize_file(path, 4096 + (kRows - 1) * 512);
    std::ofstream(path, std::ios::app) << bytes_of(make_table({1, 128}, kFloat32, number));
    return path;
  }

  [[nodiscard]] FeatureStore make_store(int64_t count, DiskOptions options, bool updates) const {
    std::vector<FeatureStore::Entry> entries;
    for (int64_t i = 0; i < count; ++i) {
      if (updates) options.updates = folder_ / std::to_string(i);
      entries.push_back({{Domain::kNode, "", std::to_string(i)}, DiskFeature::open(make_file(i), options)});
    }
    return FeatureStore(entries, {.host_cache = "16MiB"});
  }

  /// All tables at once.
  static void read_from_each(const FeatureStore& store) {
    std::vector<FeatureStore::Request> requests;
    Ids ids = random_ids(300, kRows);
    ids[0] = kRows - 1;
    for (const FeatureKey& key : store.keys()) requests.push_back({key, ids});
    const std::vector<Array> rows = store.read(requests);
    for (size_t i = 0; i < rows.size(); ++i)
      EXPECT_TRUE(are_rows(slice(rows[i], 0, 1), make_table({1, 128}, kFloat32, std::stoi(requests[i].key.name)), {0}));
  }

  TempFolder folder_;
};

TEST_F(ManyTables, AHundredShareOneQueueOneMeasurementAndOnePoolOfStaging) {
  // In a child, which starts with no threads and no disk measured.
  EXPECT_TRUE(passes_in_child([&] {
    set_num_threads(2);
    const int64_t threads = thread_count();
    const FeatureStore store = make_store(100, {}, false);
    read_from_each(store);
    const Stats stats = store.at(store.keys()[0])->stats();
    if (stats.tiers[1].io_backend == "io_uring") {
      EXPECT_LE(thread_count() - threads, 2 + affordable_queues());
    }
    EXPECT_LE(stats.host_memory.staging_bytes, allowance::kStaging + 8 * allowance::kStagingPerQueue);
    for (const FeatureKey& key : store.keys())
      EXPECT_EQ(store.at(key)->stats().tiers[1].merge_gap_bytes, stats.tiers[1].merge_gap_bytes);
  }));
}

TEST_F(ManyTables, TheirDiskIsMeasuredOnce) {
  int readers = 0;
  auto disk = std::make_shared<Disk>(
      [&] {
        ++readers;
        return make_pread_reader();
      },
      1);
  const auto open = [&](int64_t number) {
    return open_disk_feature(make_file(number), {}, [&](const File&, bool) { return disk; }, nullptr);
  };
  if (!open(0)->stats().tiers[0].direct_io) GTEST_SKIP() << "nothing is measured without O_DIRECT";
  const int after_one = readers;
  EXPECT_GT(after_one, 1);
  for (int64_t number = 1; number < 5; ++number) open(number);
  EXPECT_EQ(readers, after_one);
  EXPECT_EQ(Disk::of(File::open(folder_ / "0.npy"), false), Disk::of(File::open(folder_ / "1.npy"), false));
}

TEST_F(ManyTables, ThreadsDoNotGrowWithThemUnderPreadAndWithUpdateFolders) {
  const int64_t threads = thread_count();
  const FeatureStore store = make_store(60, {.io_backend = IoBackend::kPread}, true);
  for (const FeatureKey& key : store.keys())
    static_cast<void>(store.at(key)->update_async(ids_from(0, 2000), make_table({2000, 128})));
  read_from_each(store);
  store.close();
  // Those for pread, for RocksDB's look-ups, flushes, compactions and timer, for updates, and the CPU's workers.
  EXPECT_LE(thread_count() - threads, 33 * affordable_queues() + 16 + 2 + 4 + 1 + 8 + num_threads());
}

TEST_F(ManyTables, TheirUpdatesShareOneBudgetOfWriteBuffers) {
  const Array values = make_table({48, 1 << 20}, kUInt8);
  std::vector<std::shared_ptr<Feature>> tables;
  const int64_t before = memory_in_use(false).staging_bytes;
  for (int i = 0; i < 7; ++i) {
    tables.push_back(KvFeature::open(folder_ / std::to_string(i), {Shape{1 << 20}, kUInt8}));
    tables.back()->update(ids_from(0, 48), values);
    EXPECT_THAT(memory_in_use(false).staging_bytes - before,
                testing::AllOf(testing::Ge(values.size()), testing::Le(rocks::kWriteBufferBytes)));
  }
  for (const auto& table : tables) EXPECT_TRUE(are_rows(table->read(Ids{47, 0}), values, {47, 0}));
  tables.clear();
  EXPECT_EQ(memory_in_use(false).staging_bytes, before);
}

}  // namespace
}  // namespace featcache::test
