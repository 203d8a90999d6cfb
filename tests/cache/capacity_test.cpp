#include "cache/cache_layout.h"
#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(Capacity, ReadsSizesAndShares) {
  const std::pair<const char*, int64_t> cases[] = {{"0", 0},
                                                   {"512", 512},
                                                   {"512B", 512},
                                                   {"8GiB", int64_t{8} << 30},
                                                   {"1.5GB", 1'500'000'000},
                                                   {"512M", 512 << 20},
                                                   {"2 kib", 2048},
                                                   {" 1kB ", 1000},
                                                   {"1e3", 1000},
                                                   {"10%", 500},
                                                   {"0.5 %", 25},
                                                   {"200%", 10'000}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(Capacity(text).bytes(5000), bytes) << text;
  EXPECT_EQ(Capacity(int64_t{5} << 40).bytes(0), int64_t{5} << 40);
  EXPECT_GT(Capacity("1e300").bytes(0), 0);
}

TEST(Capacity, RefusesAnythingElse) {
  for (const char* text :
       {"", "GiB", "-1", "-5%", "1,5GB", "10 apples", "1GiBs", "nan", "inf", "10%%", "0x10", "1e999"}) {
    EXPECT_RAISES(ValueError, Capacity(text), "is not a capacity", "8GiB") << text;
  }
  EXPECT_RAISES(ValueError, Capacity(-3), "-3");
}

TEST(CacheLayout, FitsEveryBudgetWhateverTheTable) {
  for (uint64_t seed = 0; seed < 20'000; ++seed) {
    const auto draw = [&](uint64_t number, int bits) {
      return static_cast<int64_t>(random_word(seed, number) >> (63 - random_word(seed, number + 9) % bits));
    };
    const int64_t budget = draw(0, 62);
    const int64_t rows = draw(1, 40);
    const int32_t ways = seed % 2 == 0 ? 16 : 32;
    const CacheLayout layout =
        CacheLayout::plan(budget, {seed % 7 == 0 ? -1 : rows, draw(2, 22), seed % 5 < 2, seed % 11 < 6}, ways,
                          seed % 3 == 0 ? Policy::kLru : Policy::kLfu);
    ASSERT_LE(layout.total_bytes(), budget);
    ASSERT_LE(layout.slots(), INT32_MAX);
    ASSERT_LE(layout.ways, ways);
    if (layout.sets == 0) continue;
    const Home home = layout.home(random_word(seed, 3));
    ASSERT_TRUE(in_range(home.set, layout.sets) && home.tag != kEmptyTag);
    ASSERT_LT(home.counter, std::max(layout.counters_per_set, 1));
  }
}

}  // namespace
}  // namespace featcache::test
