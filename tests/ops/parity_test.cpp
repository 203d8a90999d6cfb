// The CPU and the GPU agree.
#include <cmath>

#include "runtime/arrays.h"
#include "support/gpu.h"
#include "support/placed.h"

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

TEST(Parity, EverySamplingMethodIsIdenticalFromDeviceAndFromPinnedMemory) {
  const UserStream stream;
  const Graph graph = skewed_graph(300, 4000, kInt32);
  Values values = random_values(4000);
  for (double& value : values) value = value < -0.8 ? 0 : std::exp(6 * value);
  const Array weights = floats_as(values, kFloat32, {4000});
  for (int method = 0; method < 16; ++method) {
    const bool labor = (method & 2) != 0;
    const bool edges = (method & 8) != 0;
    const Array seeds = reshaped(random_ids(24, 100, method), edges ? Shape{2, 12} : Shape{24});
    const auto draw = [&](Placement graph_place, Placement seed_place) {
      SampleOptions options{{method % 3 == 0 ? 50 : 5, 3}, 7, {.replace = (method & 1) != 0, .labor = labor}, 11};
      options.sampling.batch_dependency = labor ? 4 : 1;
      options.sampling.edge_ids = true;
      if ((method & 4) != 0) options.sampling.weights = weights.to(graph_place);
      if (edges) options.sampling.negatives = 2;
      if (edges) options.sampling.exclude = Exclude::kSeedEdgesAndReverses;
      const Sample result = sample(graph.to(graph_place), seeds.to(seed_place), options, stream);
      EXPECT_EQ(result.input_nodes.placement(), seed_place);
      synchronize(seed_place, stream);
      return flatten(result);
    };
    const std::vector<Ids> expected = with_threads(1, [&] { return draw("cpu", "cpu"); });
    EXPECT_TRUE(with_threads(4, [&] { return draw("pinned", "cpu"); }) == expected) << method;
    EXPECT_TRUE(draw("cuda:0", "cuda:0") == expected) << method;
    EXPECT_TRUE(draw("pinned", "cuda:0") == expected) << method;
  }
}

TEST(Parity, RacesAmongAHubsEdgesAreIdentical) {
  Dice dice(1);
  const EdgeList edges = EdgeList::with_degrees(dice, 6000, [] {
    Ids degrees{9000, 3, 2048, 2049, 0, 4097, 5000};
    degrees.resize(6000);
    return degrees;
  }());
  Values values = random_values(edges.size());
  // The last hub has too few edges with a weight for the larger fanouts.
  for (int64_t edge = 0; edge < edges.size(); ++edge)
    values[edge] = edges.dst[edge] == 6 && edge % 250 != 0 ? 0 : 1 + values[edge];
  const Array weights = floats_as(values, kFloat32, {edges.size()});
  for (const int method : {2, 3, 4, 5, 6}) {
    for (const int64_t fanout : {0, 7, 40, 300}) {
      if (fanout == 300 && method != 4) continue;
      const auto draw = [&](Placement where) {
        Sampling how{.replace = (method & 1) != 0, .labor = (method & 2) != 0, .edge_ids = true};
        if ((method & 4) != 0) how.weights = weights.to(where);
        return flatten(sample(edges.graph(where), Ids{6, 0, 1, 2, 3, 4, 5, 3}, {{fanout}, 2, how}));
      };
      EXPECT_TRUE(draw("cuda:0") == draw("cpu")) << method << ", " << fanout;
    }
  }
  values[8999] = -2;
  EXPECT_RAISES(
      ValueError,
      sample(edges.graph("cuda:0"), Ids{0}, {{5}, 0, {.weights = placed_floats(values, kFloat32, {edges.size()})}}),
      "edge 8999");
}

TEST(Parity, ATransposeThatOneStreamMadeServesAnother) {
  const Graph graph = skewed_graph(100, 900);
  const Array grad = floats_as(random_values(100 * 8), kFloat32, {100, 8});
  const Graph on_device = graph.to("cuda:0");
  const Array device_grad = grad.to("cuda:0");
  const UserStream first;
  const UserStream second;
  const Array held = spmm_rows_grad(on_device, {}, device_grad, {}, first);
  EXPECT_TRUE(bytes_of(Array::copy_of(spmm_rows_grad(on_device, {}, device_grad, {}, second), "cpu", second)) ==
              bytes_of(spmm_rows_grad(graph, {}, grad)));
}

TEST(Parity, OperandsMayBeDroppedWhileAnotherStreamHasYetToReadThem) {
  const Graph graph = skewed_graph(100, 900);
  const Array rows = floats_as(random_values(100 * 8), kFloat32, {100, 8});
  const UserStream stream;
  const Array sum = spmm(graph.to("cuda:0"), rows.to("cuda:0"), {}, stream);
  const Array in_their_place = make_table({100, 8}).to("cuda:0");
  EXPECT_TRUE(bytes_of(Array::copy_of(sum, "cpu", stream)) == bytes_of(spmm(graph, rows)));
}

