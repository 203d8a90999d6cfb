// The choice between scanning and scattered reads, on disks that exist only as a price for each read.
#include <fmt/format.h>

#include <deque>
#include <future>
#include <latch>

#include "base/threads.h"
#include "formats/archived_array.h"
#include "io/disk_speed.h"
#include "io/elevator.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "sampling/shuffle.h"
#include "support/traces.h"
#include "table/host_tier.h"

namespace featcache::test {
namespace {

enum class Reads { kPlanned, kScattered, kScanned, kUnmerged };

/// Makes every run take the same steps in the same order. While it lives, all of the CPU's workers but one are held,
/// and that one does the test's steps as well as the cache's tasks.
class OneWorker {
 public:
  OneWorker() {
    const int64_t others = cpu_workers().size() - 1;
    const auto held = std::make_shared<std::latch>(others);
    for (int64_t i = 0; i < others; ++i) {
      cpu_workers().post([held, released = released_] {
        held->count_down();
        released->wait();
      });
    }
    held->wait();
  }
  OneWorker(const OneWorker&) = delete;
  OneWorker& operator=(const OneWorker&) = delete;
  ~OneWorker() { released_->count_down(); }

  /// Returns when the step has run, and so have all the tasks that follow from it.
  static void run(const Task& step) {
    for (bool more = leaves_tasks(step); more;) more = leaves_tasks([] {});
  }

 private:
  /// Runs the step behind the tasks that are waiting, and says whether others wait after it.
  static bool leaves_tasks(const Task& step) {
    const auto task = std::make_shared<std::packaged_task<bool()>>([&] {
      step();
      return cpu_workers().has_backlog();
    });
    std::future<bool> result = task->get_future();
    cpu_workers().post([task] { (*task)(); });
    return result.get();
  }

  std::shared_ptr<std::latch> released_ = std::make_shared<std::latch>(1);
};

/// Does nothing until it is told to finish a request. Its time is that of whichever is busier, its queue or its link.
class SimulatedDisk final : public HostSource {
 public:
  SimulatedDisk(const Schema& schema, const DiskSpeed& speed, Reads reads)
      : HostSource({schema, Placement(Placement::Kind::kDisk)}),
        speed_(speed),
        geometry_{0, schema.row_bytes(), 512, kMaxReadBytes,
                  reads == Reads::kUnmerged ? 0 : merge_gap_for(speed, schema.row_bytes())},
        // A planner that takes reads to be this dear scans whenever it can.
        reported_gap_(reads == Reads::kScanned ? int64_t{1} << 30 : geometry_.merge_gap_bytes),
        urgent_(geometry_),
        ahead_(geometry_) {}

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    if (ids.size() == 0) return done(nullptr);
    auto request = std::make_shared<RowRequest>(geometry_, ids.values<int64_t>(), out,
                                                [this, done = std::move(done)](const std::exception_ptr& error) {
                                                  completed_ = true;
                                                  done(error);
                                                });
    (priority == Priority::kNow ? urgent_ : ahead_).add(std::move(request));
  }
  void write(Update& /*update*/) override {}
  [[nodiscard]] int64_t merge_gap_bytes() const override { return reported_gap_; }
  [[nodiscard]] TierStats stats() const override { return {}; }

  void finish(const Future<RowLease>& request) {
    for (bool has_reads = true; !request.ready();) {
      ASSERT_TRUE(has_reads);
      OneWorker::run([&] { has_reads = read_until_a_request_completes(); });
    }
  }
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  /// False if the reads run out first.
  bool read_until_a_request_completes() {
    completed_ = false;
    for (Extent extent; !completed_;) {
      if (!plan_next(extent)) return false;
      seconds_ += std::max(1 / speed_.reads_per_second, static_cast<double>(extent.bytes) / speed_.bytes_per_second);
      extent.settle(extent.bytes, nullptr);
    }
    return true;
  }

  bool plan_next(Extent& extent) {
    if (urgent_.empty() && ahead_.empty()) return false;
    (urgent_.empty() ? ahead_ : urgent_).plan_next(extent);
    return true;
  }

