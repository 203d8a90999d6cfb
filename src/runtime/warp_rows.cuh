// A warp copies up to 32 rows. Finding a row takes dependent loads, so each lane finds one, all at once. The lanes then
// hand the addresses round, and move the rows' words as one sequence, which keeps them all busy whatever the width.
#pragma once

#include <string>

#include "featcache/error.h"
#include "runtime/launch.cuh"
#include "runtime/row_map.h"
#include "runtime/tuning.h"

namespace featcache::cuda {

/// As many rows as make up `bytes`, but from 1 to a row for each lane.
inline int rows_in(int64_t bytes, int64_t row_bytes) {
  return static_cast<int>(std::clamp<int64_t>(bytes / std::max<int64_t>(row_bytes, 1), 1, kWarpSize));
}

/// How the rows of one launch are moved.
struct RowPlan {
  /// The slots of a cache are aligned as well as their size allows, so an empty RowMap stands for them.
  RowPlan(int64_t row_bytes, const RowMap& from, const RowMap& to, bool over_bus)
      : word_bytes(static_cast<int>(common_alignment(from, to, row_bytes))) {
    const int64_t alignment = word_bytes;
    if (row_bytes > INT32_MAX)
      throw ValueError("a GPU copies rows of less than 2 GiB, not " + std::to_string(row_bytes) + " bytes");
    words = span = static_cast<uint32_t>(row_bytes / alignment);
    const int64_t line = tuning().bus_line_bytes;
    const bool in_whole_lines =
        from.addresses == nullptr && (reinterpret_cast<intptr_t>(from.base) | from.stride | row_bytes) % line == 0;
    if (over_bus && row_bytes > line && line > alignment && !in_whole_lines) {
      line_mask = static_cast<uint32_t>(line - 1);
      span = static_cast<uint32_t>(round_up(row_bytes + line - alignment, line) / alignment);
    }
    span = std::max(span, 1U);
    rows_per_step = kWarpSize / span;
    words_per_step = kWarpSize % span;
    rows_per_warp = rows_in(tuning().bytes_per_warp, row_bytes);
  }

  /// The threads that take `rows` rows with no loop.
  [[nodiscard]] int64_t threads_for(int64_t rows) const { return ceil_div(rows, rows_per_warp) * kWarpSize; }

  int word_bytes;
  uint32_t words = 0;
  /// The places that a row takes in the sequence. With a `line_mask`, they cover the whole lines that its source may
  /// touch, and those outside the row are left out.
  uint32_t span = 0;
  uint32_t line_mask = 0;
  /// How far 32 places lead.
  uint32_t rows_per_step = 0;
  uint32_t words_per_step = 0;
  int rows_per_warp = 0;
};

/// One lane's row. It is copied to each target that is not null, and is zeros if it has no source.
struct RowEnds {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  /// A target that kernels on other streams may be reading.
  std::byte* watched_to = nullptr;
};

/// Which accesses must be volatile, as another kernel may make the opposite access at the same time.
enum class Racing { kNothing, kSource, kWatchedTarget };

template <class Word>
__device__ Word load_volatile(const Word* address) {
  if constexpr (sizeof(Word) == 16) {
    Word value;
    asm volatile("ld.volatile.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(address)
                 : "memory");
    return value;
  } else {
    return *static_cast<const volatile Word*>(address);
  }
}

template <class Word>
__device__ void store_volatile(Word* address, const Word& value) {
  if constexpr (sizeof(Word) == 16) {
    asm volatile("st.volatile.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x), "r"(value.y), "r"(value.z),
                 "r"(value.w)
                 : "memory");
  } else {
    *static_cast<volatile Word*>(address) = value;
  }
}

namespace detail {

/// A lane's place in the sequence.
struct RowCursor {
  __device__ void step(const RowPlan& plan) {
    row += plan.rows_per_step;
    place += plan.words_per_step;
    if (place < plan.span) return;
    place -= plan.span;
    ++row;
  }

