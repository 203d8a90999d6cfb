// The CPU and the GPU agree.
#include "support/gpu.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

TEST(Parity, SamplesAreIdentical) {
  const UserStream stream;
  for (const DType type : {kInt32, kInt64}) {
    const Graph graph = skewed_graph(5000, 60'000, type);
    const Graph on_device = graph.to("cuda:0");
    uint64_t seed = 0;
    for (const Ids& fanouts : {Ids{10, 10}, Ids{64, 1}, Ids{100, 3}, Ids{-1}, Ids{2, 0, 2}}) {
      const Ids seeds = random_ids(200, 400, ++seed);
      const Sample from_gpu = sample(on_device, seeds, {fanouts, seed}, stream);
      synchronize("cuda:0", stream);
      EXPECT_TRUE(flatten(from_gpu) == flatten(sample(graph, seeds, {fanouts, seed})));
    }
  }
}

TEST(Parity, AggregatesHaveTheSameBits) {
  const Graph graph = skewed_graph(200, 2000);
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Array rows = floats_as(random_values(200 * 40), dtype, {200, 40});
    for (const Reduce reduce : {Reduce::kSum, Reduce::kMean}) {
      EXPECT_TRUE(bytes_of(spmm(graph.to("cuda:0"), rows.to("cuda:0"), {reduce})) ==
                  bytes_of(spmm(graph, rows, {reduce})))
          << dtype.name();
    }
  }
}

TEST(Parity, OperandsOnDifferentSidesAreAPlacementError) {
  const Graph graph = graph_of({0}, {1}, 2);
  const Array rows = make_table({2, 4});
  EXPECT_RAISES(PlacementError, spmm(graph, rows.to("cuda:0")), "graph is on cpu", "cuda:0");
  EXPECT_RAISES(PlacementError, spmm(graph.to("cuda:0"), rows), "graph is on cuda:0", "cpu");
  EXPECT_RAISES(PlacementError, spmm_into(graph, rows, rows.to("cuda:0").mutable_view()), "output is on cuda:0");
}

TEST(Parity, LoadersGiveTheSameBatchesWhereverTheGraphAndTheRowsLie) {
  const Graph graph = skewed_graph(500, 5000, kInt32);
  const Array table = floats_as(random_values(500 * 8), kFloat32, {500, 8});
  const auto epoch = [&](Placement graph_place, const std::shared_ptr<Feature>& features) {
    const UserStream stream;
    Loader loader(graph.to(graph_place), features, ids_from(0, 300), {.fanouts = {3, 3}, .batch_size = 25});
    // Batches are dropped while their work is still queued.
    std::vector<Array> results;
    while (const std::optional<Batch> batch = loader.next(stream))
      results.push_back(spmm(batch->blocks[0], batch->lease, {}, stream));
    std::string bytes;
    for (const Array& result : results) bytes += bytes_of(Array::copy_of(result, "cpu", stream));
    return bytes;
  };
  const auto memory = MemoryFeature::create(table);
  const std::string expected = epoch("cpu", memory);
  EXPECT_TRUE(epoch("cuda:0", memory) == expected);
  EXPECT_TRUE(epoch("cpu", GpuCache::create(memory, "20%", {.policy = Policy::kLru})) == expected);
  EXPECT_TRUE(epoch("cuda:0", GpuCache::create(MemoryFeature::create(table.to("pinned")), "20%",
                                               {.policy = Policy::kLru})) == expected);
}

}  // namespace
}  // namespace featcache::test
