// Vectors of the elements of quantised rows. Highway includes this once per instruction set.
#if defined(FEATCACHE_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEATCACHE_CODES_INL_H
#undef FEATCACHE_CODES_INL_H
#else
#define FEATCACHE_CODES_INL_H
#endif

#include <hwy/highway.h>

#include "runtime/codes.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// One quantised row, as vectors of float32 of this Tag. The row is aligned as a lease's are, and no byte
/// outside it is read.
template <class Element, class Tag>
class CodeLanes {
 public:
  static constexpr Codec kCodec = Element::kCodec;

  /// Positions count from `first`. For a vector of int4, it and they must be even.
  HWY_INLINE CodeLanes(const std::byte* row, int64_t first) : codes_(address(row, first)), starts_odd_(first & 1) {
    if constexpr (has_scale(kCodec)) {
      // Read one by one, each is a single broadcast from memory.
      scale_ = hn::Set(Tag(), reinterpret_cast<const RowScale*>(row)->scale);
      offset_ = hn::Set(Tag(), reinterpret_cast<const RowScale*>(row)->offset);
    }
  }

  /// The byte with that element.
  static HWY_INLINE const uint8_t* address(const std::byte* row, int64_t position) {
    return reinterpret_cast<const uint8_t*>(row) + codes_offset(kCodec) +
           (kCodec == Codec::kInt4 ? position >> 1 : position);
  }

  HWY_INLINE hn::Vec<Tag> operator[](int64_t at) const {
    if constexpr (kCodec == Codec::kFloat8) {
      return decode_float8(bytes_at(at));
    } else if constexpr (kCodec == Codec::kInt8) {
      return scaled(bytes_at(at));
    } else if constexpr (kLanes == 16) {
      // A vector holds all 16 values that the row can have, and a look-up in it is one instruction.
      const auto values = scaled(hn::Iota(Integers(), 0));
      return hn::TableLookupLanes(values, hn::IndicesFromVec(Tag(), nibbles_at(at)));
    } else {
      return scaled(nibbles_at(at));
    }
  }

 private:
  using Integers = hn::RebindToSigned<Tag>;
  static constexpr size_t kLanes = hn::MaxLanes(Tag());

  [[nodiscard]] HWY_INLINE hn::Vec<Tag> scaled(hn::Vec<Integers> codes) const {
    return hn::MulAdd(scale_, hn::ConvertTo(Tag(), codes), offset_);
  }

  [[nodiscard]] HWY_INLINE hn::Vec<Integers> bytes_at(int64_t at) const {
    return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint8_t, Tag>(), codes_ + at));
  }

  /// Each lane gets the 32 bits that hold its code, and shifts that down.
  [[nodiscard]] HWY_INLINE hn::Vec<Integers> nibbles_at(int64_t at) const {
    const hn::RebindToUnsigned<Tag> tag;
    if constexpr (kLanes == 1) {
      const int64_t place = at + starts_odd_;
      return hn::Set(Integers(), codes_[place >> 1] >> (place & 1) * 4 & 15);
    } else {
      const auto word_at = [&](int64_t byte) HWY_ATTR {
        uint32_t word = 0;
        memcpy(&word, codes_ + byte, HWY_MIN(kLanes / 2, sizeof word));
        return hn::Set(tag, word);
      };
      auto words = word_at(at >> 1);
      if constexpr (kLanes == 16) words = hn::IfThenElse(hn::FirstN(tag, 8), words, word_at((at >> 1) + 4));
      const auto shifts = hn::ShiftLeft<2>(hn::And(hn::Iota(tag, 0), hn::Set(tag, 7)));
      return hn::BitCast(Integers(), hn::And(words >> shifts, hn::Set(tag, 15)));
    }
  }

  /// As `from_float8`.
  static HWY_INLINE hn::Vec<Tag> decode_float8(hn::Vec<Integers> bits) {
    const Integers tag;
    const auto magnitude = hn::And(bits, hn::Set(tag, 0x7f));
    const auto normal = hn::Add(hn::ShiftLeft<20>(magnitude), hn::Set(tag, 120 << 23));
    const auto subnormal = hn::BitCast(tag, hn::Mul(hn::ConvertTo(Tag(), magnitude), hn::Set(Tag(), 0x1p-9F)));
    auto wide = hn::IfThenElse(hn::Lt(magnitude, hn::Set(tag, 8)), subnormal, normal);
    wide = hn::IfThenElse(hn::Eq(magnitude, hn::Set(tag, 0x7f)), hn::Set(tag, 0x7fc00000), wide);
    return hn::BitCast(Tag(), hn::Or(wide, hn::ShiftLeft<31>(hn::ShiftRight<7>(bits))));
  }

  const uint8_t* codes_;
  int64_t starts_odd_;
  hn::Vec<Tag> scale_ = hn::Zero(Tag());
  hn::Vec<Tag> offset_ = hn::Zero(Tag());
};

/// Whether vectors of these elements start only at even positions.
template <class Element>
inline constexpr bool kComesInPairs = std::is_same_v<Element, Code<Codec::kInt4>>;

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
