// The I/O engine: what many tables cost, and what a simulated disk of several queues delivers.
#include <deque>
#include <fstream>
#include <thread>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "common/command_line.h"
#include "common/scratch_folder.h"
#include "featcache/featcache.h"
#include "formats/npy.h"
#include "table/stored_features.h"

namespace featcache::tools {
namespace {

constexpr int64_t kWidth = 128;
constexpr int64_t kRows = kMinMeasuredBytes / (4 * kWidth);

/// Of 64 MiB, all of it a hole.
std::filesystem::path make_sparse_table(const std::filesystem::path& path) {
  create_npy(path, {kRows, kWidth}, kFloat32);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + kMinMeasuredBytes);
  return path;
}

int64_t status_figure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  int64_t figure = 0;
  for (std::string word; status >> word;) {
    if (word == name) status >> figure;
  }
  return figure;
}

std::vector<int64_t> every_nth_row(int64_t step) {
  std::vector<int64_t> ids;
  for (int64_t id = 0; id < kRows; id += step) ids.push_back(id);
  return ids;
}

void measure_tables(int64_t count, IoBackend backend, bool updates) {
  const ScratchFolder folder;
  std::vector<FeatureStore::Entry> entries;
  const Stopwatch clock;
  for (int64_t i = 0; i < count; ++i) {
    const std::string name = std::to_string(i);
    const DiskOptions options{.io_backend = backend, .updates = updates ? folder / name : ""};
    entries.push_back(
        {{Domain::kNode, "", name}, DiskFeature::open(make_sparse_table(folder / (name + ".npy")), options)});
  }
  const double seconds_to_open = clock.seconds();
  const FeatureStore store(entries, {.host_cache = "64MiB"});
  // Close enough together for the largest reads, so that all staging is used.
  const Array ids = every_nth_row(8);
  const Array updated = every_nth_row(1024);
  for (const FeatureKey& key : store.keys()) {
    if (updates) static_cast<void>(store.at(key)->update_async(updated, store.at(key)->read(updated)));
    static_cast<void>(store.at(key)->read(ids));
  }
  std::vector<FeatureStore::Request> all_at_once;
  for (const FeatureKey& key : store.keys()) all_at_once.push_back({key, every_nth_row(500)});
  static_cast<void>(store.read(all_at_once));
  const Stats stats = store.at(store.keys()[0])->stats();
  fmt::print("{} tables by {}{}: opened in {:.2f} s, {} threads, a peak of {} MB beyond the caches\n", count,
             stats.tiers.back().io_backend, updates ? " with update folders" : "", seconds_to_open,
             status_figure("Threads:"), (status_figure("VmHWM:") * 1024 - stats.host_memory.cache_bytes) / 1'000'000);
}

/// Each queue serves one read after another at its own rate, and all of them together no faster than the device's. It
/// sleeps, and moves no data, so that the CPUs are not the limit.
class SimulatedDevice {
 public:
  static constexpr double kQueueReadsPerSecond = 25'000;

  explicit SimulatedDevice(double reads_per_second) : seconds_per_read_(1 / reads_per_second) {}

  std::unique_ptr<Reader> make_queue() { return std::make_unique<Queue>(*this); }

 private:
  class Queue final : public Reader {
   public:
    explicit Queue(SimulatedDevice& device) : device_(device) {}

    void push(const ReadOp& read) override {
      const Lock lock(device_.mutex_);
      const double now = device_.clock_.seconds();
      device_.busy_until_ = std::max(device_.busy_until_, now) + device_.seconds_per_read_;
      busy_until_ = std::max(busy_until_, now) + 1 / kQueueReadsPerSecond;
      reads_.push_back({{read.tag, read.bytes}, std::max(busy_until_, device_.busy_until_)});
    }

    void wait(std::vector<ReadResult>& results) override {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      for (const double now = device_.clock_.seconds(); !reads_.empty() && reads_.front().second <= now;
           reads_.pop_front())
        results.push_back(reads_.front().first);
    }

    void wake() override {}

   private:
    SimulatedDevice& device_;
    double busy_until_ = 0;
    /// With the time at which each is complete.
    std::deque<std::pair<ReadResult, double>> reads_;
  };

  Stopwatch clock_;
  double seconds_per_read_;
  Mutex mutex_;
  double busy_until_ GUARDED_BY(mutex_) = 0;
};

void measure_queues() {
  const ScratchFolder folder;
  const std::filesystem::path path = make_sparse_table(folder / "table.npy");
  const std::vector<int64_t> ids = every_nth_row(16);
  for (const double limit : {20'000.0, 100'000.0, 200'000.0}) {
    for (const int most_queues : {1, 8}) {
      SimulatedDevice device(limit);
      auto disk = std::make_shared<Disk>([&] { return device.make_queue(); }, most_queues);
      const int queues = disk->speed({-1, kMinMeasuredBytes, 1}).queues;
      const auto rows =
          open_disk_feature(path, {.merge_gap_bytes = 0}, [&](const File&, bool) { return disk; }, nullptr);
      const Stopwatch clock;
      for (int round = 0; round < 3; ++round) static_cast<void>(rows->read(ids));
      const double rate = static_cast<double>(rows->stats().tiers[0].disk_reads) / clock.seconds();
      fmt::print("A simulated disk of {:.0f} IOPS, {:.0f} a queue: {} of up to {} queues reach {:.2f} of it\n", limit,
                 SimulatedDevice::kQueueReadsPerSecond, queues, most_queues, rate / limit);
    }
  }
}

}  // namespace
}  // namespace featcache::tools

int main(int argc, char** argv) {
  using namespace featcache;
  int64_t tables = 100;
  bool pread = false;
  bool updates = false;
  const auto describe = [&](tools::Command& command) {
    command.number("--tables", tables, 1, "Of 64 MiB each. Default: 100");
    command.flag("--pread", pread, "Read without io_uring");
    command.flag("--updates", updates, "Give each table an update folder");
    command.action([&] {
      tools::measure_tables(tables, pread ? IoBackend::kPread : IoBackend::kAuto, updates);
      tools::measure_queues();
    });
  };
  return tools::Command::run("engine_bench", "Measures many tables on one disk, and a simulated disk's queues.", argc,
                             argv, describe);
}
