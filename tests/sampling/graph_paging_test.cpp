#include "sampling/graph_paging.h"

#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(GraphPaging, SinglePagesAreForAFewSamplesAndForGraphsThatDoNotFit) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  EXPECT_TRUE(GraphPaging::prefers_single_pages(kGiB, 176, 16 * kGiB));
  EXPECT_FALSE(GraphPaging::prefers_single_pages(kGiB, 100'000, 16 * kGiB));
  EXPECT_TRUE(GraphPaging::prefers_single_pages(12 * kGiB, 1'000'000'000, 16 * kGiB));
}

}  // namespace
}  // namespace featcache::test
