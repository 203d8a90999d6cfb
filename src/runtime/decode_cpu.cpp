#include <algorithm>

#include "base/threads.h"
#include "runtime/coding.h"

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/decode_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "runtime/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {

/// Decodes the whole vectors from `at` on, and returns the position after them.
template <class Element, class Tag>
HWY_INLINE int64_t decode_vectors(Tag tag, const std::byte* row, int64_t at, int64_t width, float* out) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  const CodeLanes<Element, Tag> lanes(row, 0);
  for (; at + kLanes <= width; at += kLanes) hn::StoreU(lanes[at], tag, out + at);
  return at;
}

void decode_row_range(const RowDecoding decoding, int64_t begin, int64_t end) {
  constexpr int64_t kRowsAhead = 8;
  const int64_t prefetched_bytes = std::min<int64_t>(coded_row_bytes(decoding.codec, decoding.width), 512);
  with_code(decoding.codec, [&]<class Element>(Element) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const std::byte* ahead = decoding.from[std::min(row + kRowsAhead, end - 1)];
      for (int64_t at = 0; at < prefetched_bytes; at += 64) __builtin_prefetch(ahead + at);
      const std::byte* from = decoding.from[row];
      auto* to = reinterpret_cast<float*>(decoding.to[row]);
      int64_t at = decode_vectors<Element>(hn::ScalableTag<float>(), from, 0, decoding.width, to);
      if (at == decoding.width) continue;
      at = decode_vectors<Element>(hn::CappedTag<float, 4>(), from, at, decoding.width, to);
      decode_vectors<Element>(hn::CappedTag<float, 1>(), from, at, decoding.width, to);
    }
  });
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(decode_row_range);

void decode_rows(const RowDecoding& decoding) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 16;
  if (decoding.width == 0) return;
  parallel_for(decoding.count, kElementsPerTask / decoding.width,
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(decode_row_range)(decoding, begin, end); });
}

}  // namespace featcache
#endif
