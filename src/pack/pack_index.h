// What a pack holds. Version 1 is described in docs/packed.md.
//
// A pack has the rows for a sequence of lists of ids. The rows that most lists want are *hot*, and stay in the caches.
// Each list has a *part*: its other, *cold* rows in the order of their ids, and then a *place* for each of its ids. The
// places from 0 stand for the hot rows, cache by cache in the order of their ids, and those after them for the part's
// own.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/portable.h"
#include "featcache/array.h"

namespace featcache {

/// The lists of ids that a pack is for.
struct IdLists {
  int64_t count = 0;
  /// Packed int64 on the host, in range, and the same whenever it is asked.
  std::function<Array(int64_t list)> ids_of;
};

/// Only the first caches of a stack hold hot rows.
inline constexpr size_t kHotCaches = 2;
/// For each of those, ascending.
using HotIds = std::array<std::vector<int64_t>, kHotCaches>;

using Place = uint32_t;
/// Parts start at multiples of this, so that a disk can write them straight to memory.
inline constexpr int64_t kPackPageBytes = 4096;

/// A hash of a list of ids, long enough to stand for the list.
using ListKey = std::array<uint64_t, 2>;
/// The ids are packed int64 on the host.
ListKey key_of(const Array& ids);

/// Stored as it lies in memory.
struct PackPart {
  ListKey key = {};
  int64_t offset = 0;
  /// How many of the list's rows are hot in each cache, and how many are cold.
  std::array<int64_t, kHotCaches> hot_rows = {};
  int64_t cold_rows = 0;
  uint64_t rows_checksum = 0;
  uint64_t places_checksum = 0;

  [[nodiscard]] int64_t num_ids() const { return hot_rows[0] + hot_rows[1] + cold_rows; }
  /// From the start of the part.
  [[nodiscard]] int64_t places_offset(int64_t row_bytes) const {
    return round_up(cold_rows * row_bytes, int64_t{sizeof(Place)});
  }
  [[nodiscard]] int64_t bytes(int64_t row_bytes) const {
    return round_up(places_offset(row_bytes) + num_ids() * int64_t{sizeof(Place)}, kPackPageBytes);
  }
};

/// Hashes of what a pack was made from, besides its lists.
struct PackOrigin {
  uint64_t table = 0;
  uint64_t caches = 0;
};

struct PackIndex {
  PackOrigin origin;
  /// Not 0 if many of the rows that should have been hot found no slot, as others were in their way.
  uint64_t crowded = 0;
  /// By list.
  std::vector<PackPart> parts;
  HotIds hot_ids;

  [[nodiscard]] std::string to_bytes() const;
  /// Throws an IoError unless the sizes add up.
  static PackIndex from_bytes(std::string_view bytes);
};

}  // namespace featcache