TEST(Parity, ABatchMayBeDroppedWhileTheUsersStreamHasYetToReadItsEdges) {
  const Graph graph = skewed_graph(50, 2000);
  const Array table = make_table({50, 2});
  const Array seeds = reshaped(random_ids(160, 50), {2, 80});
  const LoaderOptions options{.fanouts = {2}, .batch_size = 4, .sampling = {.edge_ids = true, .negatives = 1}};
  const UserStream stream;
  Loader loader(graph.to("cuda:0"), MemoryFeature::create(table.to("cuda:0")), seeds, options);
  std::vector<std::pair<Array, Array>> copies;
  for (const Batch& expected : Loader(graph, MemoryFeature::create(table), seeds, options)) {
    const Batch batch = *loader.next(stream);
    for (const auto& [ids, wanted] :
         {std::pair(batch.edge_ids[0], expected.edge_ids[0]), {batch.pairs, expected.pairs}}) {
      const Array copy = Array::empty(ids.shape(), kInt64, "pinned");
      check_cuda(
          cudaMemcpyAsync(copy.mutable_view().data(), ids.data(), 8 * ids.size(), cudaMemcpyDefault, stream.handle()));
      copies.emplace_back(copy, wanted);
    }
  }
  synchronize("cuda:0", stream);
  for (const auto& [copy, wanted] : copies) EXPECT_EQ(ids_of(copy), ids_of(wanted));
}

TEST(Parity, AggregatesHaveTheSameBits) {
  const Graph graph = skewed_graph(200, 5000);
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const Array rows = floats_as(random_values(200 * 40), dtype, {200, 40});
    for (const Reduce reduce : kReductions) {
      EXPECT_TRUE(bytes_of(spmm(graph.to("cuda:0"), rows.to("cuda:0"), {reduce})) ==
                  bytes_of(spmm(graph, rows, {reduce})))
          << dtype.name();
    }
  }
}

// Chunks have 64 edges here, and 32 parts merge into one. See src/ops/chunks.h.
TEST(Parity, HubsAtTheEdgeOfEachLevelOfMergingHaveTheSameBits) {
  Ids indptr{0};
  for (const int64_t degree : {63, 64, 65, 0, 1, 128, 2047, 2048, 2049, 0, 0, 65'537, 30, 4097, 65})
    indptr.push_back(indptr.back() + degree);
  const Graph graph = Graph::from_csc(indptr, random_ids(indptr.back(), 300), 300);
  const Graph on_device = graph.to("cuda:0");
  const Array rows = floats_as(random_values(300 * 4), kFloat32, {300, 4});
  const Array grad = slice(rows, 0, graph.num_nodes());
  for (const Reduce reduce : kReductions) {
    EXPECT_TRUE(bytes_of(spmm(on_device, rows.to("cuda:0"), {reduce})) == bytes_of(spmm(graph, rows, {reduce})));
    EXPECT_TRUE(bytes_of(spmm_rows_grad(on_device, rows.to("cuda:0"), grad.to("cuda:0"), {reduce})) ==
                bytes_of(spmm_rows_grad(graph, rows, grad, {reduce})));
  }
}

TEST(Parity, OperandsOnDifferentSidesAreAPlacementError) {
  const Graph graph = graph_of({0}, {1}, 2);
  const Array rows = make_table({2, 4});
  EXPECT_RAISES(PlacementError, spmm(graph, rows.to("cuda:0")), "graph is on cpu", "cuda:0");
  EXPECT_RAISES(PlacementError, spmm(graph.to("cuda:0"), rows), "graph is on cuda:0", "cpu");
  EXPECT_RAISES(PlacementError, spmm_into(graph, rows, rows.to("cuda:0").mutable_view()), "output is on cuda:0");
  const Array weight = floats_as({1}, kFloat32, {1});
  EXPECT_RAISES(PlacementError, spmm(graph.to("cuda:0"), rows.to("cuda:0"), {.weights = weight}), "weights are on cpu");
  EXPECT_RAISES(PlacementError, edge_softmax(graph, weight.to("cuda:0")), "scores are on cuda:0");
  EXPECT_RAISES(PlacementError, readout(Segments::from_ids(Ids{0, 0}), rows.to("cuda:0")), "groups are on cpu");
  EXPECT_RAISES(PlacementError, batch_graphs(std::vector{graph, graph.to("cuda:0")}), "another graph is on cuda:0");
  EXPECT_RAISES(PlacementError, knn(rows.to("cuda:0"), rows, 1), "x is on cuda:0", "y are on cpu");
  EXPECT_RAISES(PlacementError,
                sparse_bmm(reshaped(Ids{0, 0, 0}, {3, 1}), weight, {1, 1, 2}, reshaped(rows, {1, 2, 4}).to("cuda:0")),
                "indices are on cpu");
  EXPECT_RAISES(PlacementError, sample(graph.to("cuda:0"), Ids{1}, {{1}, 0, {.weights = weight}}),
                "weights are on cpu");
  EXPECT_RAISES(PlacementError, sample(graph, Ids{1}, {{1}, 0, {.weights = weight.to("cuda:0")}}),
                "weights are on cuda:0");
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
  EXPECT_TRUE(epoch("pinned", MemoryFeature::create(table.to("cuda:0"))) == expected);
  EXPECT_TRUE(epoch("cpu", GpuCache::create(memory, "20%", {.policy = Policy::kLru})) == expected);
  EXPECT_TRUE(epoch("cuda:0", GpuCache::create(MemoryFeature::create(table.to("pinned")), "20%",
                                               {.policy = Policy::kLru})) == expected);
}

}  // namespace
}  // namespace featcache::test
