// Machines that the tests cannot count on having: several GPUs, old drivers, little memory. They are always simulated.
#include <fmt/format.h>

#include <thread>

#include "runtime/arrays.h"
#include "runtime/buffer.h"
#include "support/graphs.h"
#include "support/processes.h"
#include "support/simulated.h"
#include "test_paths.h"

namespace featcache::test {
namespace {

const std::vector<int> kBuiltArchs{GPU_ARCHS};

int current_device() {
  int device = -1;
  check_cuda(cudaGetDevice(&device));
  return device;
}

/// The second runs the build's PTX.
std::string two_capabilities() { return fmt::format("PTXSIM_DEVICES={},{}", kBuiltArchs[0], kBuiltArchs.back() + 10); }

class Devices : public testing::Test {
 protected:
  /// Loads and aggregates on the device, and compares that with the CPU.
  void expect_works_on(int device) {
    const Placement where = Placement::cuda(device);
    const int before = current_device();
    const UserStream stream(device);
    const auto host = HostCache::create(MemoryFeature::create(table_), "30%");
    for (const auto& fallback : {MemoryFeature::create(table_.to("pinned")), host}) {
      const auto cache = GpuCache::create(fallback, "20%", {.device = device});
      const LoaderOptions options{.fanouts = {4, 4}, .batch_size = 30};
      Loader on_gpu(graph_.to(where), cache, ids_from(0, 90), options, stream);
      for (const Batch& expected : Loader(graph_, fallback, ids_from(0, 90), options)) {
        const Batch batch = *on_gpu.next(stream);
        const Array sum = spmm(batch.blocks[0], batch.lease, {}, stream);
        EXPECT_EQ(sum.placement(), where);
        EXPECT_TRUE(bytes_of(Array::copy_of(sum, "cpu", stream)) == bytes_of(spmm(expected.blocks[0], expected.lease)));
      }
      EXPECT_TRUE(are_rows(cache->read(), table_, ids_from(0, 400)));
      EXPECT_GT(cache->stats().tiers[0].hits, 0);
    }
    const Array neighbours = knn_graph(slice(table_, 0, 100).to(where), 5, {}, stream);
    EXPECT_EQ(neighbours.placement(), where);
    EXPECT_EQ(ids_of(Array::copy_of(neighbours, "cpu", stream)), ids_of(knn_graph(slice(table_, 0, 100), 5)));
    // CUB chooses its way of sorting by the architecture.
    const Array grad = spmm_rows_grad(graph_.to(where), {}, table_.to(where), {}, stream);
    EXPECT_TRUE(bytes_of(Array::copy_of(grad, "cpu", stream)) == bytes_of(spmm_rows_grad(graph_, {}, table_)));
    EXPECT_EQ(current_device(), before);
  }

