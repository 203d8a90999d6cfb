// Readers, writers and loaders at once, on caches that are far too small, while disks fail and memory is capped. Four
// kinds of table are soaked side by side. It runs for FEATCACHE_TEST_SOAK_SECONDS, and from a minute on also looks for
// growth.
#include <fmt/format.h>
#include <sys/resource.h>

#include <cerrno>
#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "base/stopwatch.h"
#include "cache/host/host_cache.h"
#include "formats/npy.h"
#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/processes.h"
#include "support/readers.h"
#include "support/target.h"

namespace featcache::test {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kSoakRows = 20'000;
constexpr int64_t kSoakWidth = 64;
constexpr int64_t kSoakWriters = 2;

/// What the table may hold. Each row has one writer, and says which of that writer's updates made it.
///
/// A row's elements are whole numbers from 0 to 255, with both ends among them, so that int8 holds it exactly. The
/// first four are the bytes of its version.
class Ledger {
 public:
  static Array rows_for(const Ids& ids, int64_t version) {
    Array rows = Array::empty({std::ssize(ids), kSoakWidth}, kFloat32);
    for (int64_t i = 0, count = rows.size(); i < count; ++i)
      elements<float>(rows)[i] = element(ids[i / kSoakWidth], version, i % kSoakWidth);
    return rows;
  }

  /// The version that a read which begins now must see at least, for each row.
  [[nodiscard]] Ids floors() const {
    const std::lock_guard lock(mutex_);
    return written_;
  }

  void write(Feature& feature, const Ids& ids, int64_t version, bool blocking) {
    note(attempted_, ids, version);
    const Array rows = rows_for(ids, version).to(target());
    blocking ? feature.update(ids, rows) : feature.update_async(ids, rows).wait();
    note(written_, ids, version);
  }

  void check(const Ids& ids, const Array& given, const Ids& floors) const {
    const Array rows = given.to("cpu");
    ASSERT_EQ(rows.shape(), (Shape{std::ssize(ids), kSoakWidth}));
    const std::lock_guard lock(mutex_);
    const float* row = elements<float>(rows);
    for (const int64_t id : ids) {
      int64_t version = 0;
      for (int64_t column = 0; column < kVersionBytes; ++column) version |= std::llround(row[column]) << 8 * column;
      ASSERT_TRUE(floors[id] <= version && version <= attempted_[id]) << id << " has version " << version;
      for (int64_t column = 0; column < kSoakWidth; ++column)
        ASSERT_EQ(row[column], element(id, version, column)) << id;
      row += kSoakWidth;
    }
  }

 private:
  static constexpr int64_t kVersionBytes = 4;

  static float element(int64_t id, int64_t version, int64_t column) {
    if (column < kVersionBytes) return static_cast<float>(version >> 8 * column & 255);
    if (column < kVersionBytes + 2) return column % 2 == 0 ? 0 : 255;
    return static_cast<float>(mix((version * kSoakRows + id) * kSoakWidth + column) & 255);
  }

  void note(Ids& versions, const Ids& ids, int64_t version) {
    const std::lock_guard lock(mutex_);
    for (const int64_t id : ids) versions[id] = version;
  }

  mutable std::mutex mutex_;
  Ids written_ = Ids(kSoakRows);
  Ids attempted_ = Ids(kSoakRows);
};

int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes << 10;
}

struct Usage {
  static Usage now() {
    return {status_bytes("RssAnon:"), thread_count(),
            std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})};
  }
  void raise_to(const Usage& other) {
    *this = {std::max(bytes, other.bytes), std::max(threads, other.threads), std::max(descriptors, other.descriptors)};
  }

  int64_t bytes = 0;
  int64_t threads = 0;
  int64_t descriptors = 0;
};

/// Allocations fail beyond this much more than the process has mapped.
class MemoryCap {
 public:
  explicit MemoryCap(int64_t more_bytes) {
    getrlimit(RLIMIT_DATA, &before_);
    const rlimit cap{static_cast<rlim_t>(status_bytes("VmData:") + more_bytes), before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_DATA, &cap), 0);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_DATA, &before_); }

 private:
  rlimit before_ = {};
};

using Random = std::mt19937_64;

enum class SoakedKind { kWriteThrough, kInt8, kWriteBack, kShared };

/// One table with its tiers, and the steps that workers take on it.
class SoakedTable {
 public:
  SoakedTable(SoakedKind kind, Graph graph) : kind_(kind), graph_(std::move(graph)) {
    const Array start = Ledger::rows_for(ids_from(0, kSoakRows), 0);
    if (kind == SoakedKind::kInt8) {
      quantize(MemoryFeature::create(start), file_, Codec::kInt8);
    } else {
      save_npy(file_, start);
    }
    const auto disk = control_.open(file_, disk_options());
    const auto host =
        kind == SoakedKind::kWriteBack
            // With batches so small that most updates spill some rows.
            ? create_write_back_cache(disk, "2%", {}, 32 << 10)
            : HostCache::create(disk, "2%", {.shared = kind == SoakedKind::kShared ? file_.string() : ""});
    // The last has room for a scan to pay.
    tiers_ = {disk, host, make_cache(host, "1%"), make_cache(disk, "4KiB", Policy::kLru),
              HostCache::create(disk, "15%")};
  }

