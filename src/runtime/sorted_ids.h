#pragma once

#include <cstdint>
#include <span>

#include "featcache/array.h"

namespace featcache {

/// Laid out as the key-value pair that Highway sorts.
struct alignas(16) IdAt {
  int64_t position;
  uint64_t id;
};

/// Ids with their positions, ascending as unsigned numbers. Equal ids are in no particular order.
class SortedIds {
 public:
  explicit SortedIds(std::span<const int64_t> ids);

  [[nodiscard]] std::span<const IdAt> entries() const { return entries_; }
  /// The memory of the entries, for a caller that is done with them.
  [[nodiscard]] const Array& storage() const { return storage_; }

 private:
  Array storage_;
  std::span<IdAt> entries_;
};

}  // namespace featcache
