// What updates do, through every tier and every stack of tiers.
#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class Updating : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kRows = 200;

  Array new_rows(int64_t count) { return make_table({count, 6}, kFloat32, ++seed_); }

  void update(Feature& tier, const Ids& ids) {
    const Array values = new_rows(std::ssize(ids));
    tier.update(ids, values);
    apply_to(expected_, ids, values);
  }

  /// From the top down, so that the caches serve what they held.
  void expect_every_tier_current() {
    for (auto tier = stack_.tiers().rbegin(); tier != stack_.tiers().rend(); ++tier) {
      EXPECT_TRUE(are_rows((*tier)->read(all_), expected_, all_)) << (*tier)->stats().tiers[0].name;
    }
  }

  [[nodiscard]] bool has_row_count() const { return top()->num_rows() != Feature::kNoRowCount; }
  [[nodiscard]] const std::shared_ptr<Feature>& top() const { return stack_.top(); }

  const Ids all_ = ids_from(0, kRows);
  const Array expected_ = make_table({kRows, 6});
  Stack stack_{GetParam(), expected_, Stack::Access::kUpdatable};
  uint64_t seed_ = 0;
};

TEST_P(Updating, ReadsSeeAnUpdateThroughWhicheverTierItWasMade) {
  for (const auto& tier : stack_.tiers()) {
    expect_every_tier_current();
    update(*tier, random_ids(70, kRows, seed_));
    EXPECT_TRUE(are_rows(top()->acquire(all_), expected_, all_));
  }
  top()->update(Ids{}, new_rows(0));
  top()->flush();
  stack_.reopen();
  expect_every_tier_current();
}

TEST_P(Updating, TheLastOfRepeatedIdsWins) {
  expect_every_tier_current();
  update(*top(), Ids(1000, 7));
  update(*top(), random_ids(1000, 20));
  expect_every_tier_current();
}

TEST_P(Updating, AsyncUpdatesApplyInOrderAndEveryLaterReadSeesThem) {
  std::vector<Future<void>> updates;
  for (int round = 0; round < 10; ++round) {
    const Ids ids = random_ids(30, 40, round);
    const Array values = new_rows(30);
    for (const auto& tier : stack_.tiers()) updates.push_back(tier->update_async(ids, new_rows(30)));
    updates.push_back(top()->update_async(ids, values));
    apply_to(expected_, ids, values);
    const Future<Array> rows = top()->read_async(ids);
    const Future<RowLease> lease = top()->acquire_async(Array(ids).to(target()));
    EXPECT_TRUE(are_rows(top()->read(ids), expected_, ids));
    EXPECT_TRUE(are_rows(rows.wait(), expected_, ids));
    EXPECT_TRUE(are_rows(lease.wait(), expected_, ids));
  }
  for (const Future<void>& done : updates) EXPECT_TRUE(done.ready());
}

TEST_P(Updating, TakesIdsAndValuesOfAnyStrideWhereverTheyLie) {
  for (const Placement where : {Placement::cpu(), target()}) {
    for (const DType id_type : {kInt32, kInt64}) {
      expect_every_tier_current();
      const Array spaced = typed_ids(random_ids(40, kRows, ++seed_), id_type).to(where);
      const Array ids = relaid(spaced, 0, id_type, {20}, {2 * id_type.bytes});
      const Array wide = make_table({20, 13}, kFloat32, ++seed_).to(id_type == kInt32 ? where : target());
      const Array columns = relaid(wide, 4, kFloat32, {20, 6}, {52, 4});
      const Array every_second = relaid(wide, 0, kFloat32, {20, 6}, {52, 8});
      const Array upside_down = relaid(wide, 19 * 52, kFloat32, {20, 6}, {-52, 4});
      const Array broadcast = relaid(wide, 8, kFloat32, {20, 6}, {0, 4});
      for (const Array& values : {columns, every_second, upside_down, broadcast}) {
        top()->update(ids, values);
        apply_to(expected_, ids_of(ids), values);
        EXPECT_TRUE(are_rows(top()->read(ids), expected_, ids_of(ids)));
      }
    }
  }
  expect_every_tier_current();
}

TEST_P(Updating, ChangesOnlyItsRowsAtEveryWidthInEveryDtype) {
  const Ids all = ids_from(0, 8);
  const Ids alternate{0, 2, 4, 6};
  for (const DType dtype : {kUInt8, kFloat16, kFloat32, kInt64}) {
    for (const int64_t width : {0, 1, 31, 33, 100, 1433}) {
      if (width == 0 && dtype != kUInt8) continue;
      SCOPED_TRACE(dtype.name() + " x " + std::to_string(width));
      const Array table = make_table({8, width}, dtype);
      const Stack stack(GetParam(), table, Stack::Access::kUpdatable);
      EXPECT_TRUE(are_rows(stack.top()->read(all), table, all));
      const Array values = make_table({4, width}, dtype, 1);
      stack.top()->update(alternate, width % 2 == 0 ? values : values.to(target()));
      apply_to(table, alternate, values);
      EXPECT_TRUE(are_rows(stack.top()->read(all), table, all));
    }
  }
}

