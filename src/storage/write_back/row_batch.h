#pragma once

#include <algorithm>
#include <bit>
#include <cassert>

#include "runtime/sorted_ids.h"
#include "storage/update.h"

namespace featcache {

/// A fixed number of rows in memory, under their keys. It allocates only when it is made, and when it is sorted.
class RowBatch {
 public:
  /// Besides the row: its key, its share of the index, and what sorting takes.
  static constexpr int64_t kExtraBytesPerRow = 56;

  RowBatch(int64_t capacity, int64_t row_bytes)
      : row_bytes_(row_bytes),
        capacity_(capacity),
        mask_(std::bit_ceil(static_cast<uint64_t>(2 * capacity)) - 1),
        keys_(Array::empty({capacity}, kInt64)),
        rows_(Array::empty({capacity, std::max<int64_t>(row_bytes, 1)}, kUInt8)),
        index_(Array::empty({static_cast<int64_t>(mask_) + 1}, kInt32)) {
    std::fill_n(elements<int32_t>(index_), mask_ + 1, kFree);
  }

  [[nodiscard]] int64_t room() const { return capacity_ - size_; }
  [[nodiscard]] bool is_empty() const { return size_ == 0; }

  /// Null if it has no such row.
  [[nodiscard]] const std::byte* find(int64_t key) const {
    const int32_t number = entry_for(key);
    return number != kFree ? row(number) : nullptr;
  }

  /// Adds the row, for which there must be room, or overwrites it.
  void put(int64_t key, const std::byte* values) {
    int32_t& number = entry_for(key);
    if (number == kFree) {
      assert(room() > 0);
      number = size_++;
      elements<int64_t>(keys_)[number] = key;
    }
    std::copy_n(values, row_bytes_, row(number));
  }

  /// It shares the rows.
  [[nodiscard]] Update sorted() const {
    const SortedIds sorted({elements<int64_t>(keys_), static_cast<size_t>(size_)});
    Update update{Array::empty({size_}, kInt64), Array::empty({size_}, kInt64), rows_};
    for (int64_t i = 0; const IdAt& entry : sorted.entries()) {
      elements<uint64_t>(update.ids)[i] = entry.id;
      elements<int64_t>(update.positions)[i++] = entry.position;
    }
    return update;
  }

 private:
  static constexpr int32_t kFree = -1;

  [[nodiscard]] std::byte* row(int32_t number) const {
    return elements<std::byte>(rows_) + number * std::max<int64_t>(row_bytes_, 1);
  }
  /// The key's own entry of the index, or the free one that it would take.
  [[nodiscard]] int32_t& entry_for(int64_t key) const {
    for (uint64_t at = mix(key);; ++at) {
      int32_t& number = elements<int32_t>(index_)[at & mask_];
      if (number == kFree || elements<int64_t>(keys_)[number] == key) return number;
    }
  }

  int64_t row_bytes_;
  int64_t capacity_;
  uint64_t mask_;
  int32_t size_ = 0;
  Array keys_;
  Array rows_;
  /// A hash table of row numbers, with linear probing. It is never more than half full.
  Array index_;
};

}  // namespace featcache
