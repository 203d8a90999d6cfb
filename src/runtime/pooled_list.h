#pragma once

#include <algorithm>
#include <atomic>

#include "runtime/arrays.h"

namespace featcache {

/// A list of a trivial type with a fixed capacity. Unlike a large vector's, its memory is reused, and so takes no page
/// faults.
template <class T>
class PooledList {
 public:
  explicit PooledList(int64_t capacity)
      : storage_(make_records<T>(capacity)), begin_(elements<T>(storage_)), end_(begin_) {}
  PooledList(const PooledList&) = delete;
  PooledList& operator=(const PooledList&) = delete;

  void push_back(T item) { *end_++ = item; }
  /// Several threads may call it at once.
  void push_back_shared(T item) { *std::atomic_ref(end_).fetch_add(1, std::memory_order_relaxed) = item; }
  /// Returns how many were erased.
  template <class Test>
  int64_t erase_if(const Test& test) {
    const T* before = std::exchange(end_, std::remove_if(begin_, end_, test));
    return before - end_;
  }

  [[nodiscard]] const T* begin() const { return begin_; }
  [[nodiscard]] const T* end() const { return end_; }
  [[nodiscard]] int64_t size() const { return end_ - begin_; }
  [[nodiscard]] bool empty() const { return begin_ == end_; }
  T operator[](int64_t index) const { return begin_[index]; }

 private:
  Array storage_;
  T* begin_;
  T* end_;
};

}  // namespace featcache
