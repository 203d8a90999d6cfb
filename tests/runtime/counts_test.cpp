// How much the GPU path asks of the device, as counted by the simulator. These are counts, and say nothing of time.
#include <deque>

#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/simulated.h"

namespace featcache::test {
namespace {

double efficiency(const PtxsimTraffic& traffic) {
  return static_cast<double>(traffic.useful_bytes) / (32.0 * traffic.sectors);
}

class Counts : public testing::Test {
 protected:
  static constexpr int64_t kRows = 4000;
  static constexpr int64_t kBatch = 1000;
  static constexpr int64_t kWordsPerRow = 32;

  /// Checks a count against its limit, and prints it for the docs.
  static void expect_at_most(const std::string& label, uint64_t count, uint64_t limit) {
    std::cout << label << ": " << count << "\n";
    EXPECT_LE(count, limit) << label;
  }

  /// Also records the figures, which --gtest_output shows.
  static PtxsimKernelCounts expect_efficient(const char* label, const char* kernel) {
    const PtxsimKernelCounts counts = kernel_counts(kernel);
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
      reset_counts();
      if (step % 2 == 0) {
        spmm(block, cache.read_async(ids, stream).on(stream), {}, stream);
      } else {
        spmm(block, cache.acquire_async(ids, stream).on(stream), {}, stream);
      }
      if (step < 0) continue;
      const PtxsimCallCounts all = process_counts();
      calls.allocations += all.device_allocations + all.pinned_allocations;
      calls.launches = std::max(calls.launches, all.launches - 1);
      calls.synchronisations = std::max(calls.synchronisations, all.synchronisations);
      calls.on_this_thread += thread_counts().synchronisations;
    }
    RecordProperty("most launches with ids on " + id_place.name(), static_cast<int>(calls.launches));
    return calls;
  }

  const Array table_ = floats_as(random_values(kRows * 128), kFloat32, {kRows, 128});
};

TEST_F(Counts, GathersMoveWholeSectorsWithSixteenByteAccesses) {
  if (!enter_simulation({})) return;
  const auto on_device = MemoryFeature::create(table_.to("cuda:0"));
  reset_counts();
  static_cast<void>(on_device->read(random_ids(kBatch, kRows)));
  EXPECT_EQ(expect_efficient("table", "copy_rows_kernel").loads.accesses_16_byte, kBatch * kWordsPerRow);

  // A cache's kernels also look at its sets, so for them the sectors are counted one by one.
  constexpr int64_t kSectorsPerRow = kWordsPerRow / 2;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "110%");
  reset_counts();
  static_cast<void>(cache->read(ids_from(0, kBatch)));
  // One more sector tells the host that there were misses.
  EXPECT_EQ(kernel_counts("fetch_misses_kernel").bus_bytes, 32 * (kBatch * kSectorsPerRow + 1));
  reset_counts();
  static_cast<void>(cache->read(random_ids(kBatch, kBatch)));
  const PtxsimKernelCounts hits = kernel_counts("look_up_kernel");
  // Besides its row, a hit loads its id, two halves of its set's tags, and its slot's key and score.
  expect_at_most("sectors loaded by hits", hits.loads.sectors, kBatch * (kSectorsPerRow + 5));
  EXPECT_EQ(hits.loads.accesses_16_byte, kBatch * (kWordsPerRow + 2));
  EXPECT_EQ(hits.stores.accesses_16_byte, kBatch * kWordsPerRow);
  EXPECT_GE(efficiency(hits.stores), 0.99);
}

TEST_F(Counts, AnAllHitReadTakesTwoLaunchesAndAnAtomicPerHit) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "110%");
  static_cast<void>(cache->read(ids_from(0, kBatch)));
  const Array ids = Array(random_ids(kBatch, kBatch)).to("cuda:0");
  for (int step = -4; step < 3; ++step) {
    reset_counts();
    static_cast<void>(cache->read_async(ids, stream).on(stream));
    if (step < 0) continue;
    const PtxsimCallCounts calls = process_counts();
    expect_at_most("launches", calls.launches, 2);
    expect_at_most("calls", calls.calls, 12);
    EXPECT_EQ(calls.memsets + calls.copies + calls.synchronisations, 0);
    EXPECT_EQ(kernel_counts().atomics, kBatch);
  }
}

