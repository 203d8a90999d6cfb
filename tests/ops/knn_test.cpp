#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/npy.h"
#include "runtime/arrays.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

Array points_of(const Cloud& cloud, DType dtype = kFloat32) {
  return placed_floats(cloud.points, dtype, {std::ssize(cloud.points) / cloud.dimensions, cloud.dimensions});
}

testing::AssertionResult are_edges(const Array& pairs, const EdgeList& expected) {
  if (pairs.shape() != Shape{2, expected.size()} || pairs.dtype() != kInt64 || pairs.placement() != target())
    return testing::AssertionFailure() << shape_text(pairs.shape()) << " for " << expected.size() << " edges";
  const Ids ids = ids_of(pairs);
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (ids[i] != expected.src[i] || ids[expected.size() + i] != expected.dst[i]) {
      return testing::AssertionFailure() << "edge " << i << " is " << ids[i] << " -> " << ids[expected.size() + i]
                                         << ", and not " << expected.src[i] << " -> " << expected.dst[i];
    }
  }
  return testing::AssertionSuccess();
}

Cloud random_cloud(Dice& dice, int64_t count, int64_t dimensions, int64_t examples) {
  Cloud cloud{dice.coarse(count * dimensions), dimensions, random_ids(examples > 0 ? count : 0, examples, dice.word())};
  std::ranges::sort(cloud.batch);
  return cloud;
}

TEST(Knn, EqualsBruteForceOnRandomShapesWithTies) {
  Dice dice(31);
  for (const DType dtype : kFloatTypes) {
    for (const int64_t k : {0, 1, 5, 32, 33, 70, 500}) {
      const int64_t dimensions = dice.one_of({1, 2, 3, 19});
      const int64_t examples = dice.one_of({0, 0, 3, 40});
      SCOPED_TRACE(testing::Message() << dtype.name() << ", k " << k << ", " << dimensions << " dimensions, "
                                      << examples << " examples");
      const Cloud x = random_cloud(dice, dice.between(1, k > 60 ? 160 : 90), dimensions, examples);
      const Cloud y = random_cloud(dice, dice.between(1, 70), dimensions, examples);
      const Array batch_x = placed_ids(x.batch, dice.one_of({kInt32, kInt64}));
      const KnnOptions options = examples > 0 ? KnnOptions{batch_x, y.batch} : KnnOptions();
      EXPECT_TRUE(are_edges(knn(points_of(x, dtype), points_of(y, dtype), k, options),
                            brute_force_knn(x, y, k, Self::kOrdinary, dtype)));
      const bool loop = dice.between(0, 1) == 1;
      EXPECT_TRUE(are_edges(knn_graph(points_of(x, dtype), k, {options.batch_x, loop}),
                            brute_force_knn(x, x, k, loop ? Self::kFirst : Self::kNever, dtype)));
    }
  }
}

TEST(Knn, ExamplesLargeEnoughForATreeKeepTheTieRuleAndTheRounding) {
  Dice dice(32);
  Cloud grid = random_cloud(dice, 1100, 2, 2);
  EXPECT_TRUE(
      are_edges(knn_graph(points_of(grid), 9, {grid.batch}), brute_force_knn(grid, grid, 9, Self::kNever, kFloat32)));
  Cloud padded{random_values(400 * 3), 3};
  std::fill_n(padded.points.begin() + 300, 600, 0);
  EXPECT_TRUE(are_edges(knn_graph(points_of(padded), 4), brute_force_knn(padded, padded, 4, Self::kNever, kFloat32)));
  // Distances on this lattice are equal but for their rounding.
  for (const DType dtype : {kFloat32, kFloat64}) {
    Cloud lattice{Values(600 * 3), 3};
    for (double& value : lattice.points) value = 0.1 * static_cast<double>(dice.between(0, 9));
    EXPECT_TRUE(are_edges(knn_graph(points_of(lattice, dtype), 12, {.loop = true}),
                          brute_force_knn(lattice, lattice, 12, Self::kFirst, dtype)));
  }
}

TEST(Knn, DistancesThatOverflowOrVanishAreTies) {
  for (const double scale : {1e30, 1e-30}) {
    Cloud cloud{random_values(300), 1};
    for (double& value : cloud.points) value *= scale;
    EXPECT_TRUE(are_edges(knn_graph(points_of(cloud), 2), brute_force_knn(cloud, cloud, 2, Self::kNever, kFloat32)));
  }
}

TEST(Knn, CopiesOfOnePointAreNeverTheirOwnNeighbours) {
  const EdgeList edges = EdgeList::of(Graph::from_pairs(knn_graph(points_of({Values(10 * 3, 0.5), 3}), 3)));
  ASSERT_EQ(edges.size(), 30);
  for (int64_t centre = 0; centre < 10; ++centre) {
    Ids others{0, 1, 2, 3};
    std::erase(others, std::min<int64_t>(centre, 3));
    EXPECT_EQ(Ids(edges.src.begin() + 3 * centre, edges.src.begin() + 3 * centre + 3), others);
    EXPECT_EQ(edges.dst[3 * centre], centre);
  }
}