  [[nodiscard]] bool takes_updates() const { return kind_ != SoakedKind::kShared; }

  void read(Random& random) {
    const Ids ids = any_ids(random);
    Feature& tier = any_tier(random);
    const Announcement hint = random() % 2 == 0 ? tier.announce(ids) : Announcement();
    static_cast<void>(any_tier(random).acquire_async(any_ids(random)));  // Dropped at once.
    const Ids floors = ledger_.floors();
    const RowLease lease = tier.acquire(ids);
    const Array leased = lease.gather();
    ledger_.check(ids, leased, floors);
    ledger_.check(ids, any_tier(random).read(ids), floors);
    EXPECT_TRUE(bytes_of(lease.gather()) == bytes_of(leased));
  }

  void load(Random& random) {
    const bool gather = random() % 2 == 0;
    LoaderOptions options{.fanouts = {4, 3}, .batch_size = 20, .gather = gather, .seed = random()};
    std::optional<TempFolder> packs;
    if (random() % 8 == 0) options.packed = packs.emplace() / "epochs";
    Loader loader(graph_, tiers_[std::array{1, 2, 4, 4}[random() % 4]], ids_from(0, 2000), options);
    for (uint64_t left = 1 + random() % 30; left > 0; --left) {
      const Ids floors = ledger_.floors();
      const Batch batch = *loader.next();
      ledger_.check(ids_of(batch.input_nodes), gather ? batch.features : batch.lease.gather(), floors);
      if (random() % 8 == 0) loader.start_epoch();
    }
  }

  void write(Random& random, int64_t writer, int64_t version) {
    Ids ids = any_ids(random);
    // The upper half of the table stays in the file.
    for (int64_t& id : ids) id = id % (kSoakRows / 2) / kSoakWriters * kSoakWriters + writer;
    std::this_thread::sleep_for(2ms);
    ledger_.write(any_tier(random), ids, version, random() % 2 == 0);
    if (random() % 64 == 0) any_tier(random).flush();
  }

  void start_failing(int64_t round) {
    if (round % 4 < 2) {
      control_.inject([round, reads = 0](const ReadOp&, int64_t result) mutable {
        return ++reads % 16 != 0 ? result : round % 4 == 0 ? -EIO : result / 2;
      });
    }
    FileFaults& database = control_.database();
    database.fail_reads = round % 8 == 2;
    database.fail_syncs = round % 8 == 6;
    database.free_bytes = round % 4 == 3 ? 1000 : FileFaults::kEndless;
  }

  void heal() {
    control_.heal();
    FileFaults& database = control_.database();
    database.fail_reads = database.fail_syncs = false;
    database.free_bytes = FileFaults::kEndless;
  }

  void read_more_than_memory() { static_cast<void>(tiers_[2]->read(Ids(size_t{1} << 22, 5))); }

  /// Or cannot, as scans need O_DIRECT.
  [[nodiscard]] bool has_scanned() const {
    return !tiers_[0]->stats().tiers[0].direct_io || tiers_[4]->stats().tiers[0].swept_rows > 0;
  }

  /// Once the workers have ended.
  void close_and_check_what_is_stored() {
    tiers_.clear();
    ledger_.check(ids_from(0, kSoakRows), DiskFeature::open(file_, disk_options())->read(), ledger_.floors());
  }

 private:
  [[nodiscard]] DiskOptions disk_options() const { return {.updates = takes_updates() ? folder_ / "updates" : ""}; }

  Feature& any_tier(Random& random) const { return *tiers_[random() % tiers_.size()]; }
  /// Half are among a few hot ones.
  static Ids any_ids(Random& random) {
    Ids ids(random() % 400);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % (random() % 2 == 0 ? 200 : kSoakRows));
    return ids;
  }

  const SoakedKind kind_;
  const Graph graph_;
  TempFolder folder_;
  const std::filesystem::path file_ = folder_ / "table.npy";
  Ledger ledger_;
  DiskControl control_;
  std::vector<std::shared_ptr<Feature>> tiers_;
};

class Soak : public testing::Test {
 protected:
  struct Worker {
    std::atomic<int64_t> successes = 0;
    std::atomic<int64_t> failures = 0;
    std::jthread thread;
  };

