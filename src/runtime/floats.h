// The four float types, read and written one at a time, on the host and on a device.
#pragma once

#include <cfloat>
#include <cstdint>
#include <cstring>

#include "runtime/row_map.h"

namespace featcache {

enum class FloatType { kFloat16, kBFloat16, kFloat32, kFloat64 };

FEATCACHE_HOST_DEVICE constexpr int64_t size_of(FloatType type) {
  return type == FloatType::kFloat64 ? 8 : type == FloatType::kFloat32 ? 4 : 2;
}

/// The type in which values of `type` are added up.
constexpr FloatType sum_type(FloatType type) { return type == FloatType::kFloat64 ? type : FloatType::kFloat32; }

/// Calls `visit` with a zero of the `sum_type`.
template <class Visit>
decltype(auto) with_sum_type(FloatType type, const Visit& visit) {
  return type == FloatType::kFloat64 ? visit(double{}) : visit(float{});
}

/// std::bit_cast, which devices lack.
template <class To, class From>
FEATCACHE_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

FEATCACHE_HOST_DEVICE inline float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t wide = magnitude >= 0x7c00U   ? magnitude << 13 | 0x7f800000U
                        : magnitude >= 0x0400U ? (magnitude << 13) + (112U << 23)
                                               : same_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return same_bits<float>(wide | (bits & 0x8000U) << 16);
}

/// Rounds to nearest even, as does `to_bfloat16`.
FEATCACHE_HOST_DEVICE inline uint16_t to_float16(float value) {
  const uint32_t sign = same_bits<uint32_t>(value) >> 16 & 0x8000U;
  const uint32_t magnitude = same_bits<uint32_t>(value) & 0x7fffffffU;
  if (magnitude >= (127U + 16) << 23) return sign | (magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U);
  // Floats next to 0.5 are as far apart as the subnormal halves, so the addition does the rounding.
  if (magnitude < (127U - 14) << 23) return sign | (same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5F) & 0x7ffU);
  return sign | (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1)) >> 13;
}

FEATCACHE_HOST_DEVICE inline uint16_t to_bfloat16(float value) {
  const auto bits = same_bits<uint32_t>(value);
  return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1)) >> 16;
}

/// Finite, and not negative.
FEATCACHE_HOST_DEVICE inline bool is_weight(double value) { return value >= 0 && value <= DBL_MAX; }

/// Packed rows of floats whose type is known at run time.
struct FloatTable {
  std::byte* data = nullptr;
  int64_t stride = 0;
  FloatType type = FloatType::kFloat32;
  /// If set, row i of the table is row order[i] of the memory.
  IdSpan order = {};

  [[nodiscard]] FEATCACHE_HOST_DEVICE std::byte* row(int64_t number) const {
    return data + order.or_position(number) * stride;
  }

  template <class T = double>
  [[nodiscard]] FEATCACHE_HOST_DEVICE T load(int64_t number, int64_t column = 0) const {
    const std::byte* from = row(number);
    if (type == FloatType::kFloat32) return static_cast<T>(reinterpret_cast<const float*>(from)[column]);
    if (type == FloatType::kFloat64) return static_cast<T>(reinterpret_cast<const double*>(from)[column]);
    const uint16_t bits = reinterpret_cast<const uint16_t*>(from)[column];
    return type == FloatType::kFloat16 ? from_float16(bits) : same_bits<float>(uint32_t{bits} << 16);
  }

  template <class T>
  FEATCACHE_HOST_DEVICE void store(int64_t number, int64_t column, T value) const {
    std::byte* to = row(number);
    if (type == FloatType::kFloat64) {
      reinterpret_cast<double*>(to)[column] = value;
    } else if (const auto single = static_cast<float>(value); type == FloatType::kFloat32) {
      reinterpret_cast<float*>(to)[column] = single;
    } else {
      reinterpret_cast<uint16_t*>(to)[column] = type == FloatType::kFloat16 ? to_float16(single) : to_bfloat16(single);
    }
  }
};

}  // namespace featcache
