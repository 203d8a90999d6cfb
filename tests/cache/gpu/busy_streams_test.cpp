// A trainer's stream with a long queue holds up nothing but its own work. Only the simulator can hold a stream safely.
#include <atomic>
#include <thread>

#include "support/graphs.h"
#include "support/simulated.h"

namespace featcache::test {
namespace {

class BusyStream : public testing::Test {
 protected:
  const Array table_ = make_table({1000, 8});
  TempFolder folder_;
};

TEST_F(BusyStream, AReadOfItsIdsDoesNotHoldUpPrefetches) {
  if (!enter_simulation({})) return;
  for (const auto& fallback : {MemoryFeature::create(table_.to("pinned")),
                               HostCache::create(DiskFeature::open(folder_.save(table_)), "20%")}) {
    const auto cache = GpuCache::create(fallback, "20%");
    const Ids ids = random_ids(100, 1000);
    const Array on_device = Array(ids).to("cuda:0");
    const UserStream trainer;
    Gate gate(trainer);
    const Future<Array> held_up = cache->read_async(on_device, trainer);
    for (uint64_t batch = 1; batch < 4; ++batch) {
      const Ids next = random_ids(100, 1000, batch);
      const Future<Array> prefetch = cache->read_async(next);
      ASSERT_TRUE(eventually([&] { return prefetch.ready(); }));
      EXPECT_TRUE(are_rows(prefetch.wait(), table_, next));
    }
    EXPECT_FALSE(held_up.ready());
    gate.open();
    EXPECT_TRUE(are_rows(held_up.wait(), table_, ids));
  }
}

TEST_F(BusyStream, AnUpdateFromTheHostFollowsTheReplaysOfACapturedRead) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(Array::copy_of(table_, "pinned")), "20%");
  const Ids ids = ids_from(0, 100);
  const Array on_device = Array(ids).to("cuda:0");
  const Array out = cache->read(ids_from(100, 100));
  const UserStream trainer;
  check_cuda(cudaStreamBeginCapture(trainer.handle(), cudaStreamCaptureModeGlobal));
  cache->read_into(on_device, out.mutable_view(), trainer);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check_cuda(cudaStreamEndCapture(trainer.handle(), &graph));
  check_cuda(cudaGraphInstantiate(&replay, graph, 0));

  Gate gate(trainer);
  check_cuda(cudaGraphLaunch(replay, trainer.handle()));
  const Array values = make_table({100, 8}, table_.dtype(), 5);
  const Future<void> updated = cache->update_async(ids, values, trainer);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_FALSE(updated.ready());
  gate.open();
  updated.wait();
  EXPECT_TRUE(are_rows(out, table_, ids));
  EXPECT_TRUE(are_rows(cache->read(ids), values, ids));
  check_cuda(cudaGraphExecDestroy(replay));
  check_cuda(cudaGraphDestroy(graph));
}

TEST_F(BusyStream, TheLibrarysOwnStreamsHaveAPriority) {
  if (!enter_simulation({})) return;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "20%");
  const Loader loader(skewed_graph(1000, 4000), cache, ids_from(0, 8), {.fanouts = {2}});
  const auto calls_named = FROM_SIMULATOR(ptxsim_calls_named);
  EXPECT_GE(calls_named("cudaStreamCreateWithPriority"), 2);
  EXPECT_EQ(calls_named("cudaStreamCreateWithPriority"), calls_named("cudaStreamCreate"));
}

TEST_F(BusyStream, GetsNoMoreBatchesThanMayBeInFlight) {
  if (!enter_simulation({})) return;
  constexpr int kInFlight = 3;
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "20%");
  Loader loader(skewed_graph(1000, 4000).to("cuda:0"), cache, ids_from(0, 160),
                {.fanouts = {2}, .batch_size = 8, .gather = true, .batches_in_flight = kInFlight});
  const UserStream trainer;
  Gate gate(trainer);
  std::atomic<int> taken = 0;
  std::jthread training([&] {
    while (loader.next(trainer)) ++taken;
  });
  EXPECT_TRUE(eventually([&] { return taken >= kInFlight; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_EQ(taken, kInFlight);
  gate.open();
  training.join();
  EXPECT_EQ(taken, 20);
}

}  // namespace
}  // namespace featcache::test
