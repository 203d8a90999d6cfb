// How kernels, on the host and on a device, find rows and ids.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/portable.h"

namespace featcache {

/// Rows that are evenly spaced from a base, or that have an address each.
struct RowMap {
  std::byte* base = nullptr;
  int64_t stride = 0;
  std::byte* const* addresses = nullptr;

  static RowMap strided(const void* base, int64_t stride) {
    return {static_cast<std::byte*>(const_cast<void*>(base)), stride, nullptr};
  }
  /// For a device, the rows must be aligned as a lease's are.
  static RowMap listed(const void* addresses) { return {nullptr, 0, static_cast<std::byte* const*>(addresses)}; }

  /// Listed rows of which some are rows of `others`, and are aligned only as those are.
  static RowMap listed_among(const void* addresses, const RowMap& others) {
    return {others.base, others.stride, static_cast<std::byte* const*>(addresses)};
  }

  FEATCACHE_HOST_DEVICE std::byte* operator[](int64_t row) const {
    return addresses != nullptr ? addresses[row] : base + row * stride;
  }
};

/// The largest power of two, up to 16, that divides the size and the address of every row.
inline int64_t common_alignment(const RowMap& a, const RowMap& b, int64_t row_bytes) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(a.base) | reinterpret_cast<uintptr_t>(b.base) |
                        static_cast<uint64_t>(a.stride | b.stride | row_bytes | 16);
  return static_cast<int64_t>(bits & -bits);
}

/// int32 or int64 ids with any aligned stride.
struct IdSpan {
  const std::byte* data = nullptr;
  int64_t stride = sizeof(int64_t);
  bool wide = true;

  static IdSpan of(const int64_t* ids) { return {reinterpret_cast<const std::byte*>(ids)}; }

  FEATCACHE_HOST_DEVICE int64_t operator[](int64_t position) const {
    const std::byte* id = data + position * stride;
    return wide ? *reinterpret_cast<const int64_t*>(id) : *reinterpret_cast<const int32_t*>(id);
  }
  /// Without data, a span stands for 0, 1, 2, ...
  [[nodiscard]] FEATCACHE_HOST_DEVICE int64_t or_position(int64_t position) const {
    return data != nullptr ? (*this)[position] : position;
  }
};

/// Packed int32 or int64 ids to write.
struct IdSink {
  void* data = nullptr;
  bool wide = true;

  FEATCACHE_HOST_DEVICE void set(int64_t position, int64_t id) const {
    if (wide) {
      static_cast<int64_t*>(data)[position] = id;
    } else {
      static_cast<int32_t*>(data)[position] = static_cast<int32_t>(id);
    }
  }
};

/// Where a kernel reports one of the ids that it found out of range. It starts as zeros.
struct BadId {
  int64_t id;
  int32_t found;

#ifdef __CUDACC__
  /// It lies in pinned memory, where not every bus has atomics. Whichever of several reports lands last is as good.
  __device__ void report(int64_t bad) {
    id = bad;
    found = 1;
  }
#endif
};

}  // namespace featcache
