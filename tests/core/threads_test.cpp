#include "core/threads.h"

#include <atomic>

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

TEST(Threads, TheCountMustBePositive) { EXPECT_RAISES(ValueError, set_num_threads(0), "1 to"); }

}  // namespace
}  // namespace featcache::test
