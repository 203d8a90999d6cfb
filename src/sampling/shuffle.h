#pragma once

#include <span>
#include <utility>

#include "base/portable.h"

namespace featcache {

/// Unlike std::shuffle, it gives the same order with every standard library.
template <class T>
void shuffle(std::span<T> items, uint64_t key) {
  for (size_t count = items.size(); count > 1; --count)
    std::swap(items[count - 1], items[scale_to(random_word(key, count), count)]);
}

}  // namespace featcache
