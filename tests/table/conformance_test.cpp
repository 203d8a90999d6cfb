// What every tier, and every stack of tiers, must do.
#include <algorithm>
#include <cstring>
#include <list>
#include <thread>

#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"
#include "support/table_kinds.h"

namespace featcache::test {
namespace {

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<Feature> serve(const Array& table) {
    return stacks_.emplace_back(GetParam(), table, Stack::Access::kReadOnly).take_top();
  }

  static Array table_of(const Shape& shape, DType dtype = kFloat32) { return table_for(GetParam(), shape, dtype); }

  const Array table_ = table_of({1000, 6});

 private:
  std::list<Stack> stacks_;
};

/// Through each of the five ways to read.
void expect_serves(Feature& feature, const Array& table, const Array& ids) {
  const Ids expected = ids_of(ids);
  EXPECT_TRUE(are_rows(feature.read(ids), table, expected));
  EXPECT_TRUE(are_rows(feature.acquire(ids), table, expected));
  EXPECT_TRUE(are_rows(feature.read_async(ids).wait(), table, expected));
  EXPECT_TRUE(are_rows(feature.acquire_async(ids).on({}), table, expected));
  const Array out = Array::empty(with_rows(ids.size(), feature.row_shape()), feature.dtype(), target());
  feature.read_into(ids, out.mutable_view());
  EXPECT_TRUE(are_rows(out, table, expected));
}

TEST_P(Conformance, DescribesItsTable) {
  const auto feature = serve(table_of({7, 2, 3}, kInt64));
  EXPECT_EQ(feature->num_rows(), 7);
  EXPECT_EQ(feature->row_shape(), (Shape{2, 3}));
  EXPECT_EQ(feature->codec(), codec_of(GetParam()));
  EXPECT_EQ(feature->dtype(), feature->codec() == Codec::kNone ? kInt64 : kFloat32);
  EXPECT_EQ(feature->read(Ids{0}).placement(), feature->placement().on_device() ? target() : Placement::cpu());
}

TEST_P(Conformance, ReadsTheWholeTable) { EXPECT_TRUE(are_rows(serve(table_)->read(), table_, ids_from(0, 1000))); }

TEST_P(Conformance, KeepsTheOrderAndRepeatsOfIdsOfEitherType) {
  const auto feature = serve(table_);
  for (const DType type : {kInt32, kInt64}) {
    expect_serves(*feature, table_, typed_ids({999, 0, 5, 5, 999, 4, 0, 5}, type));
    expect_serves(*feature, table_, typed_ids(random_ids(700, 1000, type.bytes), type).to(target()));
  }
  expect_serves(*feature, table_, Ids(1000, 321));
}

TEST_P(Conformance, ServesNoIds) {
  const auto feature = serve(table_);
  expect_serves(*feature, table_, Ids{});
  expect_serves(*feature, table_, Array(Ids{}).to(target()));
}

TEST_P(Conformance, ServesStridedAndReversedIds) {
  const auto feature = serve(table_);
  const Array ids = Array(random_ids(60, 1000)).to(target());
  expect_serves(*feature, table_, relaid(ids, 0, kInt64, {30}, {16}));
  expect_serves(*feature, table_, relaid(ids, 59 * 8, kInt64, {60}, {-8}));
  expect_serves(*feature, table_, relaid(ids, 8, kInt64, {9}, {0}));
}

TEST_P(Conformance, ServesEveryWidthInEveryDtype) {
  for (const DType dtype : {kUInt8, kFloat16, kFloat32, kInt64, DType{DType::Kind::kOpaque, 3}}) {
    for (const int64_t width : {1, 31, 33, 100, 1433}) {
      SCOPED_TRACE(dtype.name() + " x " + std::to_string(width));
      const Array table = table_of({40, width}, dtype);
      if (table.dtype() != dtype || !can_hold(GetParam(), table)) continue;
      const auto feature = serve(table);
      const Ids ids = random_ids(25, 40, width);
      EXPECT_TRUE(are_rows(feature->read(ids), table, ids));
      EXPECT_TRUE(are_rows(feature->acquire(ids), table, ids));
    }
  }
}

TEST_P(Conformance, ServesOddShapes) {
  for (const Shape& shape : {Shape{9}, Shape{9, 2, 3, 5}, Shape{9, 0}, Shape{1, 1}}) {
    const Array table = table_of(shape);
    if (can_hold(GetParam(), table)) expect_serves(*serve(table), table, random_ids(12, shape[0]));
  }
  const Array empty = table_of({0, 4});
  const auto feature = serve(empty);
  EXPECT_TRUE(are_rows(feature->read(), empty, {}));
  EXPECT_RAISES(IndexError, feature->read(Ids{0}), "id 0", "0 rows");
}

TEST_P(Conformance, ServesRowsLongerThanOneDiskRead) {
  const Array table = table_of({4, 150'001});
  const Ids ids{3, 1, 3};
  EXPECT_TRUE(are_rows(serve(table)->read(ids), table, ids));
}

TEST_P(Conformance, ServesBatchesFarLargerThanACache) {
  const auto feature = serve(table_);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(are_rows(feature->acquire(ids_from(0, 1000)), table_, ids_from(0, 1000)));
    const Ids ids = random_ids(5000, 1000, round);
    EXPECT_TRUE(are_rows(feature->read(ids), table_, ids));
  }
}

TEST_P(Conformance, RejectsIdsOutOfRangeAndStaysUsable) {
  const auto feature = serve(table_);
  for (const Placement where : {Placement::cpu(), target()}) {
    for (const int64_t bad : {int64_t{-1}, int64_t{1000}, (int64_t{1} << 32) + 1, INT64_MIN}) {
      const Array ids = Array(Ids{3, bad, 4}).to(where);
      const std::string id = "id " + std::to_string(bad);
      EXPECT_RAISES(IndexError, feature->read(ids), id, "1000 rows");
      EXPECT_RAISES(IndexError, feature->acquire(ids), id, "1000 rows");
      EXPECT_RAISES(IndexError, feature->read_async(ids).wait(), id, "1000 rows");
    }
  }
  expect_serves(*feature, table_, Ids{3, 4, 999});
}

TEST_P(Conformance, RejectsIdsAndOutputsOfTheWrongForm) {
  const auto feature = serve(table_);
  const Ids ids{1, 2};
  EXPECT_RAISES(ValueError, feature->read(std::vector<float>{1}), "int32 or int64", "float32");
  EXPECT_RAISES(ValueError, feature->read(reshaped(ids, {1, 2})), "one dimension");
  EXPECT_RAISES(ValueError, feature->read_into(ids, Array::empty({3, 6}, kFloat32).mutable_view()), "(3, 6)", "(2, 6)");
  EXPECT_RAISES(ValueError, feature->read_into(ids, Array::empty({2, 6}, kInt32).mutable_view()), "int32");
  const Array out = Array::empty({6, 2}, kFloat32);
  EXPECT_RAISES(ValueError, feature->read_into(ids, relaid(out, 0, kFloat32, {2, 6}, {4, 8}).mutable_view()), "packed");
}

TEST_P(Conformance, WritesOnlyItsColumnsOfAWiderOutput) {
  const Array table = table_of({200, 8});
  const auto feature = serve(table);
  const Ids ids = random_ids(50, 200);
  for (const Placement where : {Placement::cpu(), target(), target()}) {
    const Array before = make_table({50, 11}, kFloat32, 1);
    const Array wide = Array::copy_of(before, where);
    const Array columns = relaid(wide, 4, kFloat32, {50, 8}, {44, 4});
    feature->read_into(ids, columns.mutable_view());
    std::string expected = bytes_of(before);
    for (int i = 0; i < 50; ++i) std::memcpy(&expected[44 * i + 4], rows_of(table)[ids[i]], 32);
    EXPECT_TRUE(bytes_of(wide) == expected);
  }
}

TEST_P(Conformance, LeasedRowsAreAlignedAndOutliveOtherReadsAndTheFeature) {
  const Array table = table_of({1000, codec_of(GetParam()) == Codec::kInt8 ? 8 : 16});  // Multiples of 16 bytes.
  auto feature = serve(table);
  const Ids ids = random_ids(300, 1000);
  const RowLease lease = feature->acquire(ids);
  for (const int64_t address : ids_of(ArrayView(static_cast<const void*>(lease.addresses()), kInt64, {300})))
    EXPECT_EQ(address % 16, 0);
  for (int round = 0; round < 6; ++round) static_cast<void>(feature->read(random_ids(1000, 1000, round + 1)));
  EXPECT_TRUE(are_rows(lease, table, ids));
  feature.reset();
  EXPECT_TRUE(are_rows(lease, table, ids));
}

TEST_P(Conformance, OverlappingRequestsFinishInAnyOrderAndOutliveTheFeature) {
  auto feature = serve(table_);
  std::vector<Future<Array>> reads;
  std::vector<Future<RowLease>> leases;
  for (int i = 0; i < 8; ++i) {
    reads.push_back(feature->read_async(random_ids(200, 400, i)));
    leases.push_back(feature->acquire_async(random_ids(200, 400, i + 100)));
  }
  feature.reset();
  for (int i = 8; i-- > 0;) {
    EXPECT_TRUE(are_rows(leases[i].wait(), table_, random_ids(200, 400, i + 100)));
    EXPECT_TRUE(are_rows(reads[i].wait(), table_, random_ids(200, 400, i)));
    EXPECT_TRUE(reads[i].ready());
  }
}

TEST_P(Conformance, FuturesMayBeDroppedAtOnce) {
  auto feature = serve(table_);
  const auto start_and_drop = [&] {
    for (int i = 0; i < 5; ++i) {
      static_cast<void>(feature->read_async(Array(random_ids(300, 1000, i)).to(target())));
      static_cast<void>(feature->acquire_async(random_ids(300, 1000, i + 9)));
    }
  };
  start_and_drop();
  expect_serves(*feature, table_, random_ids(300, 1000, 3));
  start_and_drop();
  feature.reset();
}

TEST_P(Conformance, ServesManyThreadsAtOnce) {
  const auto feature = serve(table_);
  std::vector<std::jthread> threads(4);
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int round = 0; round < 5; ++round)
        expect_serves(*feature, table_, random_ids(100, 400, 10 * thread + round));
    });
  }
}

TEST_P(Conformance, CountsEachIdOnceAndPassesOnlyMissesDown) {
  const auto feature = serve(table_);
  for (int round = 0; round < 3; ++round) static_cast<void>(feature->read(random_ids(400, 600, round)));
  const std::vector<TierStats> tiers = feature->stats().tiers;
  ASSERT_EQ(std::ssize(tiers), std::ranges::count(GetParam(), '/') + 1);
  int64_t asked = 1200;
  for (const TierStats& tier : tiers) {
    EXPECT_EQ(tier.hits + tier.misses, asked) << tier.name;
    asked = tier.misses;
  }
  EXPECT_EQ(asked, 0);
}

INSTANTIATE_TEST_SUITE_P(Stacks, Conformance, testing::ValuesIn(stacks_under_test()), stack_name);
INSTANTIATE_TEST_SUITE_P(OtherFiles, Conformance, testing::ValuesIn(stacks_over_other_files()), stack_name);

}  // namespace
}  // namespace featcache::test
