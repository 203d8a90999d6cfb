#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/portable.h"

namespace featcache {

/// A set of a table's ids, which finds the position of each among the others. It takes two bits for each row.
class RankedIds {
 public:
  explicit RankedIds(int64_t num_rows) : words_(ceil_div(num_rows, kWordBits)) {}

  /// The id must be above all that were added before.
  void append(int64_t id) {
    Word& word = words_[id / kWordBits];
    if (word.bits == 0) word.first_rank = size_;
    word.bits |= bit_of(id);
    ++size_;
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] bool contains(int64_t id) const { return (words_[id / kWordBits].bits & bit_of(id)) != 0; }
  /// How many of the ids are below this one, which must be in the set.
  [[nodiscard]] int64_t rank(int64_t id) const {
    const Word& word = words_[id / kWordBits];
    return word.first_rank + std::popcount(word.bits & (bit_of(id) - 1));
  }

 private:
  static constexpr int64_t kWordBits = 64;
  struct Word {
    uint64_t bits = 0;
    int64_t first_rank = 0;
  };

  static uint64_t bit_of(int64_t id) { return uint64_t{1} << id % kWordBits; }

  std::vector<Word> words_;
  int64_t size_ = 0;
};

}  // namespace featcache
