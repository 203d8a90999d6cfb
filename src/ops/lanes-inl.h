// Vectors of sums from and to memory of any float type. Highway includes this once per instruction set.
#if defined(FEATCACHE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEATCACHE_LANES_INL_H
#undef FEATCACHE_LANES_INL_H
#else
#define FEATCACHE_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "runtime/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Element>
using SumOf = std::conditional_t<std::is_same_v<Element, double>, double, float>;

/// Calls `visit` with a zero of Highway's type for the elements.
template <class Visit>
void with_element(FloatType type, const Visit& visit) {
  switch (type) {
    case FloatType::kFloat16: return visit(hwy::float16_t{});
    case FloatType::kBFloat16: return visit(hwy::bfloat16_t{});
    case FloatType::kFloat32: return visit(float{});
    case FloatType::kFloat64: return visit(double{});
  }
}

/// The same, or with the Code of quantised rows.
template <class Visit>
void with_element(FloatType type, Codec codec, const Visit& visit) {
  codec == Codec::kNone ? with_element(type, visit) : with_code(codec, visit);
}

/// Where the CPU has no instruction for them, Highway's conversions of float16 know no infinity or NaN.
template <class Tag, class Element>
inline constexpr bool kConvertsByLane =
    std::is_same_v<Element, hwy::float16_t> &&
    (hn::MaxLanes(Tag()) == 1 || (HWY_ARCH_X86 ? HWY_TARGET > HWY_AVX2 : HWY_TARGET == HWY_EMU128));

template <class Tag, class Element>
HWY_INLINE hn::Vec<Tag> load(Tag tag, const Element* from) {
  if constexpr (std::is_floating_point_v<Element>) {
    return hn::LoadU(tag, from);
  } else if constexpr (kConvertsByLane<Tag, Element>) {
    float lanes[hn::MaxLanes(Tag())];
    for (size_t i = 0; i < hn::MaxLanes(tag); ++i) lanes[i] = from_float16(same_bits<uint16_t>(from[i]));
    return hn::LoadU(tag, lanes);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Element, Tag>(), from));
  }
}

template <class Tag, class Element>
HWY_INLINE void store(Tag tag, hn::Vec<Tag> sum, Element* to) {
  if constexpr (std::is_floating_point_v<Element>) {
    hn::StoreU(sum, tag, to);
  } else if constexpr (kConvertsByLane<Tag, Element>) {
    float lanes[hn::MaxLanes(Tag())];
    hn::StoreU(sum, tag, lanes);
    for (size_t i = 0; i < hn::MaxLanes(tag); ++i) to[i] = same_bits<Element>(to_float16(lanes[i]));
  } else {
    if constexpr (std::is_same_v<Element, hwy::bfloat16_t>) {
      // Highway truncates, so round to nearest even first. A NaN's payload might carry into its sign.
      const hn::RebindToUnsigned<Tag> bit_tag;
      const auto bits = hn::BitCast(bit_tag, hn::IfThenElse(hn::Eq(sum, sum), sum, hn::Set(tag, __builtin_nanf(""))));
      const auto half = hn::Add(hn::Set(bit_tag, 0x7fff), hn::And(hn::ShiftRight<16>(bits), hn::Set(bit_tag, 1)));
      sum = hn::BitCast(tag, hn::And(hn::Add(bits, half), hn::Set(bit_tag, 0xffff0000U)));
    }
    const hn::Rebind<Element, Tag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, sum), narrow, to);
  }
}

/// One row of floats, with the interface of CodeLanes.
template <class Element, class Tag>
class FloatLanes {
 public:
  HWY_INLINE FloatLanes(const std::byte* row, int64_t first) : elements_(address(row, first)) {}

  static HWY_INLINE const Element* address(const std::byte* row, int64_t position) {
    return reinterpret_cast<const Element*>(row) + position;
  }
  HWY_INLINE hn::Vec<Tag> operator[](int64_t at) const { return load(Tag(), elements_ + at); }

 private:
  const Element* elements_;
};

template <class Element, class Tag>
using RowLanes = std::conditional_t<IsCode<Element>, CodeLanes<Element, Tag>, FloatLanes<Element, Tag>>;

/// Prefetches what RowLanes reads for kCount elements from `first` on.
template <class Element, int64_t kCount>
HWY_INLINE void prefetch_elements(const std::byte* row, int64_t first) {
  constexpr int64_t kLine = 64;
  const auto* start = reinterpret_cast<const char*>(RowLanes<Element, hn::ScalableTag<float>>::address(row, first));
  if constexpr (IsCode<Element>) {
    // Such rows start anywhere in a cache line, so their first and last bytes may each lie in one more.
    constexpr int64_t kBytes = ceil_div(kCount * code_bits(Element::kCodec), 8);
    if constexpr (has_scale(Element::kCodec)) __builtin_prefetch(row);
    HWY_UNROLL(4)
    for (int64_t at = 0; at < kBytes; at += kLine) __builtin_prefetch(start + at);
    __builtin_prefetch(start + kBytes - 1);
  } else {
    HWY_UNROLL(8)
    for (int64_t at = 0; at < kCount * int64_t{sizeof(Element)}; at += kLine) __builtin_prefetch(start + at);
  }
}

/// The lanes whose winner is this edge.
template <class Tag, class Id>
HWY_INLINE hn::Mask<Tag> won_by(Tag tag, const Id* winners, int64_t edge) {
  const hn::RebindToUnsigned<Tag> id_tag;
  return hn::RebindMask(tag, hn::Eq(hn::LoadU(id_tag, winners), hn::Set(id_tag, static_cast<Id>(edge))));
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
