#include "runtime/floats.h"

#include <cmath>
#include <numeric>

#include "sampling/race.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

TEST(Floats, EveryHalfIsReadExactlyAndEveryMidpointRoundsToEven) {
  for (const FloatType type : {FloatType::kFloat16, FloatType::kBFloat16}) {
    const bool brain = type == FloatType::kBFloat16;
    const uint16_t infinity = brain ? 0x7f80 : 0x7c00;
    uint16_t cell = 0;
    const FloatTable table{reinterpret_cast<std::byte*>(&cell), 0, type};
    const auto value_of = [&](uint16_t bits) { return cell = bits, table.load<float>(0); };
    const auto bits_of = [&](float value) { return table.store(0, 0, value), cell; };
    std::vector<uint16_t> all(infinity);
    std::iota(all.begin(), all.end(), 0);
    const std::vector<double> expected = doubles_of(ArrayView(all.data(), brain ? kBFloat16 : kFloat16, {infinity}));
    for (const uint16_t bits : all) {
      ASSERT_EQ(value_of(bits), expected[bits]);
      ASSERT_EQ(bits_of(-value_of(bits)), bits | 0x8000);
      const double step =
          bits + 1 < infinity ? expected[bits + 1] - expected[bits] : expected[bits] - expected[bits - 1];
      const auto middle = static_cast<float>(expected[bits] + step / 2);
      ASSERT_EQ(bits_of(middle), bits + bits % 2);
      ASSERT_EQ(bits_of(std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(bits_of(std::nextafter(middle, INFINITY)), bits + 1);
    }
    EXPECT_EQ(value_of(bits_of(-INFINITY)), -INFINITY);
    EXPECT_TRUE(std::isnan(value_of(bits_of(same_bits<float>(0x7fffffff)))));
  }
}

TEST(Floats, TheSamplersLogarithmHasTenDigits) {
  for (uint64_t i = 0; i < 64'000; ++i) {
    for (const uint64_t word : {mix(i) >> i % 64, ~(mix(i) >> i % 64)})
      ASSERT_NEAR(exponential(word) / -std::log1p(-unit_interval(word)), 1, 1e-10);
  }
}

}  // namespace
}  // namespace featcache::test