TEST_P(Updating, ARefusedUpdateChangesNothing) {
  expect_every_tier_current();
  const Ids ids{1, 2};
  EXPECT_RAISES(ValueError, top()->update(ids, make_table({2, 7})), "(2, 7)", "(2, 6)");
  EXPECT_RAISES(ValueError, top()->update(ids, make_table({2, 6}, kInt32)), "int32", "float32");
  EXPECT_RAISES(ValueError, top()->update_async(ids, new_rows(3)), "(3, 6)", "(2, 6)");
  EXPECT_RAISES(ValueError, top()->update(std::vector<float>{1, 2}, new_rows(2)), "int32", "float32");
  for (const int64_t bad : has_row_count() ? Ids{-1, kRows} : Ids{}) {
    for (const Placement where : {Placement::cpu(), target()}) {
      const Array some_bad = Array(Ids{3, bad, 4}).to(where);
      const std::string id = "id " + std::to_string(bad);
      EXPECT_RAISES(IndexError, top()->update(some_bad, new_rows(3)), id, "200 rows");
      EXPECT_RAISES(IndexError, top()->update_async(some_bad, new_rows(3)).wait(), id, "200 rows");
    }
  }
  top()->flush();
  expect_every_tier_current();
}

TEST_P(Updating, ALeaseKeepsItsRowsAndHoldsNoUpdateUp) {
  std::vector<std::pair<RowLease, Array>> held;
  for (int round = 0; round < 4; ++round) {
    held.emplace_back(top()->acquire(all_), Array::copy_of(expected_));
    update(*top(), all_);
    expect_every_tier_current();
  }
  for (const auto& [lease, then] : held) EXPECT_TRUE(are_rows(lease, then, all_));
  held.clear();
  update(*top(), all_);
  expect_every_tier_current();
}

TEST_P(Updating, ReplacesTheWholeTable) {
  expect_every_tier_current();
  const Array values = new_rows(kRows);
  if (!has_row_count()) {
    EXPECT_RAISES(ValueError, top()->update(values), "no row count");
    return;
  }
  EXPECT_RAISES(ValueError, top()->update(new_rows(kRows - 1)), "(199, 6)", "(200, 6)");
  top()->update(values.to(target()));
  apply_to(expected_, all_, values);
  expect_every_tier_current();
}

TEST_P(Updating, DroppingFuturesAndTiersLosesNoUpdate) {
  for (int round = 0; round < 8; ++round) {
    const Ids ids = random_ids(50, kRows, round);
    const Array values = new_rows(50);
    static_cast<void>(top()->update_async(Array(ids).to(target()), values.to(target())));
    static_cast<void>(top()->read_async(ids));
    static_cast<void>(top()->acquire_async(ids));
    apply_to(expected_, ids, values);
  }
  stack_.reopen();
  expect_every_tier_current();
}

TEST_P(Updating, TheCallerMayReuseItsArraysOnceTheFutureIsReady) {
  expect_every_tier_current();
  for (const Placement where : {target(), target().on_device() ? Placement::pinned() : Placement::cpu()}) {
    const auto owner = std::make_shared<Array>(new_rows(kRows).to(where));
    apply_to(expected_, all_, *owner);
    top()->update_async(all_, Array::borrow(*owner, owner)).wait();
    EXPECT_EQ(owner.use_count(), 1);
    copy_array(new_rows(kRows), owner->mutable_view(), {});
    expect_every_tier_current();
  }
}

TEST_P(Updating, AClosedTableRefusesReadsAndUpdatesButKeepsItsLeases) {
  const RowLease lease = top()->acquire(all_);
  const Array before = Array::copy_of(expected_);
  const Array values = new_rows(kRows);
  const Future<void> last = top()->update_async(all_, values);
  apply_to(expected_, all_, values);
  top()->close();
  EXPECT_TRUE(last.ready());
  for (const auto& tier : stack_.tiers()) {
    EXPECT_RAISES(ValueError, tier->read(all_), "closed");
    EXPECT_RAISES(ValueError, tier->acquire_async(all_), "closed");
    EXPECT_RAISES(ValueError, tier->update(all_, values), "closed");
    tier->flush();
    tier->close();
  }
  EXPECT_TRUE(are_rows(lease, before, all_));
  stack_.reopen();
  expect_every_tier_current();
}

INSTANTIATE_TEST_SUITE_P(Stacks, Updating, testing::ValuesIn(updatable_stacks()), stack_name);

TEST(MemoryUpdates, AreWrittenIntoTheArrayEvenFromAViewOfIt) {
  const Array original = make_table({50, 4});
  const Array table = Array::copy_of(original, target());
  const auto feature = MemoryFeature::create(table);
  Ids reversed = ids_from(0, 50);
  std::ranges::reverse(reversed);
  feature->update(reversed, table);
  EXPECT_TRUE(are_rows(table, original, reversed));
}

TEST(MemoryUpdates, DoNotTearALongRowThatIsBeingRead) {
  constexpr int64_t kBytes = 1 << 20;
  const auto filled = [](int value) { return reshaped(std::vector<uint8_t>(kBytes, value), {1, kBytes}); };
  const std::array rows{filled(0), filled(1)};
  const auto feature = MemoryFeature::create(Array::copy_of(rows[0]));
  for (int round = 1; round < 100; ++round) {
    const Future<Array> reading = feature->read_async(Ids(4, 0));
    feature->update(Ids{0}, rows[round % 2]);
    const std::string bytes = bytes_of(reading.wait());
    for (int64_t at = 0; at < 4 * kBytes; at += kBytes)
      ASSERT_EQ(bytes.substr(at, kBytes).find(static_cast<char>(bytes[at] ^ 1)), std::string::npos);
  }
}

TEST(MemoryUpdates, NeedAnArrayWhoseRowsCanBeWritten) {
  const Array table = make_table({5, 4}).to(target());
  const Array row = make_table({1, 4});
  EXPECT_RAISES(ValueError, MemoryFeature::create(Array::borrow(table))->update(Ids{0}, row), "read-only");
  EXPECT_RAISES(ValueError, MemoryFeature::create(relaid(table, 0, kFloat32, {5, 4}, {0, 4}))->update(Ids{0}, row),
                "overlap");
}

}  // namespace
}  // namespace featcache::test