  const Graph graph_ = skewed_graph(400, 4000, kInt32);
  const Array table_ = floats_as(random_values(400 * 16), kFloat32, {400, 16});
};

TEST_F(Devices, EveryArchitectureOfTheBuildAndALaterOneWorkWhileAnotherIsCurrent) {
  if (!enter_simulation({fmt::format("PTXSIM_DEVICES={},130", fmt::join(kBuiltArchs, ","))})) return;
  ASSERT_EQ(num_gpus(), std::ssize(kBuiltArchs) + 1);
  for (int device = 0; device < num_gpus(); ++device) {
    check_cuda(cudaSetDevice((device + 1) % num_gpus()));
    expect_works_on(device);
  }
}

TEST_F(Devices, WorkOnTheSecondMakesNoContextOnTheFirst) {
  if (!enter_simulation({two_capabilities()})) return;
  check_cuda(cudaSetDevice(1));
  {
    TempFolder folder;
    const auto disk = DiskFeature::open(folder.save(table_), {.updates = folder / "updates"});
    for (const auto& fallback : {MemoryFeature::create(table_.to("pinned")), HostCache::create(disk, "30%")}) {
      const auto cache = GpuCache::create(fallback, "20%", {.device = 1});
      for (const Graph& graph : {graph_, graph_.to("cuda:1")}) {
        for (const Batch& batch : Loader(graph, cache, ids_from(0, 90), {.fanouts = {4}, .batch_size = 30}))
          cache->update_async(batch.input_nodes, batch.lease.gather()).wait();
      }
    }
  }
  EXPECT_GT(FROM_SIMULATOR(ptxsim_calls_on_device)(1), 0);
  EXPECT_EQ(FROM_SIMULATOR(ptxsim_calls_on_device)(0), 0);
}

TEST_F(Devices, OneThatTheToolkitCannotBuildForIsExplainedAndTheOthersWork) {
  if (!enter_simulation({fmt::format("PTXSIM_DEVICES=70,{}", kBuiltArchs[0])})) return;
  const std::vector<std::string> diagnosis{
      "cuda:0", "ptxsim", "capability 7.0", fmt::format("sm_{}", kBuiltArchs[0]), "CUDA 13", "starts at sm_75"};
  const Graph graph = graph_.to("cuda:0");
  const Array rows = table_.to("cuda:0");
  EXPECT_TRUE(raises<DeviceError>(diagnosis, [&] { return GpuCache::create(MemoryFeature::create(table_), "10%"); }));
  EXPECT_TRUE(raises<DeviceError>(diagnosis, [&] { return MemoryFeature::create(rows); }));
  EXPECT_TRUE(raises<DeviceError>(diagnosis, [&] { return spmm(graph, rows); }));
  EXPECT_TRUE(raises<DeviceError>(diagnosis, [&] { return sample(graph, Ids{0}, {{2}}); }));
  EXPECT_TRUE(raises<DeviceError>(diagnosis, [&] { return knn_graph(rows, 3); }));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  expect_works_on(1);
}

TEST_F(Devices, OneThatTheBuildLeftOutIsExplainedWithTheOptionThatAddsIt) {
  // A build for every architecture has no such device, except the two that share no binary code with their neighbours.
  const int missing = kBuiltArchs[0] > 75 ? 75 : 110;
  if (missing > kBuiltArchs.back()) GTEST_SKIP() << "this build runs on every device";
  if (!enter_simulation({fmt::format("PTXSIM_DEVICES={},{}", kBuiltArchs[0], missing)})) return;
  EXPECT_RAISES(DeviceError, gpu_name(1), "cuda:1", fmt::format("capability {}.{}", missing / 10, missing % 10),
                fmt::format("-Dgpu_archs={},{}", fmt::join(kBuiltArchs, ","), missing));
  expect_works_on(0);
}

TEST_F(Devices, DataOrAStreamOfAnotherDeviceIsAPlacementError) {
  if (!enter_simulation({fmt::format("PTXSIM_DEVICES={0},{0}", kBuiltArchs[0])})) return;
  const UserStream foreign(0);
  const Array foreign_ids = Array(Ids{1}).to("cuda:0");
  const Graph graph = graph_.to("cuda:1");
  const auto cache = GpuCache::create(MemoryFeature::create(table_), "10%", {.device = 1});
  for (const auto& feature : {cache, MemoryFeature::create(table_.to("cuda:0").to("cuda:1"))}) {
    EXPECT_RAISES(PlacementError, feature->read(foreign_ids), "cuda:0", "cuda:1");
    EXPECT_RAISES(PlacementError, feature->acquire(Ids{1}, foreign), "stream", "cuda:0", "cuda:1");
    EXPECT_RAISES(PlacementError, feature->read_into(Ids{1}, Array::empty({1, 16}, kFloat32, "cuda:0").mutable_view()),
                  "output");
    EXPECT_RAISES(PlacementError, feature->read_async(Ids{1}).on(foreign), "stream");
    EXPECT_RAISES(PlacementError, feature->acquire(Ids{1}).record(foreign), "stream");
    EXPECT_TRUE(are_rows(feature->read(Ids{1}), table_, {1}));
  }
  EXPECT_RAISES(PlacementError, spmm(graph, table_.to("cuda:0")), "cuda:0", "cuda:1");
  EXPECT_RAISES(PlacementError, spmm(graph, table_.to("cuda:1"), {}, foreign), "stream");
  EXPECT_RAISES(PlacementError, sample(graph, foreign_ids, {{2}}), "seeds");
  EXPECT_RAISES(PlacementError, Loader(graph_.to("cuda:0"), cache, Ids{1}, {}), "one device");
  EXPECT_RAISES(DeviceError, gpu_name(2), "cuda:2", "last device is cuda:1");
  EXPECT_EQ(current_device(), 0);
}

TEST_F(Devices, AnOldDriverIsExplainedWithBothVersionsAndTheCpuStillWorks) {
  if (!enter_simulation({"PTXSIM_DRIVER=12040"})) return;
  const auto host = HostCache::create(MemoryFeature::create(table_), "10%");
  EXPECT_EQ(num_gpus(), 0);
  EXPECT_RAISES(DeviceError, GpuCache::create(host, "10%"), "supports CUDA 12.4", "uses CUDA 13.", "update the driver");
  EXPECT_RAISES(DeviceError, graph_.to("cuda:0"), "supports CUDA 12.4", "uses CUDA 13.", "update the driver");
  EXPECT_RAISES(DeviceError, table_.to("pinned"), "supports CUDA 12.4");
  EXPECT_TRUE(bytes_of(spmm(graph_, host->acquire(ids_from(0, 400)))) == bytes_of(spmm(graph_, table_)));
}

TEST_F(Devices, WorkOnTheCpuLeavesTheGpuToForkedChildren) {
  if (!enter_simulation({})) return;
  const auto cache = HostCache::create(MemoryFeature::create(table_), "10%", {.pinned = false});
  EXPECT_TRUE(Loader(graph_, cache, Ids{1, 2}, {.fanouts = {2}}).next());
  EXPECT_TRUE(passes_in_child([&] { expect_works_on(0); }));
}

TEST_F(Devices, IdleMemoryCanBeGivenBack) {
  if (!enter_simulation({"PTXSIM_DEVICE_MEMORY=3M"})) return;
  Array::empty({2 << 20}, kUInt8, "cuda:0");
  void* own = nullptr;
  EXPECT_EQ(cudaMalloc(&own, 2 << 20), cudaErrorMemoryAllocation);
  release_idle_memory("cuda:0");
  EXPECT_EQ(cudaMalloc(&own, 2 << 20), cudaSuccess);
}

TEST_F(Devices, RunningOutOfMemoryAtAnyStepLeavesEverythingUsable) {
  if (!enter_simulation({"PTXSIM_DEVICE_MEMORY=1M", "PTXSIM_PINNED_MEMORY=1M"})) return;
  const Graph graph = graph_.to("cuda:0");
  const Array device_ids = Array(random_ids(300, 400)).to("cuda:0");
  const Ids ids = ids_of(device_ids);
  const auto host = HostCache::create(MemoryFeature::create(table_), "2KiB", {Policy::kLru});
  EXPECT_RAISES(MemoryError, GpuCache::create(MemoryFeature::create(make_table({4096, 128})), "2MiB"), "cuda:0",
                "out of memory", "smaller cache");

  for (const auto& fallback : {MemoryFeature::create(table_.to("pinned")), host}) {
    const auto cache = GpuCache::create(fallback, "2KiB", {.policy = Policy::kLru});
    for (const Placement where : {Placement::cuda(0), Placement::pinned()}) {
      // Takes all the memory, and gives it back a little at a time, so that each allocation gets its turn to fail.
      std::vector<std::shared_ptr<std::byte>> ballast;
      EXPECT_RAISES(
          MemoryError,
          [&] {
            for (;;) ballast.push_back(allocate_exact(512, where));
          }(),
          "out of memory");
      int failures = 0;
      for (; !ballast.empty(); ballast.pop_back()) {
        try {
          const RowLease lease = cache->acquire(device_ids);
          EXPECT_TRUE(are_rows(cache->read(ids), table_, ids));
          EXPECT_TRUE(are_rows(lease, table_, ids));
          EXPECT_TRUE(flatten(sample(graph, ids, {{2}})) == flatten(sample(graph_, ids, {{2}})));
          break;
        } catch (const MemoryError&) {
          ++failures;
        }
      }
      EXPECT_GT(failures, 3);
      EXPECT_FALSE(ballast.empty());
    }
    // No slot stayed pinned.
    const int64_t slots = cache->stats().tiers[0].capacity_rows;
    static_cast<void>(cache->read(ids_from(0, slots)));
    const int64_t hits = cache->stats().tiers[0].hits;
    EXPECT_TRUE(are_rows(cache->read(ids_from(0, slots)), table_, ids_from(0, slots)));
    EXPECT_EQ(cache->stats().tiers[0].hits - hits, slots);
  }
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Devices, CachesOnTwoOfThemStayCoherentAndTheCurrentOneStays) {
  if (!enter_simulation({two_capabilities()})) return;
  const Ids all = ids_from(0, 50);
  const auto table = MemoryFeature::create(make_table({50, 8}).to("pinned"));
  const std::array caches{GpuCache::create(table, "1MiB", {.device = 0}),
                          GpuCache::create(table, "1MiB", {.device = 1})};
  for (int round = 0; round < 4; ++round) {
    const Array values = make_table({50, 8}, kFloat32, round + 1);
    const Array placed = values.to(Placement::cuda(round % 2));
    round < 2 ? caches[round % 2]->update(all, placed) : static_cast<void>(table->update_async(all, placed));
    for (const auto& cache : caches) EXPECT_TRUE(are_rows(cache->read(all), values, all));
    int current = -1;
    check_cuda(cudaGetDevice(&current));
    EXPECT_EQ(current, 0);
  }
  const Array elsewhere = make_table({50, 8}).to("cuda:1");
  EXPECT_RAISES(PlacementError, caches[0]->update(all, elsewhere), "the values are on cuda:1");
  EXPECT_RAISES(PlacementError, table->update(Array(all).to("cuda:0"), elsewhere), "cuda:0", "cuda:1");
}

TEST_F(Devices, TwoOfDifferentCapabilityShareAHostCacheWhileRowsAreUpdated) {
  if (!enter_simulation({two_capabilities()})) return;
  // Every element is the number of the update that wrote it.
  const auto version = [](int64_t number) { return relaid(Ids(size_t{400} * 4, number), 0, kInt64, {400, 4}, {}); };
  TempFolder folder;
  const auto host = HostCache::create(DiskFeature::open(folder.save(version(0)), {.updates = folder / "new"}), "1MiB");
  const std::array caches{GpuCache::create(host, "50%", {.device = 0}), GpuCache::create(host, "50%", {.device = 1})};
  const Ids all = ids_from(0, 400);
  static_cast<void>(caches[0]->read(all));
  const int64_t disk_reads = host->stats().tiers[1].disk_reads;
  EXPECT_TRUE(are_rows(caches[1]->read(all), version(0), all));
  EXPECT_EQ(host->stats().tiers[1].disk_reads, disk_reads);

  std::atomic<int64_t> written = 0;
  const auto train = [&](int device) {
    const UserStream stream(device);
    Loader loader(graph_, caches[device], all, {.fanouts = {3}, .batch_size = 20, .rank = device, .world_size = 2},
                  stream);
    for (int64_t step = 0; step < loader.num_batches(); ++step) {
      const int64_t seen = written;
      const Array rows = loader.next(stream)->lease.gather(stream).to("cpu", stream);
      const std::span values = rows.values<int64_t>();
      for (size_t i = 0; i < values.size(); ++i) ASSERT_TRUE(values[i] >= seen && values[i] == values[i / 4 * 4]) << i;
    }
  };
  std::atomic<int> running = 2;
  std::vector<std::jthread> trainers;
  for (const int device : {0, 1}) trainers.emplace_back([&, device] { train(device), --running; });
  for (int64_t number = 1; running > 0; written = number++) {
    const int device = static_cast<int>(number % 2);
    caches[device]->update(all, version(number).to(Placement::cuda(device)));
  }
  for (const auto& cache : caches) EXPECT_TRUE(are_rows(cache->read(all), version(written), all));
}

TEST_F(Devices, ACacheThatHasNoMemoryToFollowAnUpdateForgetsItsRows) {
  if (!enter_simulation({"PTXSIM_PINNED_MEMORY=3M"})) return;
  const auto table = MemoryFeature::create(make_table({4, 1 << 20}, kUInt8));
  const auto cache = GpuCache::create(table, "110%");
  static_cast<void>(cache->read(Ids{2}));
  const Array values = make_table({4, 1 << 20}, kUInt8, 1);
  table->update(values);
  EXPECT_TRUE(are_rows(cache->read(Ids{2}), values, {2}));
  EXPECT_EQ(cache->stats().tiers[0].hits, 0);
}

}  // namespace
}  // namespace featcache::test