TEST(Knn, TheCosineOrdersByAngleWhateverTheLength) {
  // At 0, 10, 80, 100 and 180 degrees, and a zero, which counts as 90.
  Cloud x{{}, 2};
  for (const auto& [degrees, length] : {std::pair(100.0, 1e-30), {0, 5}, {180, 1}, {0, 0}, {10, 1e30}, {80, 0.1}})
    x.points.insert(x.points.end(), {length * std::cos(degrees * M_PI / 180), length * std::sin(degrees * M_PI / 180)});
  for (const DType dtype : {kFloat32, kFloat64}) {
    EXPECT_TRUE(are_edges(knn(points_of(x, dtype), points_of({{3, 0}, 2}, dtype), 6, {.cosine = true}),
                          {{1, 4, 5, 3, 0, 2}, Ids(6, 0)}));
  }

  const Cloud cloud{random_values(80 * 24), 24};
  Cloud unit = cloud;
  for (auto point = unit.points.begin(); point != unit.points.end(); point += 24) {
    const double length = std::sqrt(std::inner_product(point, point + 24, point, 0.0));
    std::for_each(point, point + 24, [&](double& value) { value /= length; });
  }
  EXPECT_TRUE(are_edges(knn_graph(points_of(cloud, kFloat64), 7, {.cosine = true}),
                        brute_force_knn(unit, unit, 7, Self::kNever, kFloat64)));
}

TEST(Knn, ItsResultIsAGraphToAggregateOver) {
  const Array x = points_of({{0, 10, 1, 11, 30}, 1});
  const Graph graph = Graph::from_pairs(knn(x, points_of({{0.4, 10.4}, 1}), 2), 2, 5);
  EXPECT_EQ(graph.placement(), target());
  EXPECT_TRUE(are_close(spmm(graph, x, {Reduce::kMean}), {0.5, 10.5}));
}

TEST(Knn, NoPointsGiveNoEdgesAndExampleIdsMayBeHuge) {
  const Array none = points_of({{}, 2});
  const Array some = points_of({{0, 0, 1, 1, 2, 2}, 2});
  EXPECT_TRUE(are_edges(knn(none, some, 3), {}));
  EXPECT_TRUE(are_edges(knn(some, none, 3), {}));
  EXPECT_TRUE(are_edges(knn_graph(none, 3), {}));
  EXPECT_TRUE(are_edges(knn_graph(some, INT64_MAX, {Ids{5, INT64_MAX, INT64_MAX}}), {{2, 1}, {1, 2}}));
  EXPECT_TRUE(are_edges(knn_graph(placed_floats({}, kFloat32, {3, 0}), 1), {{1, 0, 0}, {0, 1, 2}}));
}

TEST(Knn, RejectsBadArguments) {
  const Array x = points_of({{0, 0, 1, 1, 2, 2}, 2});
  EXPECT_RAISES(ValueError, knn_graph(x, -1), "k is -1");
  EXPECT_RAISES(ValueError, knn_graph(points_of({{0, 0, 1, NAN, INFINITY, 2}, 2}), 1), "point 1 of x", "NaN");
  EXPECT_RAISES(ValueError, knn(x, points_of({{0, -INFINITY}, 2}), 1, {.cosine = true}), "point 0 of y");
  EXPECT_RAISES(ValueError, knn_graph(reshaped(x, {6}), 1), "(N, D)", "(6)");
  EXPECT_RAISES(ValueError, knn_graph(reshaped(placed_ids({1, 2}), {2, 1}), 1), "int64");
  EXPECT_RAISES(ValueError, knn(x, reshaped(x, {2, 3}), 1), "(2, 3)", "(2, 2)");
  EXPECT_RAISES(ValueError, knn_graph(x, 1, {placed_ids({0, 1, 0})}), "ascend", "position 2");
  EXPECT_RAISES(ValueError, knn_graph(x, 1, {Ids{-1, 0, 0}}), "-1");
  EXPECT_RAISES(ValueError, knn_graph(x, 1, {Ids{0, 0}}), "3 points", "2 ids");
  EXPECT_RAISES(ValueError, knn(x, x, 1, {.batch_x = Ids{0, 0, 0}}), "both");
}

TEST(Knn, EqualsBruteForceOnTheBunny) {
  const std::filesystem::path path = real_data("files/bunny.npy");
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "there is no " << path;
  const Array points = load_npy(path);
  const Cloud bunny{doubles_of(points), 3};
  if (std::getenv("FEATCACHE_TEST_WHOLE_BUNNY") != nullptr) {
    EXPECT_TRUE(
        are_edges(knn_graph(points.to(target()), 16), brute_force_knn(bunny, bunny, 16, Self::kNever, points.dtype())));
    return;
  }
  const Array centres = relaid(points, 0, points.dtype(), {360, 3}, {100 * points.strides()[0], points.strides()[1]});
  EXPECT_TRUE(are_edges(knn(points.to(target()), centres.to(target()), 16),
                        brute_force_knn(bunny, {doubles_of(centres), 3}, 16, Self::kOrdinary, points.dtype())));
}

}  // namespace
}  // namespace featcache::test
