#include <cmath>

#include "runtime/arrays.h"
#include "support/placed.h"
#include "support/table_kinds.h"

namespace featcache::test {
namespace {

class Propagate : public testing::Test {
 protected:
  TempFolder folder_;
  const std::filesystem::path out_ = folder_ / "out.npy";
  Dice dice_{3};
};

TEST_F(Propagate, EqualsSpmmForEveryReductionAndDtypeInAnyMemory) {
  EdgeList edges = EdgeList::random(dice_, 700, 900, 5000);
  std::fill_n(edges.dst.begin(), 600, 450);  // A hub, whose edges are in every stretch.
  for (const DType dtype : kFloatTypes) {
    // Their sums are exact, so the order of additions does not show.
    const Array rows = floats_as(dice_.coarse(700 * 2 * 20), dtype, {700, 2, 20});
    const Array weights = floats_as(dice_.coarse(5000 * 2), kFloat32, {5000, 2});
    const auto feature = DiskFeature::open(folder_.save(rows));
    const Graph graph = edges.graph(Placement::cpu(), dtype.bytes == 2 ? kInt32 : kInt64);
    for (const Reduce reduce : kReductions) {
      for (const char* memory : {"64KiB", "1GiB"}) {
        SCOPED_TRACE(dtype.name() + " in " + memory);
        EXPECT_EQ(doubles_of(propagate(graph, feature, out_, {.reduce = reduce, .memory = memory})->read()),
                  doubles_of(spmm(graph, rows, {reduce})));
        const DType wide = dtype == kFloat64 ? kFloat64 : kFloat32;
        const Array weighted = propagate(graph, feature, out_, {reduce, weights, wide, memory})->read();
        EXPECT_EQ(weighted.dtype(), wide);
        EXPECT_EQ(doubles_of(weighted), doubles_of(spmm(graph, rows, {reduce, weights, wide})));
      }
    }
  }
}

TEST_F(Propagate, TakesAnyFeatureAndAGraphOnAnyDevice) {
  const Graph graph = EdgeList::random(dice_, 600, 600, 3000).graph(Placement::cpu());
  const Array weights = floats_as(dice_.coarse(3000), kFloat32, {3000});
  const PropagateOptions options{.reduce = Reduce::kMax, .weights = weights.to(target()), .memory = "64KiB"};
  for (const std::string kind : kFileKinds) {
    const Array table = table_for(codec_of(kind) == Codec::kNone ? "int8" : kind, {600, 33});
    const Values expected = doubles_of(spmm(graph, table, {Reduce::kMax, weights}));
    const auto cache = make_cache(save_as(kind, table, folder_).open(), "20%");
    EXPECT_EQ(doubles_of(propagate(graph.to(target()), cache, out_, options)->read()), expected) << kind;
    EXPECT_EQ(cache->cached_ids().size(), 0) << "a pass would push out the rows that are worth keeping";
    EXPECT_EQ(doubles_of(propagate(graph, MemoryFeature::create(table.to(target())), out_, options)->read()), expected);
  }
}

TEST_F(Propagate, ReadsTheTableOnceForEachShareOfTheResultAndOnlyTheRowsThatItNeeds) {
  constexpr int64_t kNodes = 4000;
  constexpr int64_t kBytes = kNodes * 512;
  const auto feature = DiskFeature::open(folder_.save(floats_as(dice_.coarse(kNodes * 128), kFloat32, {kNodes, 128})));
  const auto passes = [&](const Graph& graph, int64_t memory) {
    const int64_t before = feature->stats().tiers[0].hits;
    propagate(graph, feature, out_, {.memory = memory});
    return static_cast<double>(feature->stats().tiers[0].hits - before) / kNodes;
  };
  const Graph dense = graph_of(random_ids(40 * kNodes, kNodes, 1), random_ids(40 * kNodes, kNodes, 2), kNodes);
  for (const int64_t shares : {1, 2, 5}) EXPECT_LE(passes(dense, kBytes / shares), 2 * shares);
  EXPECT_LE(passes(dense, 2 * kBytes), 1);
  EXPECT_LT(passes(graph_of(ids_from(0, kNodes), ids_from(0, kNodes), kNodes), kBytes / 5), 1.01);
}

TEST_F(Propagate, KeepsNanAndInfinityAndServesEmptyGraphsAndUpdates) {
  const Array rows = floats_as({1, NAN, -HUGE_VAL}, kFloat32, {3});
  const auto feature = DiskFeature::open(folder_.save(rows), {.updates = folder_ / "updates"});
  const Graph graph = graph_of({0, 1, 2}, {0, 0, 1}, 3);
  for (const Reduce reduce : kReductions) {
    const Values result = doubles_of(propagate(graph, feature, out_, {reduce})->read());
    EXPECT_THAT(result, testing::ElementsAre(testing::IsNan(), -HUGE_VAL, 0));
  }
  feature->update(Ids{1}, std::vector<float>{5});
  EXPECT_EQ(doubles_of(propagate(graph, feature, out_)->read())[0], 6);
  EXPECT_EQ(doubles_of(propagate(graph_of({}, {}, 3), feature, out_, {Reduce::kMin})->read()), Values(3));
  EXPECT_EQ(propagate(Graph(), MemoryFeature::create(make_table({0, 4})), out_)->read().shape(), (Shape{0, 4}));
  EXPECT_EQ(propagate(graph, MemoryFeature::create(make_table({3, 0})), out_)->read().shape(), (Shape{3, 0}));
}

TEST_F(Propagate, RefusesWhatDoesNotFitAndLeavesNoFile) {
  const std::filesystem::path file = folder_.save(make_table({3, 2}));
  const auto feature = DiskFeature::open(file);
  const Graph graph = graph_of({0, 1}, {1, 2}, 3);
  EXPECT_RAISES(ValueError, propagate(graph_of({0}, {1}, 4), feature, out_), "4 sources", "3 rows");
  EXPECT_RAISES(ValueError, propagate(graph, feature, out_, {.weights = make_table({3})}), "2 edges");
  EXPECT_RAISES(ValueError, propagate(graph, feature, out_, {.dtype = kFloat16}), "must be float32");
  EXPECT_RAISES(ValueError, propagate(graph, feature, out_, {.memory = 10}), "at least 64 KiB");
  EXPECT_RAISES(ValueError, propagate(graph, MemoryFeature::create(make_table({3}, kInt32)), out_), "int32");
  EXPECT_RAISES(ValueError, propagate(graph, KvFeature::open(folder_ / "kv", {Shape{2}, kFloat32}), out_),
                "no row count");
  EXPECT_RAISES(ValueError, propagate(graph, feature, file), "would be lost");
  EXPECT_RAISES(ValueError, quantize(feature, file, Codec::kInt8), "would be lost");
  EXPECT_RAISES(ValueError, quantize(feature, out_, Codec::kNone), "kInt8");
  EXPECT_FALSE(std::filesystem::exists(out_));
}

}  // namespace
}  // namespace featcache::test
