#include "base/threads.h"

#include <atomic>
#include <numeric>

#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(ParallelFor, VisitsEveryIndexOnceEvenWhenNested) {
  std::vector<std::atomic<int>> visits(100 * 33);
  parallel_for(100, 7, [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer) {
      parallel_for(33, 4, [&](int64_t first, int64_t last) {
        for (int64_t inner = first; inner < last; ++inner) ++visits[outer * 33 + inner];
      });
    }
  });
  for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
}

TEST(ParallelFor, RethrowsTheErrorOfTheEarliestRange) {
  const auto fail_from_forty = [](int64_t begin, int64_t) {
    if (begin >= 40) throw ValueError("range " + std::to_string(begin));
  };
  EXPECT_RAISES(ValueError, parallel_for(1000, 10, fail_from_forty), "range 40");
}

TEST(ParallelFor, FollowsEachRangeUpInOrder) {
  const int before = num_threads();
  set_num_threads(5);
  for (const int64_t count : {0, 1, 7, 10'000}) {
    Ids made(count, -1);
    Ids followed;
    parallel_for(
        count, 7, [&](int64_t begin, int64_t end) { std::iota(made.begin() + begin, made.begin() + end, begin); },
        [&](int64_t begin, int64_t end) { followed.insert(followed.end(), made.begin() + begin, made.begin() + end); });
    EXPECT_EQ(followed, ids_from(0, count));
  }
  set_num_threads(before);
}

TEST(ParallelFor, FollowsNothingUpFromARangeThatFailed) {
  int64_t followed = 0;
  const auto fail_at_forty = [](int64_t begin, int64_t) {
    if (begin == 40) throw ValueError("forty");
  };
  EXPECT_RAISES(ValueError, parallel_for(1000, 10, fail_at_forty, [&](int64_t, int64_t end) { followed = end; }),
                "forty");
  EXPECT_EQ(followed, 40);
}

TEST(Threads, TheCountMustBePositive) { EXPECT_RAISES(ValueError, set_num_threads(0), "1 to"); }

}  // namespace
}  // namespace featcache::test