  /// The short run, which is part of every suite, keeps the load low: on a device it has only the first table,
  /// and on the host the other tables have only one worker of each kind.
  void open(bool is_long) {
    const Graph graph = skewed_graph(kSoakRows, 10 * kSoakRows, kInt32).to(target());
    tables_.emplace_back(SoakedKind::kWriteThrough, graph);
    if (is_long || !target().on_device()) {
      for (const SoakedKind kind : {SoakedKind::kInt8, SoakedKind::kWriteBack, SoakedKind::kShared})
        tables_.emplace_back(kind, graph);
    }
    for (SoakedTable& table : tables_) start_workers(table, is_long || &table == &tables_[0] ? kSoakWriters : 1);
  }

  void start(std::function<void(Random&)> step) {
    Worker& worker = workers_.emplace_back();
    worker.thread =
        std::jthread([&worker, step = std::move(step), seed = workers_.size()](const std::stop_token& stop) {
          for (Random random(seed); !stop.stop_requested();) {
            try {
              step(random);
              ++worker.successes;
            } catch (const IoError&) {
              ++worker.failures;
            }
          }
        });
  }

  void start_workers(SoakedTable& table, int64_t of_each_kind) {
    for (int64_t number = 0; number < of_each_kind; ++number) {
      start([&table](Random& random) { table.read(random); });
      start([&table](Random& random) { table.load(random); });
      if (!table.takes_updates()) continue;
      start([&table, number, version = int64_t{0}](Random& random) mutable { table.write(random, number, ++version); });
    }
  }

  [[nodiscard]] int64_t total(std::atomic<int64_t> Worker::* count) const {
    int64_t sum = 0;
    for (const Worker& worker : workers_) sum += worker.*count;
    return sum;
  }

  void fail_for_a_moment(int64_t round) {
    const int64_t failed_before = total(&Worker::failures);
    for (SoakedTable& table : tables_) table.start_failing(round);
    std::this_thread::sleep_for(20ms);
    // However slow the machine, a bad block and a full disk each get to fail a step.
    EXPECT_TRUE(round % 4 == 1 || round % 4 == 2 ||
                eventually([&] { return total(&Worker::failures) > failed_before; }));
    for (SoakedTable& table : tables_) table.heal();
  }

  void require_progress() {
    std::vector<int64_t> before;
    before.reserve(workers_.size());
    for (const Worker& worker : workers_) before.push_back(worker.successes);
    for (size_t number = 0; number < workers_.size(); ++number) {
      if (eventually([&] { return workers_[number].successes > before[number]; })) continue;
      ADD_FAILURE() << "worker " << number << " hangs, or does not recover";
      std::abort();  // It cannot be joined.
    }
  }

  std::deque<SoakedTable> tables_;
  std::deque<Worker> workers_;
};

TEST_F(Soak, NoRowIsWrongNothingHangsAndNothingGrows) {
  const char* setting = std::getenv("FEATCACHE_TEST_SOAK_SECONDS");
  const double seconds = setting != nullptr ? std::stod(setting) : 1;
  open(setting != nullptr);
  require_progress();
  // Sanitisers and CUDA map memory of their own, and end the process if they cannot.
  std::optional<MemoryCap> cap;
  if (setting != nullptr && !target().on_device()) cap.emplace(int64_t{768} << 20);

  std::array<Usage, 3> peaks;
  const Stopwatch clock;
  for (int64_t round = 0; (round < 4 || clock.seconds() < seconds) && !HasFailure(); ++round) {
    fail_for_a_moment(round);
    require_progress();
    if (cap && round % 64 == 0) {
      EXPECT_RAISES(MemoryError, tables_[round / 64 % tables_.size()].read_more_than_memory(), "cannot allocate");
    }
    peaks[std::min(static_cast<int>(3 * clock.seconds() / seconds), 2)].raise_to(Usage::now());
  }
  EXPECT_TRUE(eventually([&] { return tables_[0].has_scanned(); }));
  const int64_t steps = total(&Worker::successes);
  const int64_t failures = total(&Worker::failures);
  workers_.clear();
  EXPECT_GT(failures, 0);
  for (SoakedTable& table : tables_) table.close_and_check_what_is_stored();
  if (seconds < 60) return;

  fmt::print("{} steps, and {} that failed\n", steps, failures);
  for (const Usage& peak : peaks)
    fmt::print("a third's peak: {} MB, {} threads, {} descriptors\n", peak.bytes >> 20, peak.threads, peak.descriptors);
  // RocksDB's buffers and files come and go, so the peaks of two stretches differ a little.
  EXPECT_LE(peaks[2].bytes, peaks[1].bytes + (32 << 20));
  EXPECT_LE(peaks[2].threads, peaks[1].threads + 2);
  EXPECT_LE(peaks[2].descriptors, peaks[1].descriptors + 4);
}

}  // namespace
}  // namespace featcache::test
