// The elements of quantised rows, one at a time, on the host and on a device. featcache/codec.h has the layouts.
#pragma once

#include "featcache/codec.h"
#include "runtime/floats.h"

namespace featcache {

/// The start of a row of int8 or int4 codes. The encoder keeps 16 significant bits of the scale, so its product with a
/// code is exact. An element therefore has the same bits whether or not a machine fuses the multiplication and the
/// addition.
struct alignas(8) RowScale {
  float scale;
  float offset;
};

FEATCACHE_HOST_DEVICE constexpr bool has_scale(Codec codec) { return codec == Codec::kInt8 || codec == Codec::kInt4; }

/// Where the codes start in their row.
FEATCACHE_HOST_DEVICE constexpr int64_t codes_offset(Codec codec) { return has_scale(codec) ? sizeof(RowScale) : 0; }
FEATCACHE_HOST_DEVICE constexpr int code_bits(Codec codec) { return codec == Codec::kInt4 ? 4 : 8; }

/// The size of a row of `width` elements.
constexpr int64_t coded_row_bytes(Codec codec, int64_t width) {
  const int64_t code_bytes = codec == Codec::kInt4 ? ceil_div(width, 2) : width;
  return has_scale(codec) ? codes_offset(codec) + round_up(code_bytes, alignof(RowScale)) : code_bytes;
}

/// Values from here on would round to NaN, as e4m3 has no infinity. Its largest is 448.
inline constexpr float kFloat8Limit = 464;

FEATCACHE_HOST_DEVICE inline float from_float8(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fU;
  const uint32_t wide = magnitude == 0x7fU ? 0x7fc00000U
                        : magnitude >= 8   ? (magnitude << 20) + (120U << 23)
                                           : same_bits<uint32_t>(static_cast<float>(magnitude) * 0x1p-9F);
  return same_bits<float>(wide | (bits & 0x80U) << 24);
}

/// Rounds to nearest even. The magnitude must be below kFloat8Limit.
inline uint8_t to_float8(float value) {
  const uint32_t sign = same_bits<uint32_t>(value) >> 24 & 0x80U;
  const uint32_t magnitude = same_bits<uint32_t>(value) & 0x7fffffffU;
  // Floats next to 2^14 are as far apart as the subnormal codes, so the addition does the rounding.
  if (magnitude < (127U - 6) << 23) return sign | (same_bits<uint32_t>(same_bits<float>(magnitude) + 0x1p14F) & 0xfU);
  return sign | (magnitude - (120U << 23) + 0x7ffffU + (magnitude >> 20 & 1)) >> 20;
}

/// Stands for the type of a quantised row's elements, in kernels that are written for any.
template <Codec kOwnCodec>
struct Code {
  static constexpr Codec kCodec = kOwnCodec;
};

template <class Element>
concept IsCode = requires { Element::kCodec; };

/// Calls `visit` with the Code of a codec that is not kNone.
template <class Visit>
void with_code(Codec codec, const Visit& visit) {
  if (codec == Codec::kInt8) return visit(Code<Codec::kInt8>());
  if (codec == Codec::kInt4) return visit(Code<Codec::kInt4>());
  visit(Code<Codec::kFloat8>());
}

}  // namespace featcache
