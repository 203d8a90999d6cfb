// A thread's share of a quantised row.
#pragma once

#include <type_traits>

#include "runtime/codes.h"

namespace featcache {

/// kCount neighbouring elements as they are stored, with their row's scale. They stay that small while their loads are
/// in flight, and are decoded one by one as they are used.
template <class Element, int kCount>
struct CodeWord {
  static constexpr Codec kCodec = Element::kCodec;
  static constexpr int kBits = code_bits(kCodec);
  static constexpr int kBytes = (kCount * kBits + 7) / 8;
  static_assert(kBytes <= 8);

  /// The row lies in global memory, aligned as a lease's rows are, and kCount divides its width.
  __device__ static CodeWord load(const std::byte* row, int64_t word) {
    __builtin_assume(__isGlobal(row));
    CodeWord loaded = {};
    if constexpr (has_scale(kCodec)) loaded.own = *reinterpret_cast<const RowScale*>(row);
    const std::byte* codes = row + codes_offset(kCodec);
    if constexpr (kCount * kBits == 4) {
      loaded.bits[0] = static_cast<uint32_t>(codes[word / 2]) >> word % 2 * 4;
    } else if constexpr (kBytes == 8) {
      const uint2 both = reinterpret_cast<const uint2*>(codes)[word];
      loaded.bits[0] = both.x;
      loaded.bits[1] = both.y;
    } else {
      using Piece = std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>;
      loaded.bits[0] = reinterpret_cast<const Piece*>(codes)[word];
    }
    return loaded;
  }

  __device__ float operator[](int position) const {
    const uint32_t code = bits[position * kBits / 32] >> position * kBits % 32 & ((1U << kBits) - 1);
    if constexpr (has_scale(kCodec)) {
      // A conversion instruction has a fraction of an addition's throughput, so the code is made a mantissa instead.
      return fmaf(own.scale, same_bits<float>(0x4b000000U | code) - 0x1p23F, own.offset);
    } else {
      return from_float8(code);
    }
  }

  RowScale own;
  uint32_t bits[(kBytes + 3) / 4];
};

}  // namespace featcache
