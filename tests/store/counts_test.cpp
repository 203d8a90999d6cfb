// How much the GPU path asks of the device, as counted by the simulator. These are counts, and say nothing of time.
#include <dlfcn.h>
#include <ptxsim/counters.h>

#include "support/gpu.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define FROM_SIMULATOR(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_DEFAULT, #function))

double efficiency(const PtxsimTraffic& traffic) {
  return static_cast<double>(traffic.useful_bytes) / (32.0 * traffic.sectors);
}

class Counts : public testing::Test {
 protected:
  static constexpr int64_t kRows = 4000;
  static constexpr int64_t kBatch = 1000;
  static constexpr int64_t kWordsPerRow = 32;

  static void reset() {
    check_cuda(cudaDeviceSynchronize());
    FROM_SIMULATOR(ptxsim_reset_counts)();
  }

  /// Also records the figures, which --gtest_output shows.
  static PtxsimKernelCounts expect_efficient(const char* label, const char* kernel) {
    check_cuda(cudaDeviceSynchronize());
    const PtxsimKernelCounts counts = FROM_SIMULATOR(ptxsim_kernel_counts)(kernel);
    RecordProperty(label, "loads " + std::to_string(efficiency(counts.loads)) + ", stores " +
                              std::to_string(efficiency(counts.stores)));
    EXPECT_GE(efficiency(counts.loads), 0.9) << label;
    EXPECT_GE(efficiency(counts.stores), 0.9) << label;
    return counts;
  }

  struct Calls {
    uint64_t allocations = 0;
    uint64_t launches = 0;
    uint64_t synchronisations = 0;
    uint64_t on_this_thread = 0;
  };

  /// The calls for each of 20 reads and leases after a warm-up, for a trainer that waits for its stream once a step.
  Calls steady_state_calls(Feature& cache, Placement id_place) const {
    const UserStream stream;
    const Graph block = Graph::from_csc(Ids{0, 2}, Ids{0, kBatch - 1}, kBatch).to("cuda:0");
    Calls calls;
    for (int step = -20; step < 20; ++step) {
      const Array ids = Array(random_ids(kBatch, kRows, step)).to(id_place);
      reset();
      if (step % 2 == 0) {
        spmm(block, cache.read_async(ids, stream).on(stream), {}, stream);
      } else {
        spmm(block, cache.acquire_async(ids, stream).on(stream), {}, stream);
      }
      if (step < 0) continue;
      const PtxsimCallCounts all = FROM_SIMULATOR(ptxsim_process_counts)();
      calls.allocations += all.device_allocations + all.pinned_allocations;
      calls.launches = std::max(calls.launches, all.launches - 1);
      calls.synchronisations = std::max(calls.synchronisations, all.synchronisations);
      calls.on_this_thread += FROM_SIMULATOR(ptxsim_thread_counts)().synchronisations;
    }
    RecordProperty("most launches with ids on " + id_place.name(), static_cast<int>(calls.launches));
    return calls;
  }

  const Array table_ = floats_as(random_values(kRows * 128), kFloat32, {kRows, 128});
};

TEST_F(Counts, GathersMoveWholeSectorsWithSixteenByteAccesses) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "110%");
  const Ids ids = ids_from(0, kBatch);
  reset();
  const RowLease held = cache->acquire(ids);
  EXPECT_EQ(expect_efficient("misses", "copy_rows_kernel").loads.accesses_16_byte, kBatch * kWordsPerRow);
  reset();
  static_cast<void>(cache->read(random_ids(kBatch, kBatch)));
  const PtxsimKernelCounts hits = expect_efficient("hits", "copy_rows_kernel");
  EXPECT_EQ(hits.loads.accesses_16_byte, kBatch * kWordsPerRow);
  EXPECT_EQ(hits.stores.accesses_16_byte, kBatch * kWordsPerRow);
  // A hit pins its slot, scores it, and unpins it.
  EXPECT_EQ(FROM_SIMULATOR(ptxsim_kernel_counts)("").atomics, 3 * kBatch);
}

TEST_F(Counts, AHubsEdgesAreReadByAPassThatHasAGroupOfThreadsPerRun) {
  if (!enter_simulation({})) return;
  const Graph hub = Graph::from_csc(Ids{0, 1 << 16}, random_ids(1 << 16, kRows), kRows).to("cuda:0");
  const Array rows = floats_as(random_values(kRows * 4), kFloat32, {kRows, 4}).to("cuda:0");
  reset();
  spmm(hub, rows);
  check_cuda(cudaDeviceSynchronize());
  // Each edge's row is loaded once, then each of 128 runs, then each of 2 runs of runs.
  EXPECT_EQ(FROM_SIMULATOR(ptxsim_kernel_counts)("spmm_kernel").loads.accesses_16_byte, (1 << 16) + 128 + 2);
  EXPECT_EQ(FROM_SIMULATOR(ptxsim_process_counts)().launches, 3);
}