  DiskSpeed speed_;
  ReadGeometry geometry_;
  int64_t reported_gap_;
  Elevator urgent_;
  Elevator ahead_;
  bool completed_ = false;
  double seconds_ = 0;
};

struct Workload {
  int64_t rows;
  int64_t row_bytes;
  const char* cache;
  std::vector<Ids> trace;
};

/// The disk's time for the middle third of the trace, with four batches in flight. The first third warms the cache, and
/// the last one keeps its window full.
double disk_seconds(const DiskSpeed& speed, const Workload& work, Reads reads) {
  const OneWorker one_worker;
  auto source =
      std::make_unique<SimulatedDisk>(Schema{work.rows, {{work.row_bytes}, kUInt8}, "it is simulated"}, speed, reads);
  SimulatedDisk* disk = source.get();
  const auto cache = HostCache::create(HostTier::over(std::move(source)), work.cache,
                                       {.pinned = false, .sweeps = reads != Reads::kScattered});
  const std::vector<Ids>& trace = work.trace;
  const int64_t window = cache->stats().tiers[0].lookahead_ids / std::ssize(trace[0]) + 1;
  std::vector<Announcement> announced;
  std::deque<Future<RowLease>> in_flight;
  double warm = 0;
  for (int64_t batch = 0; batch < 2 * std::ssize(trace) / 3; ++batch) {
    if (batch == std::ssize(trace) / 3) warm = disk->seconds();
    OneWorker::run([&] {
      while (std::ssize(announced) < std::min(batch + window, std::ssize(trace)))
        announced.push_back(cache->announce(trace[announced.size()]));
      in_flight.push_back(cache->acquire_async(trace[batch], {}, announced[batch]));
    });
    if (in_flight.size() < 4) continue;
    disk->finish(in_flight.front());
    OneWorker::run([&] { in_flight.pop_front(); });
  }
  const double seconds = disk->seconds() - warm;
  for (const Future<RowLease>& lease : in_flight) disk->finish(lease);
  return seconds;
}

constexpr DiskSpeed kIopsBound{36'000, 2.4e9};
constexpr DiskSpeed kFastNvme{1'000'000, 7e9};
constexpr DiskSpeed kSata{90'000, 0.5e9};

void expect_nearly_the_better_choice(const Workload& work, double most = 1.1) {
  for (const DiskSpeed& speed : {kIopsBound, kFastNvme, kSata}) {
    const double planned = disk_seconds(speed, work, Reads::kPlanned);
    const double scattered = disk_seconds(speed, work, Reads::kScattered);
    const double scanned = disk_seconds(speed, work, Reads::kScanned);
    const std::string figures = fmt::format(
        "{:.0f} IOPS, {} rows of {} bytes, cache {}: planned {:.4f} s, scattered {:.4f} s, scanned {:.4f} s",
        speed.reads_per_second, work.trace[0].size(), work.row_bytes, work.cache, planned, scattered, scanned);
    fmt::print("{}\n", figures);
    EXPECT_LE(planned, most * std::min(scattered, scanned)) << figures;
  }
}

Workload skewed_workload(int64_t row_bytes, int64_t batch_size, const char* cache) {
  constexpr int64_t kRows = 40'000;
  return {kRows, row_bytes, cache,
          skewed_trace(kRows, std::clamp<int64_t>(180'000 / batch_size, 150, 1500), batch_size, 1)};
}

TEST(ReadPlanner, LosesAtMostATenthToTheBetterChoiceOnAnyDisk) {
  for (const auto& [row_bytes, batch_size, cache] : {std::tuple(512, 400, "10%"),
                                                     {512, 40, "5%"},
                                                     {512, 2500, "10%"},
                                                     {512, 400, "50%"},
                                                     {128, 400, "10%"},
                                                     {400, 100, "2%"},
                                                     {5732, 400, "5%"},
                                                     {32'768, 100, "1%"}}) {
    expect_nearly_the_better_choice(skewed_workload(row_bytes, batch_size, cache));
  }
}

TEST(ReadPlanner, AScanPaysWhereReadsAreDearAndNeverLosesToUnmergedReads) {
  const Workload work = skewed_workload(512, 200, "10%");
  EXPECT_LT(disk_seconds(kIopsBound, work, Reads::kPlanned), 0.25 * disk_seconds(kIopsBound, work, Reads::kScattered));
  for (const DiskSpeed& speed : {kIopsBound, kFastNvme, kSata, DiskSpeed{100'000, 0.25e9}})
    EXPECT_LE(disk_seconds(speed, work, Reads::kPlanned), 1.05 * disk_seconds(speed, work, Reads::kUnmerged));
}

/// In the order of its crawl, a page's neighbours mostly lie next to it.
TEST(ReadPlanner, LosesAtMostATenthOnAWebGraphInItsOwnOrderAndShuffled) {
  constexpr int64_t kPages = 325'557;
  const std::filesystem::path file = real_data("files/cnr-2000.npz");
  if (!std::filesystem::exists(file)) GTEST_SKIP() << "there is no cnr-2000";
  const TempFolder folder;
  const Array edges = open_archived_array(file, "edges", folder / "", [](int64_t, int64_t) {}).read(0, 2);
  const Graph graph = Graph::from_edges(id_row(edges, 2, 0, "edge"), id_row(edges, 2, 1, "edge"), kPages);
  Ids shuffled = ids_from(0, kPages);
  shuffle(std::span(shuffled), 1);
  for (const bool seeds_in_order : {false, true}) {
    Workload work{kPages, 512, "10%", {}};
    const LoaderOptions options{
        .fanouts = {10, 10}, .batch_size = seeds_in_order ? 1024 : 256, .shuffle = !seeds_in_order, .max_batches = 300};
    for (const Batch& batch : Loader(graph, ids_from(0, kPages), options))
      work.trace.push_back(ids_of(batch.input_nodes));
    // With seeds in order too, each batch has a stretch of its own. The planner tries a scan before it learns that.
    expect_nearly_the_better_choice(work, seeds_in_order ? 1.15 : 1.1);
    for (Ids& batch : work.trace) {
      for (int64_t& id : batch) id = shuffled[id];
    }
    expect_nearly_the_better_choice(work);
  }
}

}  // namespace
}  // namespace featcache::test
