#include <cmath>

#include "runtime/arrays.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

/// The product with the graph's dense adjacency matrix, in double.
Values adjacency_product(const Graph& graph, const Array& rows, Reduce reduce) {
  const int64_t width = byte_size(row_shape_of(rows.shape()), kUInt8);
  return aggregate(EdgeList::of(graph), doubles_of(rows), width, {}, 1, reduce, Values(graph.num_nodes() * width)).out;
}

/// Sums of `random_rows` are exact in float32, so only the division and the conversion to the dtype round.
void expect_close(const Array& actual, const Values& expected) { EXPECT_TRUE(are_close(actual, expected)); }

/// Multiples of 2^-12 in [-1, 1].
Array random_rows(const Shape& shape, DType dtype = kFloat32) {
  std::vector<double> values = random_values(byte_size(shape, kUInt8));
  for (double& value : values) value = std::round(value * 4096) / 4096;
  return floats_as(values, dtype, shape);
}

TEST(Spmm, SumsAChainWithSelfLoops) {
  const Graph graph = graph_of({2, 3, 4, 0, 1, 2, 3, 4}, {1, 2, 3, 0, 1, 2, 3, 4}, 5);
  const Array rows = random_rows({5, 100});
  const Array out = spmm(graph.to(target()), rows.to(target()));
  EXPECT_EQ(out.shape(), (Shape{5, 100}));
  EXPECT_EQ(out.placement(), target());
  expect_close(out, adjacency_product(graph, rows, Reduce::kSum));
}

TEST(Spmm, EqualsTheDenseProductAtEveryWidthAndDtype) {
  for (const DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64}) {
    for (const int64_t width : {1, 3, 8, 31, 33, 100, 128, 602, 1433}) {
      SCOPED_TRACE(dtype.name() + " x " + std::to_string(width));
      const Graph graph = skewed_graph(20, 90, width % 2 == 0 ? kInt32 : kInt64, width);
      const Array rows = random_rows({20, width}, dtype);
      for (const Reduce reduce : {Reduce::kSum, Reduce::kMean}) {
        expect_close(spmm(graph.to(target()), rows.to(target()), {reduce}), adjacency_product(graph, rows, reduce));
      }
    }
  }
}

TEST(Spmm, RowsThatFitTheRegistersGiveTheBitsOfAllOthers) {
  const Array weights = floats_as(random_values(90), kFloat32, {90}).to(target());
  for (const int64_t width : {1, 2, 4, 8, 16, 32, 64, 128}) {
    const Array rows = floats_as(random_values(20 * width), kFloat32, {20, width}).to(target());
    for (const SpmmOptions& options :
         {SpmmOptions{}, {Reduce::kMean}, {Reduce::kSum, weights}, {Reduce::kMean, weights}}) {
      const auto product = [&](DType ids) {
        return bytes_of(spmm(skewed_graph(20, 90, ids).to(target()), rows, options));
      };
      EXPECT_EQ(product(kInt32), product(kInt64)) << width;
    }
  }
}

TEST(Spmm, HubsWhoseEdgesStartAndEndAnywhereAreRight) {
  Ids indptr{0};
  for (const int64_t degree : {512, 0, 1024, 3, 511, 512, 2000, 0, 0, 1, 1077})
    indptr.push_back(indptr.back() + degree);
  const Graph graph = Graph::from_csc(indptr, random_ids(indptr.back(), 40), 40);
  for (const DType dtype : {kFloat16, kFloat32, kFloat64}) {
    for (const int64_t width : {5, 136}) {
      const Array rows = random_rows({40, width}, dtype);
      expect_close(spmm(graph.to(target()), rows.to(target()), {Reduce::kMean}),
                   adjacency_product(graph, rows, Reduce::kMean));
    }
  }
}

