#include "runtime/arrays.h"
#include "support/gpu.h"
#include "support/graphs.h"
#include "support/processes.h"
#include "support/target.h"

namespace featcache::test {
namespace {

class Gpu : public testing::Test {
 protected:
  /// A GpuCache that reads in place, one that stages, and the table on the device.
  std::vector<std::shared_ptr<Feature>> device_features() {
    return {GpuCache::create(MemoryFeature::create(table_.to("pinned")), "20%", {.policy = Policy::kLru}),
            GpuCache::create(HostCache::create(DiskFeature::open(folder_.save(table_)), "20%", {Policy::kLru}), "10%",
                             {.policy = Policy::kLru}),
            MemoryFeature::create(table_.to("cuda:0"))};
  }

  const Array table_ = make_table({1000, 8});
  const Array two_rows_ = reshaped(ids_from(0, 10), {2, 5});
  TempFolder folder_;
};

TEST_F(Gpu, AFallbackAlreadyOnTheGpuIsAPlacementError) {
  const Array on_device = two_rows_.to("cuda:0");
  // A bare pointer carries no label, so CUDA must be asked.
  const auto unlabelled = MemoryFeature::create(Array::borrow(ArrayView(on_device.data(), kInt64, {2, 5})));
  const auto cache = GpuCache::create(MemoryFeature::create(two_rows_), 5);
  for (const auto& fallback :
       {MemoryFeature::create(on_device), unlabelled, MemoryFeature::create(managed_copy(two_rows_)), cache}) {
    EXPECT_RAISES(PlacementError, GpuCache::create(fallback, 5), "cuda:0", "pinned memory");
    EXPECT_RAISES(PlacementError, HostCache::create(fallback, 5), "cuda:0", "pinned memory");
    EXPECT_EQ(ids_of(reshaped(fallback->read(), {10})), ids_from(0, 10));
  }
}

TEST_F(Gpu, ACacheOfFiveBytesOrOfBothRowsServesAHostTable) {
  const auto over_disk = HostCache::create(DiskFeature::open(folder_.save(two_rows_)), "1KiB");
  for (const auto& fallback : {MemoryFeature::create(two_rows_.to("pinned")), over_disk}) {
    for (const int64_t bytes : {5, 1024}) {
      const auto cache = GpuCache::create(fallback, bytes);
      EXPECT_EQ(cache->row_shape(), Shape{5});
      EXPECT_TRUE(are_rows(cache->read(), two_rows_, {0, 1}));
      EXPECT_EQ(ids_of(reshaped(cache->read(Ids{0}), {5})), ids_from(0, 5));
      EXPECT_TRUE(are_rows(cache->read_async(Ids{0, 1}).wait(), two_rows_, {0, 1}));
      EXPECT_EQ(cache->stats().tiers[0].hits, bytes == 5 ? 0 : 3);
    }
  }
}

TEST_F(Gpu, ServesAColumnSliceOfAPinnedTable) {
  const Array columns = relaid(table_.to("pinned"), 4, kFloat32, {1000, 4}, {32, 4});
  const Ids ids = random_ids(300, 1000);
  EXPECT_TRUE(
      are_rows(GpuCache::create(MemoryFeature::create(columns), "10%")->acquire(ids), Array::copy_of(columns), ids));
}

TEST_F(Gpu, IdsMadeOnOneStreamGiveRowsThatAnotherConsumesAtOnce) {
  for (const auto& feature : device_features()) {
    const UserStream producer;
    const UserStream consumer;
    for (int round = 0; round < 4; ++round) {
      const Ids ids = random_ids(500, 1000, round);
      const Array staged = Array(ids).to("pinned");
      const Array on_device = Array::empty({500}, kInt64, "cuda:0", producer);
      check_cuda(cudaMemcpyAsync(elements<void>(on_device), staged.data(), 4000, cudaMemcpyDefault, producer.handle()));
      const Future<Array> read = feature->read_async(on_device, producer);
      const Future<RowLease> lease = feature->acquire_async(on_device, producer);
      EXPECT_TRUE(are_rows(Array::copy_of(read.on(consumer), "cpu", consumer), table_, ids));
      EXPECT_TRUE(are_rows(Array::copy_of(lease.on(consumer).gather(consumer), "cpu", consumer), table_, ids));
    }
  }
}

TEST_F(Gpu, DroppedResultsAreNotReusedWhileAConsumerReadsThem) {
  for (const auto& feature : device_features()) {
    const UserStream consumer;
    std::vector<Array> copies;
    for (int round = 0; round < 6; ++round) {
      const Array& copy = copies.emplace_back(Array::empty({400, 8}, kFloat32, "cuda:0", consumer));
      const Array rows = feature->read_async(random_ids(400, 1000, round)).on(consumer);
      check_cuda(cudaMemcpyAsync(elements<void>(copy), rows.data(), 400 * 32, cudaMemcpyDefault, consumer.handle()));
    }
    for (int round = 0; round < 6; ++round) {
      EXPECT_TRUE(are_rows(Array::copy_of(copies[round], "cpu", consumer), table_, random_ids(400, 1000, round)));
    }
  }
}

TEST_F(Gpu, ReadIntoWaitsForEarlierUsesOfTheOutput) {
  for (const auto& feature : device_features()) {
    const UserStream stream;
    const Array out = Array::empty({100, 8}, kFloat32, "cuda:0", stream);
    check_cuda(cudaMemsetAsync(elements<void>(out), 7, 100 * 32, stream.handle()));
    feature->read_into(ids_from(0, 100), out.mutable_view(), stream);
    EXPECT_TRUE(are_rows(Array::copy_of(out, "cpu", stream), table_, ids_from(0, 100)));
  }
}

TEST_F(Gpu, AnArrayPassedToACallMayBeDroppedWhileThatStreamUsesIt) {
  std::vector<std::shared_ptr<Feature>> features = device_features();
  features.push_back(MemoryFeature::create(table_));
  for (const auto& feature : features) {
    const UserStream stream;
    const Array copies = Array::empty({2, 8}, kFloat32, "pinned");
    {
      const Array out = Array::copy_of(make_table({1, 8}), "cuda:0");
      const Array ids = Array(Ids{5}).to("cuda:0");
      feature->read_into(ids, out.mutable_view(), stream);
      check_cuda(cudaMemcpyAsync(rows_of(copies)[0], out.data(), 32, cudaMemcpyDefault, stream.handle()));
      check_cuda(cudaMemcpyAsync(rows_of(copies)[1], ids.data(), 8, cudaMemcpyDefault, stream.handle()));
    }
    const Array successors[] = {Array(Ids(4, -1)).to("cuda:0"), Array(Ids(4, -1)).to("cuda:0")};
    synchronize("cuda:0", stream);
    EXPECT_TRUE(are_rows(slice(copies, 0, 1), table_, {5}));
    EXPECT_EQ(elements<int64_t>(copies)[4], 5);
  }
}

TEST_F(Gpu, ABadIdOnTheDeviceGivesZerosOnAStreamAndAnErrorToWait) {
  for (const auto& feature : device_features()) {
    const Array ids = Array(Ids{7, -5, 8, 7}).to("cuda:0");
    const std::string expected = bytes_of(slice(table_, 7, 8)) + std::string(32, '\0') + bytes_of(slice(table_, 8, 9)) +
                                 bytes_of(slice(table_, 7, 8));
    const Future<Array> read = feature->read_async(ids);
    EXPECT_TRUE(bytes_of(read.on({})) == expected);
    EXPECT_RAISES(IndexError, read.wait(), "id -5", "1000 rows");
    EXPECT_TRUE(bytes_of(feature->acquire_async(ids).on({}).gather()) == expected);
  }
}

TEST_F(Gpu, AChildForkedAfterCudaStartedWorksOnTheCpuAndMakesNoCudaCall) {
  std::vector<std::shared_ptr<Feature>> features = device_features();
  std::optional<RowLease> lease = features[1]->acquire(ids_from(0, 50));
  std::optional<Array> pinned = table_.to("pinned");
  const Graph graph = skewed_graph(1000, 9000);
  std::optional<Graph> on_device = graph.to("cuda:0");
  const std::vector<Ids> expected = flatten(sample(*on_device, ids_from(0, 99), {{4, 4}, 2}));
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(flatten(sample(graph, ids_from(0, 99), {{4, 4}, 2})), expected);
    EXPECT_TRUE(are_rows(HostCache::create(MemoryFeature::create(table_), "10%")->read(Ids{3}), table_, {3}));
    for (const auto& feature : features) EXPECT_RAISES(Error, feature->read(Ids{0}), "fork", "spawn");
    EXPECT_RAISES(Error, lease->gather(), "fork", "spawn");
    EXPECT_RAISES(Error, sample(*on_device, Ids{0}, {{1}}), "fork", "spawn");
    EXPECT_RAISES(Error, Array::copy_of(*pinned), "fork", "spawn");
    features.clear();
    lease.reset();
    pinned.reset();
    on_device.reset();
  }));
  for (const auto& feature : features) EXPECT_TRUE(are_rows(feature->read(ids_from(0, 99)), table_, ids_from(0, 99)));
}

TEST_F(Gpu, MoreHostCacheThanCanBePinnedIsAnErrorThatLeavesNothingLocked) {
  if (!enter_simulation({"PTXSIM_PINNED_MEMORY=1M"})) return;
  const Array table = make_table({8192, 256}, kUInt8);
  const auto fallback = MemoryFeature::create(table);
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_RAISES(MemoryError, HostCache::create(fallback, "2MiB"), "cannot pin", "smaller cache");
    const auto cache = HostCache::create(fallback, "900KiB");
    EXPECT_EQ(cache->placement(), Placement::pinned());
    EXPECT_TRUE(are_rows(cache->read(ids_from(0, 5000)), table, ids_from(0, 5000)));
  }
}

}  // namespace
}  // namespace featcache::test
