#include <algorithm>
#include <cstring>

#include "base/threads.h"
#include "runtime/rows.h"

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/rows_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE void copy_row(const uint8_t* HWY_RESTRICT from, uint8_t* HWY_RESTRICT to, int64_t bytes) {
  const hn::ScalableTag<uint8_t> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  if (bytes < lanes) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (int64_t at = 0; at < bytes - lanes; at += lanes) hn::StoreU(hn::LoadU(tag, from + at), tag, to + at);
  hn::StoreU(hn::LoadU(tag, from + bytes - lanes), tag, to + bytes - lanes);  // May overlap the one before.
}

void copy_row_range(const RowCopy copy, int64_t begin, int64_t end) {
  constexpr int64_t kRowsAhead = 6;
  constexpr int64_t kCacheLine = 64;
  const int64_t prefetched_bytes = std::min<int64_t>(copy.row_bytes, 8 * kCacheLine);
  const auto source = [&copy](int64_t row) { return copy.from[copy.ids.data != nullptr ? copy.ids[row] : row]; };
  for (int64_t row = begin; row < end; ++row) {
    if (row + kRowsAhead < end) {
      const std::byte* ahead = source(row + kRowsAhead);
      for (int64_t at = 0; at < prefetched_bytes; at += kCacheLine) __builtin_prefetch(ahead + at);
    }
    const std::byte* from = source(row);
    std::byte* to = copy.to[row];
    if (from == to || to == nullptr) continue;
    copy_row(reinterpret_cast<const uint8_t*>(from), reinterpret_cast<uint8_t*>(to), copy.row_bytes);
  }
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(copy_row_range);

void copy_rows(const RowCopy& copy) {
  constexpr int64_t kBytesPerTask = int64_t{256} << 10;
  if (copy.row_bytes == 0) return;
  parallel_for(copy.count, kBytesPerTask / copy.row_bytes,
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(copy_row_range)(copy, begin, end); });
}

}  // namespace featcache
#endif
