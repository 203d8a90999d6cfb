#pragma once

#include <atomic>
#include <bit>
#include <cstdlib>
#include <memory>

#include "base/portable.h"

namespace featcache {

/// A set of the ids below a bound, as a bit for each. Any threads may ask, beside one that changes it. Its pages take
/// memory only once they are written.
class RowBits {
 public:
  explicit RowBits(int64_t bound)
      : bound_(bound), words_(static_cast<uint64_t*>(std::calloc(num_words() + 1, sizeof(uint64_t)))) {
    if (!words_) throw std::bad_alloc();
  }

  [[nodiscard]] int64_t bound() const { return bound_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] bool contains(int64_t id) const {
    return (word(id / 64).load(std::memory_order_acquire) >> (id % 64) & 1) != 0;
  }

  void insert(int64_t id) {
    const uint64_t before = word(id / 64).load(std::memory_order_relaxed);
    const uint64_t after = before | uint64_t{1} << (id % 64);
    if (after == before) return;
    word(id / 64).store(after, std::memory_order_release);
    size_.store(size_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  /// Takes that one's ids, with the same bound. An id that is in both is never seen to be missing.
  void assign(const RowBits& other) {
    size_ += other.size();
    for (int64_t at = 0; at < num_words(); ++at) {
      const uint64_t wanted = other.word(at).load(std::memory_order_relaxed);
      if (word(at).load(std::memory_order_relaxed) != wanted) word(at).store(wanted, std::memory_order_release);
    }
    size_ = other.size();
  }

  void clear() {
    for (int64_t at = 0; size_ > 0 && at < num_words(); ++at) {
      if (word(at).load(std::memory_order_relaxed) != 0) word(at).store(0, std::memory_order_release);
    }
    size_ = 0;
  }

  /// In ascending order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t at = 0; size_ > 0 && at < num_words(); ++at) {
      for (uint64_t bits = word(at).load(std::memory_order_relaxed); bits != 0; bits &= bits - 1)
        visit(at * 64 + std::countr_zero(bits));
    }
  }

 private:
  struct Free {
    void operator()(uint64_t* words) const { std::free(words); }
  };

  [[nodiscard]] int64_t num_words() const { return ceil_div(bound_, 64); }
  [[nodiscard]] std::atomic_ref<uint64_t> word(int64_t at) const { return std::atomic_ref(words_.get()[at]); }

  int64_t bound_;
  std::unique_ptr<uint64_t, Free> words_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace featcache