// One kernel admits the misses and copies them. A cache without slots shows what the copy takes.
TEST_F(Counts, AdmissionWithLookaheadTakesFewInstructionsPerMiss) {
  if (!enter_simulation({})) return;
  constexpr int64_t kManyRows = 25 * kRows;
  const auto memory = MemoryFeature::create(make_table({kManyRows, 128}).to("pinned"));
  const auto instructions_per_miss = [&](const char* capacity) {
    const auto cache = GpuCache::create(memory, capacity);
    const auto batch = [](size_t step) { return random_ids(kBatch, kManyRows, step); };
    std::deque<Announcement> announced;
    int64_t misses_before = 0;
    for (size_t step = 0; step < 24; ++step) {
      while (announced.size() < 5) announced.push_back(cache->announce(batch(step + announced.size())));
      if (step == 20) {
        misses_before = cache->stats().tiers[0].misses;
        reset_counts();
      }
      static_cast<void>(cache->read(batch(step)));
      announced.pop_front();
    }
    const uint64_t instructions = kernel_counts("fetch_misses_kernel").warp_instructions;
    const TierStats stats = cache->stats().tiers[0];
    EXPECT_EQ(stats.lookahead_ids > 5 * kBatch, stats.capacity_rows > 0);
    return instructions / (stats.misses - misses_before);
  };
  const uint64_t copy = instructions_per_miss("0");
  expect_at_most("copy", copy, 80);
  expect_at_most("admission", instructions_per_miss("10%") - copy, 150);
}

TEST_F(Counts, SpmmWithAHubAndOnATransposedBlockHasShortChainsOfLoads) {
  if (!enter_simulation({})) return;
  const auto expect_short = [](const std::string& label) {
    expect_at_most(label + " launches", process_counts().launches, 2);
    expect_at_most(label + " chain", kernel_counts().longest_load_chain, 32);
  };
  const Array rows = table_.to("cuda:0");
  const Graph hubs = skewed_graph(kRows, 5 * kRows, kInt32).to("cuda:0");
  reset_counts();
  spmm(hubs, rows);
  expect_short("hubs");

  // Half of its edges come from one source.
  Ids sources = random_ids(4 * kBatch, kRows);
  for (size_t edge = 0; edge < sources.size(); edge += 2) sources[edge] = 7;
  Ids indptr = ids_from(0, 1 + kBatch / 2);
  for (int64_t& offset : indptr) offset *= 8;
  const Graph block = Graph::from_csc(indptr, sources, kRows).to("cuda:0");
  const Array grad = spmm(block, rows, {Reduce::kMean});
  spmm_rows_grad(block, {}, grad);
  reset_counts();
  spmm_rows_grad(block, {}, grad, {Reduce::kMean});
  expect_short("transposed");
}

TEST_F(Counts, SamplingTwoHopsWaitsOnce) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  const Graph graph = skewed_graph(kRows, 10 * kRows, kInt32).to("cuda:0");
  for (const Placement seed_place : {Placement::cpu(), Placement::cuda(0)}) {
    const Array seeds = Array(random_ids(64, kRows)).to(seed_place);
    for (int step = -3; step < 1; ++step) {
      reset_counts();
      sample(graph, seeds, {.fanouts = {10, 10}}, stream);
    }
    const PtxsimCallCounts calls = process_counts();
    expect_at_most("launches", calls.launches, 8);
    expect_at_most("calls", calls.calls, 60);
    EXPECT_EQ(calls.synchronisations, 1);
    EXPECT_EQ(calls.copies, 0);
  }
}

TEST_F(Counts, BatchingGraphsTakesNoCallPerGraph) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  std::vector<Graph> graphs(1024);
  for (size_t i = 0; i < graphs.size(); ++i) graphs[i] = skewed_graph(4, 6, kInt32, i).to("cuda:0");
  for (int step = -3; step < 1; ++step) {
    reset_counts();
    batch_graphs(graphs, stream);
  }
  expect_at_most("calls", process_counts().calls, 30);
}