TEST(Spmm, ALeaseGivesTheSameBitsAsAnArray) {
  const Array table = random_rows({3000, 4, 9});
  const auto cache = make_cache(MemoryFeature::create(table), "10%");
  const Graph graph = skewed_graph(3000, 30'000, kInt32).to(target());
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Sample batch = sample(graph, random_ids(200, 300), {{5, 5}, seed});
    const Array from_lease = spmm(batch.blocks[0], cache->acquire(batch.input_nodes), {Reduce::kMean});
    const Array from_array = spmm(batch.blocks[0], cache->read(batch.input_nodes), {Reduce::kMean});
    EXPECT_EQ(from_lease.shape(), (Shape{batch.blocks[0].num_nodes(), 4, 9}));
    EXPECT_TRUE(bytes_of(from_lease) == bytes_of(from_array));
  }
}

TEST(Spmm, NodesWithoutEdgesGiveZeros) {
  const Array rows = floats_as(std::vector<double>(3 * 20, NAN), kFloat32, {3, 20}).to(target());
  EXPECT_EQ(doubles_of(spmm(graph_of({}, {}, 3).to(target()), rows, {Reduce::kMean})), std::vector<double>(60));
  const std::vector<double> mean = doubles_of(spmm(graph_of({0}, {1}, 3).to(target()), rows, {Reduce::kMean}));
  for (size_t i = 0; i < mean.size(); ++i) EXPECT_TRUE(i / 20 == 1 ? std::isnan(mean[i]) : mean[i] == 0);
  EXPECT_EQ(spmm(Graph().to(target()), Array::empty({0, 4}, kFloat32, target())).shape(), (Shape{0, 4}));
  EXPECT_EQ(spmm(graph_of({0}, {1}, 3).to(target()), Array::empty({3, 0}, kFloat32, target())).shape(), (Shape{3, 0}));
}

TEST(Spmm, HalfTypesAreAddedUpInFloat32) {
  // In either half type, adding ones gets stuck at 2,048 or sooner.
  const Graph hub = graph_of(Ids(4096, 0), Ids(4096, 0), 1).to(target());
  for (const DType dtype : {kFloat16, kBFloat16}) {
    EXPECT_EQ(doubles_of(spmm(hub, floats_as(std::vector<double>(17, 1), dtype, {1, 17}).to(target()))),
              std::vector<double>(17, 4096));
  }
}

TEST(Spmm, ReadsAndWritesColumnSlicesOfOneArray) {
  const Graph graph = skewed_graph(30, 200);
  const Array wide = Array::copy_of(random_rows({30, 35}), target());
  const Array left = relaid(wide, 4, kFloat32, {30, 16}, {140, 4});
  const Array right = relaid(wide, 68, kFloat32, {30, 16}, {140, 4});
  const Array before = Array::copy_of(left);
  spmm_into(graph.to(target()), left, right.mutable_view());
  expect_close(right, adjacency_product(graph, before, Reduce::kSum));
  EXPECT_TRUE(bytes_of(left) == bytes_of(before));
  EXPECT_RAISES(ValueError,
                spmm_into(graph.to(target()), left, relaid(right, -4, kFloat32, {30, 16}, {140, 4}).mutable_view()),
                "overlaps");
}

TEST(Spmm, RejectsArgumentsThatDoNotFit) {
  const Graph graph = graph_of({0}, {1}, 3).to(target());
  const Array rows = random_rows({3, 4}).to(target());
  EXPECT_RAISES(ValueError, spmm(graph, slice(rows, 0, 2)), "3 sources", "have 2");
  EXPECT_RAISES(ValueError, spmm(graph, Array::empty({3, 4}, kInt32, target())), "int32");
  EXPECT_RAISES(ValueError, spmm(graph, relaid(rows, 0, kFloat32, {3, 4}, {4, 12})), "packed");
  EXPECT_RAISES(ValueError, spmm(graph, relaid(rows, 1, kFloat32, {3, 2}, {})), "aligned");
  EXPECT_RAISES(ValueError, spmm(graph, relaid(rows, 0, kFloat32, {}, {})), "shape ()");
  EXPECT_RAISES(ValueError, spmm_into(graph, rows, Array::empty({3, 5}, kFloat32, target()).mutable_view()), "(3, 5)");
}

}  // namespace
}  // namespace featcache::test
