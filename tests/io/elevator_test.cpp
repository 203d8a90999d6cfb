#include "io/elevator.h"

#include <algorithm>

#include "support/tables.h"

namespace featcache::test {
namespace {

using ByteRanges = std::vector<std::pair<int64_t, int64_t>>;

class Planning : public testing::Test {
 protected:
  /// Returns the request's number in `finished_`.
  int add(const Ids& ids) {
    const int number = requests_++;
    elevator_.add(std::make_shared<RowRequest>(
        kGeometry, ids, RowMap::strided(row_, 0),
        [this, number](const std::exception_ptr& error) { (error ? failed_ : finished_).push_back(number); }));
    return number;
  }

  /// Plans and completes up to `limit` reads.
  ByteRanges run(size_t limit = SIZE_MAX, const std::exception_ptr& error = nullptr) {
    ByteRanges reads;
    for (Extent extent; reads.size() < limit && !elevator_.empty();) {
      elevator_.plan_next(extent);
      if (!extent.parts.empty()) reads.emplace_back(extent.offset, extent.bytes);
      for (const Extent::Part& part : extent.parts)
        EXPECT_TRUE(part.offset >= extent.offset && part.offset + part.bytes <= extent.wanted_end);
      extent.settle(error ? 0 : extent.bytes, error);
    }
    return reads;
  }

  static constexpr ReadGeometry kGeometry{
      .data_offset = 128, .row_bytes = 512, .alignment = 512, .max_read_bytes = 8192, .merge_gap_bytes = 1024};
  std::byte row_[512] = {};
  Elevator elevator_{kGeometry};
  int requests_ = 0;
  std::vector<int> finished_;
  std::vector<int> failed_;
};

TEST_F(Planning, SortsAlignsAndMergesUpToTheGapAndTheLargestRead) {
  add({100, 0, 4, 0, 9, 100});
  EXPECT_EQ(run(), (ByteRanges{{0, 3072}, {4608, 1024}, {51'200, 1024}}));
  add(ids_from(0, 20));
  EXPECT_EQ(run(), (ByteRanges{{0, 8192}, {7680, 3072}}));
  EXPECT_EQ(finished_, (std::vector{0, 1}));
}

TEST_F(Planning, ALaterRequestJoinsAtTheCursorAndSharesReads) {
  add({100, 200, 300});
  EXPECT_EQ(run(1).size(), 1);
  add({50, 201, 300});
  EXPECT_EQ(run(), (ByteRanges{{102'400, 1536}, {153'600, 1024}, {25'600, 1024}}));
  EXPECT_EQ(finished_, (std::vector{0, 1}));
}

TEST_F(Planning, RequestsAheadOfTheCursorCannotHoldUpAnOlderOneForEver) {
  add({1000, 1010});
  run(1);
  const int behind = add({0});
  for (int64_t i = 0; i < 100; ++i) {
    add({1020 + 10 * i});
    run(1);
  }
  EXPECT_EQ(std::ranges::count(finished_, behind), 1);
}

TEST_F(Planning, AFailedRequestIsReadNoFurther) {
  add({0, 100, 200});
  add({300});
  run(1, std::make_exception_ptr(IoError("bad block")));
  EXPECT_EQ(run(), (ByteRanges{{153'600, 1024}}));
  EXPECT_EQ(failed_, std::vector{0});
  EXPECT_EQ(finished_, std::vector{1});
}

TEST_F(Planning, CancellingFailsAllThatIsLeft) {
  add({0, 100});
  run(1);
  add({5});
  elevator_.fail_all(std::make_exception_ptr(IoError("closed")));
  EXPECT_TRUE(run().empty());
  EXPECT_THAT(failed_, testing::UnorderedElementsAre(0, 1));
}

}  // namespace
}  // namespace featcache::test