// The work of a two-layer GraphSAGE that is not torch's own. The loader's thread is counted too.
TEST_F(Counts, ATrainingStepMakesFewCallsAndItsThreadNeverWaits) {
  if (!enter_simulation({})) return;
  constexpr int64_t kSteps = 16;
  const UserStream stream;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  Loader loader(skewed_graph(kRows, 10 * kRows, kInt32).to("cuda:0"), cache, random_ids(8 * kSteps, kRows),
                {.fanouts = {5, 5}, .batch_size = 8, .labels = Array(ids_from(0, kRows)).to("cuda:0"), .gather = true});
  for (int epoch = -3; epoch < 1; ++epoch) {
    reset_counts();
    loader.start_epoch();
    while (const std::optional<Batch> batch = loader.next(stream)) {
      const Array hidden = spmm(batch->blocks[0], batch->features, {Reduce::kMean}, stream);
      const Array scores = spmm(batch->blocks[1], hidden, {Reduce::kMean}, stream);
      spmm_rows_grad(batch->blocks[1], {}, scores, {Reduce::kMean}, stream);
    }
  }
  expect_at_most("calls", process_counts().calls / kSteps, 150);
  EXPECT_EQ(thread_counts().synchronisations, 0);
}

TEST_F(Counts, AnExpandedOrTransposedArrayIsPackedOnTheDevice) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  const Array on_device = table_.to("cuda:0");
  for (const Shape& strides : {Shape{0, 0}, Shape{4, 512}, Shape{0, 8}}) {
    reset_counts();
    const Array packed = queue_copy(relaid(on_device, 0, kFloat32, {50, 30}, strides), 0, stream);
    EXPECT_EQ(process_counts().synchronisations + process_counts().bus_bytes, 0);
    EXPECT_EQ(kernel_counts().bus_bytes, 0);
    EXPECT_TRUE(bytes_of(packed) == bytes_of(relaid(table_, 0, kFloat32, {50, 30}, strides)));
  }
}

TEST_F(Counts, AnAttentionLayerAndItsGradientsNeverWaitForTheDevice) {
  if (!enter_simulation({})) return;
  const UserStream stream;
  const Array rows = floats_as(random_values(100 * 16), kFloat32, {100, 2, 8}).to("cuda:0");
  for (int step = 0; step < 3; ++step) {
    const Graph block = skewed_graph(100, 900).to("cuda:0");
    reset_counts();
    const Graph graph = add_self_loops(batch_graphs(std::vector{block}, stream).graph, {}, stream);
    const Array attention = edge_softmax(graph, sddmm(graph, rows, rows, stream), stream);
    const SpmmOptions options{Reduce::kMax, attention};
    const Array out = spmm(graph, rows, options, stream);
    spmm_rows_grad(graph, rows, out, options, stream);
    edge_softmax_grad(graph, attention, spmm_weights_grad(graph, rows, out, options, stream), stream);
    gcn_norm(graph, {}, stream);
    const PtxsimCallCounts calls = process_counts();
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
  reset_counts();
  spmm(graph, rows);
  EXPECT_EQ(expect_efficient("array", "spmm_kernel").loads.accesses_16_byte, graph.num_edges() * kWordsPerRow);
  reset_counts();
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
    reset_counts();
    const Future<void> done = cache->update_async(ids, values);
    done.wait();
    if (step < 0) continue;
    const PtxsimCallCounts all = process_counts();
    EXPECT_EQ(all.device_allocations + all.pinned_allocations, 0);
    EXPECT_EQ(all.launches, 4);
    EXPECT_EQ(thread_counts().synchronisations, 0);
  }
}

TEST_F(Counts, ANewLoaderReusesTheMemoryOfTheLast) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "10%");
  const Graph graph = skewed_graph(kRows, kRows).to("cuda:0");
  for (int epoch = -10; epoch < 20; ++epoch) {
    if (epoch == 0) reset_counts();
    for (const Batch& batch : Loader(graph, cache, ids_from(0, 8), {.fanouts = {2}})) EXPECT_EQ(batch.seeds.size(), 8);
    check_cuda(cudaDeviceSynchronize());
  }
  EXPECT_EQ(process_counts().device_allocations, 0);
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
