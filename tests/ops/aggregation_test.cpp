// Weights, extremes and gradients of SpMM.
#include <cmath>
#include <thread>

#include "runtime/arrays.h"
#include "support/placed.h"

namespace featcache::test {
namespace {

struct Setting {
  Reduce reduce;
  DType dtype;
  DType result_dtype;
  int64_t heads;
  int64_t head_width;
  /// Nothing for no weights.
  std::optional<DType> weight_dtype;
};

/// The result and both gradients. Coarse values tie often, so this also holds the tie rule.
void expect_like_reference(Dice& dice, const EdgeList& edges, const Setting& setting) {
  const auto& [reduce, dtype, result_dtype, heads, head_width, weight_dtype] = setting;
  SCOPED_TRACE(testing::Message() << "reduce " << static_cast<int>(reduce) << ", " << dtype.name() << " to "
                                  << result_dtype.name() << ", " << heads << " x " << head_width << ", " << edges.size()
                                  << " edges");
  const int64_t width = heads * head_width;
  const Values rows = dice.coarse(edges.sources * width);
  const Values grad = dice.coarse(edges.nodes * width);
  const int64_t weight_heads = dice.one_of({int64_t{1}, heads, heads});
  const Values weights = dice.coarse(weight_dtype ? edges.size() * weight_heads : 0);
  const Aggregated expected = aggregate(edges, rows, width, weights, weight_heads, reduce, grad);

  const Graph graph = edges.graph(target(), dice.one_of({kInt32, kInt64}));
  const Array x = placed_floats(rows, dtype, {edges.sources, heads, head_width});
  const Array g = placed_floats(grad, result_dtype, {edges.nodes, heads, head_width});
  const Array w =
      placed_floats(weights, weight_dtype.value_or(kFloat32), {weight_dtype ? edges.size() : 0, weight_heads});
  SpmmOptions options{.reduce = reduce, .dtype = result_dtype};
  if (weight_dtype) options.weights = w;
  const double slack = reduce == Reduce::kMean ? sum_slack(dtype) : 0;

  const Array out = spmm(graph, x, options);
  EXPECT_EQ(out.dtype(), result_dtype);
  EXPECT_EQ(out.shape(), g.shape());
  EXPECT_TRUE(are_close(out, expected.out));
  const Array rows_grad = spmm_rows_grad(graph, x, g, options);
  EXPECT_EQ(rows_grad.shape(), x.shape());
  EXPECT_TRUE(are_close(rows_grad, expected.rows_grad, slack));
  if (!weight_dtype) return;
  const Array weights_grad = spmm_weights_grad(graph, x, g, options);
  EXPECT_EQ(weights_grad.shape(), w.shape());
  EXPECT_EQ(weights_grad.dtype(), w.dtype());
  EXPECT_TRUE(are_close(weights_grad, expected.weights_grad, slack));
}

/// The reference gets a graph in which each edge has a source of its own.
TEST(Aggregation, PerEdgeRowsAreReducedInTheOrderOfTheEdgesNumbers) {
  Dice dice(5);
  for (const Reduce reduce : kReductions) {
    for (const int64_t count : {0, 60, 900}) {
      SCOPED_TRACE(testing::Message() << "reduce " << static_cast<int>(reduce) << ", " << count << " edges");
      const int64_t width = dice.one_of({int64_t{1}, int64_t{8}, int64_t{37}});
      EdgeList edges = EdgeList::random(dice, 9, 7, count);
      const Graph graph = edges.graph(target(), dice.one_of({kInt32, kInt64}));
      edges.src = ids_from(0, count);
      edges.sources = count;
      const Values rows = dice.coarse(count * width);
      const Values grad = dice.coarse(7 * width);
      const Values weights = dice.coarse(count == 60 ? count : 0);
      const Aggregated expected = aggregate(edges, rows, width, weights, 1, reduce, grad);

      const Array x = placed_floats(rows, kFloat32, {count, width});
      const Array g = placed_floats(grad, kFloat32, {7, width});
      SpmmOptions options{.reduce = reduce, .per_edge = true};
      if (!weights.empty()) options.weights = placed_floats(weights, kFloat32, {count});
      const double slack = reduce == Reduce::kMean ? sum_slack(kFloat32) : 0;
      EXPECT_TRUE(are_close(spmm(graph, x, options), expected.out));
      EXPECT_TRUE(are_close(spmm(graph, MemoryFeature::create(x)->acquire(edges.src), options), expected.out));
      EXPECT_TRUE(are_close(spmm_rows_grad(graph, x, g, options), expected.rows_grad, slack));
      if (weights.empty()) continue;
      EXPECT_TRUE(are_close(spmm_weights_grad(graph, x, g, options), expected.weights_grad, slack));
      EXPECT_RAISES(ValueError, spmm(graph, g, options), "60", "edges");
    }
  }
}

TEST(Aggregation, ResultsAndGradientsEqualTheReferenceOnRandomShapes) {
  Dice dice(1);
  for (const Reduce reduce : kReductions) {
    for (const DType dtype : kFloatTypes) {
      for (const int64_t head_width : {1, 3, 4, 6, 8, 17, 32, 72, 150}) {
        const EdgeList edges = EdgeList::random(dice, dice.between(1, 12), dice.between(1, 12), dice.between(0, 60));
        const auto weight_dtype =
            dice.one_of<std::optional<DType>>({std::nullopt, dtype, kFloat32, kFloat64, kBFloat16});
        const DType result_dtype = dtype.bytes == 2 ? dice.one_of({dtype, kFloat32}) : dtype;
        expect_like_reference(dice, edges, {reduce, dtype, result_dtype, dice.between(1, 3), head_width, weight_dtype});
      }
    }
  }
}

TEST(Aggregation, HubsAmongDestinationsAndSourcesAreRight) {
  Dice dice(2);
  const EdgeList edges = EdgeList::with_degrees(dice, 3, {512, 0, 1024, 3, 511, 512, 1500, 0, 1, 1077});
  for (const Reduce reduce : kReductions) {
    expect_like_reference(dice, edges, {reduce, kFloat16, kFloat16, 2, 4, kFloat32});
    expect_like_reference(dice, edges, {reduce, kFloat64, kFloat64, 1, 9, std::nullopt});
  }
}

TEST(Aggregation, TheExtremeOfAHubIsFoundWhereverItLies) {
  // Column c has its extreme at one edge, among the single edges at either end or in a run of either level.
  constexpr int64_t kDegree = 70'000;
  const Ids places{0, 504, 505, 32'760, 32'761, 50'000, 65'529, 69'624, 69'625, kDegree - 1};
  const int64_t width = std::ssize(places);
  Ids sources(7 + kDegree, width);
  Values rows((width + 1) * width, -0.5);
  for (int64_t column = 0; column < width; ++column) {
    sources[7 + places[column]] = column;
    rows[column * width + column] = -0.25;
  }
  const Graph graph = Graph::from_csc(Ids{0, 7, 7 + kDegree}, sources, width + 1).to(target());
  const Array x = placed_floats(rows, kFloat32, {width + 1, width});
  Values only_hub(width, 0);
  only_hub.resize(2 * width, 1);
  Values expected = rows;
  for (double& value : expected) value = value == -0.25 ? 1 : 0;
  EXPECT_TRUE(
      are_close(spmm_rows_grad(graph, x, placed_floats(only_hub, kFloat32, {2, width}), {Reduce::kMax}), expected));
}

TEST(Aggregation, AHubWithRunsOfEveryLevelIsRight) {
  constexpr int64_t kDegree = (1 << 21) + (1 << 15) + 700;
  std::vector<int32_t> sources(kDegree);
  for (int64_t edge = 0; edge < kDegree; edge += 1000) sources[edge] = 1;
  const Graph graph = Graph::from_csc(Ids{0, kDegree}, sources, 2).to(target());
  const int64_t ones = kDegree / 1000 + 1;
  EXPECT_TRUE(
      are_close(spmm(graph, placed_floats({1, 3}, kFloat32, {2, 1})), {static_cast<double>(kDegree + 2 * ones)}));
}

TEST(Aggregation, AHubIsDividedAlikeHoweverItsGraphWasMade) {
  const Graph hub = graph_of(ids_from(0, 3000), Ids(3000, 0), 3000).to(target());
  const Array rows = placed_floats(random_values(3000 * 16), kFloat32, {3000, 16});
  for (const Graph& graph :
       {hub, sample(hub, Ids{0}, {{-1}}).blocks[0], add_self_loops(hub), batch_graphs({&hub, 1}).graph})
    EXPECT_TRUE(bytes_of(spmm(graph, rows)) ==
                bytes_of(spmm(Graph::from_csc(graph.indptr(), graph.indices(), 3000), rows)));
}

TEST(Aggregation, RepeatsBitForBitAtAnyThreadCount) {
  Dice dice(3);
  const EdgeList edges = EdgeList::random(dice, 30, 20, 12'000);
  const Array x = placed_floats(random_values(30 * 16), kFloat32, {30, 2, 8});
  const Array g = placed_floats(random_values(20 * 16, 1), kFloat32, {20, 2, 8});
  const Array w = placed_floats(random_values(12'000 * 2, 2), kFloat32, {12'000, 2});
  const auto bits = [&] {
    const Graph graph = edges.graph(target());
    const SpmmOptions options{Reduce::kMean, w};
    return bytes_of(spmm(graph, x, options)) + bytes_of(spmm_rows_grad(graph, {}, g, options)) +
           bytes_of(spmm_weights_grad(graph, x, g, options)) + bytes_of(edge_softmax(graph, w));
  };
  EXPECT_TRUE(with_threads(1, bits) == with_threads(5, bits));
}

TEST(Aggregation, ExtremesKeepInfinitiesAndNans) {
  const Graph graph = graph_of({0, 1, 2, 3, 3, 0, 4}, {0, 0, 0, 1, 1, 2, 2}, 5).to(target());
  for (const DType dtype : kFloatTypes) {
    for (const int64_t width : {1, 4, 16}) {
      const auto spread = [&](const Values& column) {
        Values values;
        for (const double value : column) values.insert(values.end(), width, value);
        return values;
      };
      const Array rows = placed_floats(spread({1, NAN, 2, -INFINITY, INFINITY}), dtype, {5, width});
      EXPECT_TRUE(are_close(spmm(graph, rows, {Reduce::kMax}), spread({NAN, -INFINITY, INFINITY, 0, 0})));
      EXPECT_TRUE(are_close(spmm(graph, rows, {Reduce::kMin}), spread({NAN, -INFINITY, 1, 0, 0})));
      // An infinite gradient reaches the winner alone.
      const Array grad = placed_floats(spread({1, 2, INFINITY, 4, 5}), dtype, {5, width});
      EXPECT_TRUE(are_close(spmm_rows_grad(graph, rows, grad, {Reduce::kMax}), spread({0, 1, 0, 2, INFINITY})));
    }
  }
}

TEST(Aggregation, NoEdgesGiveZerosWithNoSign) {
  const Graph graph = graph_of({}, {}, 2).to(target());
  const Array rows = placed_floats(Values(18, -1), kFloat32, {2, 9});
  const Array no_weights = placed_floats({}, kFloat32, {0});
  for (const Reduce reduce : kReductions) {
    EXPECT_EQ(bytes_of(spmm(graph, rows, {reduce, no_weights})), std::string(72, '\0'));
    EXPECT_EQ(bytes_of(spmm_rows_grad(graph, rows, rows, {reduce})), std::string(72, '\0'));
    EXPECT_EQ(spmm_weights_grad(graph, rows, rows, {reduce, no_weights}).shape(), Shape{0});
  }
}

TEST(Aggregation, ALeaseOfHalvesGivesFloat32AndTheSameGradientsAsAnArray) {
  Dice dice(4);
  const auto cache = make_cache(MemoryFeature::create(floats_as(dice.coarse(100 * 24), kFloat16, {100, 3, 8})), "30%");
  const Ids ids = random_ids(40, 100);
  const Graph graph = EdgeList::random(dice, 40, 10, 90).graph(target());
  const Array weights = placed_floats(dice.coarse(90 * 3), kFloat32, {90, 3, 1});
  const Array grad = placed_floats(dice.coarse(10 * 24), kFloat32, {10, 3, 8});
  const SpmmOptions options{Reduce::kMax, weights, kFloat32};
  const auto bits = [&](const Rows& rows) {
    return bytes_of(spmm(graph, rows, options)) + bytes_of(spmm_rows_grad(graph, rows, grad, options)) +
           bytes_of(spmm_weights_grad(graph, rows, grad, options)) + bytes_of(sddmm(graph, rows, grad));
  };
  EXPECT_TRUE(bits(cache->acquire(ids)) == bits(cache->read(ids)));
}

TEST(Aggregation, OperandsAndOutputsMayBeColumnSlices) {
  Dice dice(5);
  const EdgeList edges = EdgeList::with_degrees(dice, 6, {3, 0, 1, 2, 0, 0});
  const Graph graph = edges.graph(target());
  const Array wide = placed_floats(dice.coarse(6 * 40), kFloat32, {6, 40});
  const auto columns = [&](int64_t first, int64_t count) {
    return relaid(wide, 4 * first, kFloat32, {6, count}, {160, 4});
  };
  const Array rows = columns(1, 8);
  const Array grad = columns(9, 8);
  const Array weights = columns(17, 1);
  const Aggregated expected =
      aggregate(edges, doubles_of(rows), 8, doubles_of(weights), 1, Reduce::kMin, doubles_of(grad));
  const SpmmOptions options{Reduce::kMin, weights};
  spmm_into(graph, rows, columns(18, 8).mutable_view(), options);
  spmm_rows_grad_into(graph, rows, grad, columns(26, 8).mutable_view(), options);
  spmm_weights_grad_into(graph, rows, grad, columns(0, 1).mutable_view(), options);
  EXPECT_TRUE(are_close(columns(18, 8), expected.out));
  EXPECT_TRUE(are_close(columns(26, 8), expected.rows_grad));
  EXPECT_TRUE(are_close(columns(0, 1), expected.weights_grad));
  EXPECT_RAISES(ValueError, spmm_into(graph, rows, columns(10, 8).mutable_view(), options), "overlaps");
  EXPECT_RAISES(ValueError, spmm_weights_grad_into(graph, rows, grad, columns(16, 1).mutable_view(), options),
                "overlaps");
}

TEST(Aggregation, OptionsAndRowsKeepTemporariesAlive) {
  const Graph graph = graph_of({1, 0}, {0, 1}, 2).to(target());
  const SpmmOptions options{.weights = placed_floats({2, 3}, kFloat32, {2})};
  const Rows rows = placed_floats({5, 7}, kFloat32, {2});
  const Array in_their_place[] = {placed_floats({0, 0}, kFloat32, {2}), placed_floats({0, 0}, kFloat32, {2})};
  EXPECT_TRUE(are_close(spmm(graph, rows, options), {14, 15}));
}

TEST(Aggregation, ThreadsMayTransposeOneGraphAtOnce) {
  Dice dice(6);
  const EdgeList edges = EdgeList::random(dice, 50, 50, 2000);
  const Values grad = dice.coarse(50 * 4);
  const Values expected = aggregate(edges, grad, 4, {}, 1, Reduce::kSum, grad).rows_grad;
  const Graph graph = edges.graph(target());
  const Array g = placed_floats(grad, kFloat32, {50, 4});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([&, graph] { EXPECT_TRUE(are_close(spmm_rows_grad(graph, {}, g), expected)); });
}

TEST(Aggregation, RejectsArgumentsThatDoNotFit) {
  const Graph graph = graph_of({0, 2}, {1, 1}, 3).to(target());
  const auto zeros = [](const Shape& shape, DType dtype = kFloat32) {
    return placed_floats(Values(byte_size(shape, kUInt8)), dtype, shape);
  };
  const Array rows = zeros({3, 2, 4});
  EXPECT_RAISES(ValueError, spmm(graph, rows, {.weights = zeros({3})}), "2 edges", "3 rows");
  EXPECT_RAISES(ValueError, spmm(graph, rows, {.weights = zeros({2, 4})}), "(2, 4)", "do not fit");
  EXPECT_RAISES(ValueError, spmm(graph, rows, {.weights = placed_ids({1, 1})}), "weights", "int64");
  EXPECT_RAISES(ValueError, spmm(graph, rows, {.dtype = kFloat16}), "must be float32", "not float16");
  EXPECT_RAISES(ValueError, spmm(graph, zeros({3, 2}, kFloat16), {.dtype = kFloat64}), "or float32", "not float64");
  EXPECT_RAISES(ValueError, spmm(graph, {}), "rows are needed");
  EXPECT_RAISES(ValueError, spmm_rows_grad(graph, {}, rows, {Reduce::kMax}), "rows are needed");
  EXPECT_RAISES(ValueError, spmm_rows_grad(graph, {}, zeros({2, 4})), "3 destinations", "2 rows");
  EXPECT_RAISES(ValueError, spmm_rows_grad(graph, rows, zeros({3, 8})), "(3, 8)", "(3, 2, 4)");
  EXPECT_RAISES(ValueError, spmm_rows_grad(graph, rows, zeros({3, 2, 4}, kFloat64), {Reduce::kMax}), "float64",
                "float32");
  EXPECT_RAISES(ValueError, spmm_weights_grad(graph, rows, rows, {}), "needs the weights");
}

}  // namespace
}  // namespace featcache::test