  uint32_t row;
  uint32_t place;
};

__device__ inline uintptr_t address_from_lane(uintptr_t own, uint32_t lane) {
  return __shfl_sync(kAllLanes, own, static_cast<int>(lane));
}

template <class Word, Racing kRacing>
__device__ void copy_words(const RowPlan& plan, const RowEnds& own, uint32_t rows) {
  constexpr int kInFlight = 8;
  const auto own_from = reinterpret_cast<uintptr_t>(own.from);
  // A row starts this far into its first line. The targets are moved back as far, so that a place is an index into
  // them.
  const uintptr_t lead = own_from & plan.line_mask;
  const uintptr_t own_to = own.to != nullptr ? reinterpret_cast<uintptr_t>(own.to) - lead : 0;
  const uintptr_t own_watched = own.watched_to != nullptr ? reinterpret_cast<uintptr_t>(own.watched_to) - lead : 0;
  const auto lane = static_cast<uint32_t>(warp_lane());

  RowCursor loading{lane / plan.span, lane % plan.span};
  RowCursor storing = loading;
#pragma unroll 1
  while (__any_sync(kAllLanes, loading.row < rows)) {
    Word values[kInFlight] = {};
    uint32_t within_row = 0;
#pragma unroll
    for (int k = 0; k < kInFlight; ++k, loading.step(plan)) {
      const uintptr_t from = address_from_lane(own_from, loading.row);
      const uint32_t word = loading.place - static_cast<uint32_t>(from & plan.line_mask) / sizeof(Word);
      if (loading.row >= rows || word >= plan.words) continue;
      within_row |= 1U << k;
      const Word* source = reinterpret_cast<const Word*>(from) + word;
      if (from != 0) values[k] = kRacing == Racing::kSource ? load_volatile(source) : *source;
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k, storing.step(plan)) {
      const bool wanted = (within_row >> k & 1) != 0;
      if (const uintptr_t to = address_from_lane(own_to, storing.row); wanted && to != 0)
        reinterpret_cast<Word*>(to)[storing.place] = values[k];
      if constexpr (kRacing == Racing::kWatchedTarget) {
        if (const uintptr_t to = address_from_lane(own_watched, storing.row); wanted && to != 0)
          store_volatile(reinterpret_cast<Word*>(to) + storing.place, values[k]);
      }
    }
  }
}

}  // namespace detail

/// The whole warp calls it. Only Racing::kWatchedTarget writes `watched_to`.
template <Racing kRacing = Racing::kNothing>
__device__ void copy_warp_rows(const RowPlan& plan, const RowEnds& own) {
  const unsigned with_target = __ballot_sync(kAllLanes, own.to != nullptr || own.watched_to != nullptr);
  const auto rows = static_cast<uint32_t>(kWarpSize - __clz(static_cast<int>(with_target)));
  switch (plan.word_bytes) {
    case 16: return detail::copy_words<uint4, kRacing>(plan, own, rows);
    case 8: return detail::copy_words<uint64_t, kRacing>(plan, own, rows);
    case 4: return detail::copy_words<uint32_t, kRacing>(plan, own, rows);
    case 2: return detail::copy_words<uint16_t, kRacing>(plan, own, rows);
    default: return detail::copy_words<uint8_t, kRacing>(plan, own, rows);
  }
}

/// Calls visit(row, present) in every lane, for each share of `count` rows that falls to this warp. A lane that has no
/// row in that share is not `present`.
template <class Visit>
__device__ void for_warp_rows(int rows_per_warp, int64_t count, const Visit& visit) {
#pragma unroll 1
  for (int64_t first = warp_index() * rows_per_warp; first < count; first += warp_count() * rows_per_warp) {
    const int64_t row = first + warp_lane();
    visit(row, warp_lane() < rows_per_warp && row < count);
  }
}

}  // namespace featcache::cuda
