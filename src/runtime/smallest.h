// Choosing the k smallest of many candidates. smallest.cuh does the same on a device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/portable.h"

namespace featcache {

/// Ordered by key, and then by index. Neither is negative. Such floats order as their bits do.
template <class Key, class Index>
struct Ranked {
  Key key;
  Index index;

  /// After every real candidate.
  FEATCACHE_HOST_DEVICE static constexpr Ranked last() { return {static_cast<Key>(~Key{0}), 0}; }

  FEATCACHE_HOST_DEVICE bool operator<(const Ranked& other) const {
    if constexpr (sizeof(Ranked) == sizeof(uint64_t)) {
      return (uint64_t{key} << 32 | static_cast<uint32_t>(index)) <
             (uint64_t{other.key} << 32 | static_cast<uint32_t>(other.index));
    }
    return key < other.key || (key == other.key && index < other.index);
  }
};

template <class Item>
class Smallest {
 public:
  /// Forgets all. `count` is at least 1.
  void start(int64_t count) {
    count_ = count;
    size_ = 0;
    bar_ = Item::last();
    items_.resize(std::max<size_t>(items_.size(), count <= kMaxSorted ? count : 2 * count));
  }

  /// Only candidates below it can still be among the smallest.
  [[nodiscard]] const Item& bar() const { return bar_; }

  void offer(const Item& item) {
    if (!(item < bar_)) return;
    if (count_ > kMaxSorted) {
      items_[size_++] = item;
      if (size_ == 2 * count_) cut();
      return;
    }
    int64_t at = size_ < count_ ? size_++ : size_ - 1;
    for (; at > 0 && item < items_[at - 1]; --at) items_[at] = items_[at - 1];
    items_[at] = item;
    if (size_ == count_) bar_ = items_[size_ - 1];
  }

  /// In ascending order. Fewer than `count` if fewer were offered.
  std::span<const Item> finish() {
    if (count_ > kMaxSorted) {
      if (size_ > count_) cut();
      std::sort(items_.begin(), items_.begin() + size_);
    }
    return {items_.data(), static_cast<size_t>(size_)};
  }

 private:
  /// Up to this many are kept in order. More pile up, and are cut back whenever they have doubled.
  static constexpr int64_t kMaxSorted = 48;

  void cut() {
    std::nth_element(items_.begin(), items_.begin() + count_ - 1, items_.begin() + size_);
    size_ = count_;
    bar_ = items_[size_ - 1];
  }

  std::vector<Item> items_;
  int64_t count_ = 0;
  int64_t size_ = 0;
  Item bar_ = Item::last();
};

}  // namespace featcache
