// The 16-bit floating-point formats. Arithmetic on them is done in double and rounded once.
#pragma once

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>

namespace ptxsim {

template <int kFractionBits>
struct SmallFloat {
  static constexpr int kMinExponent = 2 - (1 << (14 - kFractionBits));
  static constexpr uint16_t kSign = 0x8000;
  static constexpr uint16_t kNan = 0x7fff;
  static constexpr uint16_t kInfinity = kNan >> kFractionBits << kFractionBits;

  static double widen(uint16_t bits) {
    const int magnitude = bits & ~kSign;
    double value = magnitude == kInfinity ? HUGE_VAL : NAN;
    if (magnitude < kInfinity) {
      const int binade = std::max(magnitude >> kFractionBits, 1) - 1;
      value = (magnitude - (binade << kFractionBits)) * power_of_two(binade + kMinExponent - kFractionBits);
    }
    return bits & kSign ? -value : value;
  }

  /// Rounds in the calling thread's rounding mode.
  static uint16_t narrow(double value) {
    if (std::isnan(value)) return kNan;
    const uint16_t sign = std::signbit(value) ? kSign : 0;
    if (std::isinf(value)) return sign | kInfinity;

    const int exponent = std::max(int(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023, kMinExponent);
    const int significand = std::abs(int(std::nearbyint(value * power_of_two(kFractionBits - exponent))));
    const int magnitude = ((exponent - kMinExponent) << kFractionBits) + significand;
    if (magnitude < kInfinity) return sign | magnitude;

    const int mode = std::fegetround();
    const bool overflows = mode == FE_TONEAREST || mode == (sign ? FE_DOWNWARD : FE_UPWARD);
    return sign | (overflows ? kInfinity : kInfinity - 1);
  }

 private:
  static double power_of_two(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }
};

using Half = SmallFloat<10>;
using BFloat = SmallFloat<7>;

}  // namespace ptxsim