TEST_F(Counts, AnAttentionLayerAndItsGradientsNeverWaitForTheDevice) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  const Array rows = floats_as(random_values(100 * 16), kFloat32, {100, 2, 8}).to("cuda:0");
  for (int step = 0; step < 3; ++step) {
    const Graph block = skewed_graph(100, 900).to("cuda:0");
    reset();
    const Graph graph = add_self_loops(batch_graphs(std::vector{block}, stream).graph, {}, stream);
    const Array attention = edge_softmax(graph, sddmm(graph, rows, rows, stream), stream);
    const SpmmOptions options{Reduce::kMax, attention};
    const Array out = spmm(graph, rows, options, stream);
    spmm_rows_grad(graph, rows, out, options, stream);
    edge_softmax_grad(graph, attention, spmm_weights_grad(graph, rows, out, options, stream), stream);
    gcn_norm(graph, {}, stream);
    const PtxsimCallCounts calls = FROM_SIMULATOR(ptxsim_process_counts)();
    EXPECT_EQ(calls.synchronisations, 0);
    synchronize("cuda:0", stream);
  }
}

TEST_F(Counts, SpmmMovesWholeSectorsWithSixteenByteAccesses) {
  if (!enter_simulation({})) return;
  const Graph graph =
      graph_of(random_ids(10 * kBatch, kBatch), random_ids(10 * kBatch, kBatch, 1), kBatch, kInt32).to("cuda:0");
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  const RowLease lease = cache->acquire(random_ids(kBatch, kRows));
  const Array rows = lease.gather();
  reset();
  spmm(graph, rows);
  EXPECT_EQ(expect_efficient("array", "spmm_kernel").loads.accesses_16_byte, graph.num_edges() * kWordsPerRow);
  reset();
  spmm(graph, lease);
  const PtxsimKernelCounts counts = expect_efficient("lease", "spmm_kernel");
  EXPECT_EQ(counts.loads.accesses_16_byte, graph.num_edges() * kWordsPerRow);
  EXPECT_EQ(counts.atomics, 0);
}

TEST_F(Counts, ReadsOverPinnedMemoryNeitherSynchroniseNorAllocate) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  for (const Placement id_place : {Placement::cpu(), Placement::cuda(0)}) {
    const Calls calls = steady_state_calls(*cache, id_place);
    EXPECT_EQ(calls.synchronisations, 0);
    EXPECT_EQ(calls.allocations, 0);
  }
}

TEST_F(Counts, AnAsyncUpdateFromTheDeviceNeitherAllocatesNorSynchronisesItsCaller) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  const Array ids = Array(random_ids(kBatch, kRows)).to("cuda:0");
  const Array values = cache->read(ids);
  for (int step = -5; step < 5; ++step) {
    reset();
    const Future<void> done = cache->update_async(ids, values);
    done.wait();
    if (step < 0) continue;
    const PtxsimCallCounts all = FROM_SIMULATOR(ptxsim_process_counts)();
    EXPECT_EQ(all.device_allocations + all.pinned_allocations, 0);
    EXPECT_EQ(all.launches, 4);
    EXPECT_EQ(FROM_SIMULATOR(ptxsim_thread_counts)().synchronisations, 0);
  }
}

TEST_F(Counts, ANewLoaderReusesTheMemoryOfTheLast) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  const Graph graph = skewed_graph(kRows, kRows).to("cuda:0");
  for (int epoch = -10; epoch < 20; ++epoch) {
    if (epoch == 0) reset();
    for (const Batch& batch : Loader(graph, cache, ids_from(0, 8), {.fanouts = {2}})) EXPECT_EQ(batch.seeds.size(), 8);
    check_cuda(cudaDeviceSynchronize());
  }
  EXPECT_EQ(FROM_SIMULATOR(ptxsim_process_counts)().device_allocations, 0);
}

TEST_F(Counts, ReadsOverTheDiskSynchroniseOnceAndNotOnTheCallersThread) {
  if (!enter_simulation({})) return;
  TempFolder folder;
  const auto cache = GpuCache::create(HostCache::create(DiskFeature::open(folder.save(table_)), "20%"), "10%");
  for (const Placement id_place : {Placement::cpu(), Placement::cuda(0)}) {
    const Calls calls = steady_state_calls(*cache, id_place);
    EXPECT_EQ(calls.synchronisations, 1);
    EXPECT_EQ(calls.on_this_thread, 0);
  }
}

}  // namespace
}  // namespace featcache::test
