#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "base/portable.h"

namespace featcache {

/// For each spilled key, the number of its newest record. Ids below a bound take 4 bytes each, whether spilled or not,
/// and any other key about 40 bytes in a hash table.
class SpillIndex {
 public:
  static constexpr int64_t kNone = -1;

  /// The records of a larger table, half of which may be outdated, could not all be numbered in 4 bytes.
  explicit SpillIndex(int64_t id_bound) : bound_(id_bound <= int64_t{1} << 30 ? id_bound : 0) {}

  [[nodiscard]] bool has_hashed_keys() const { return !hashed_.empty(); }
  /// In no order.
  void append_hashed_keys(std::vector<uint64_t>& keys) const {
    keys.reserve(keys.size() + hashed_.size());
    for (const auto& entry : hashed_) keys.push_back(entry.first);
  }
  [[nodiscard]] bool is_direct(int64_t key) const { return in_range(key, bound_); }

  [[nodiscard]] int64_t find(int64_t key) const {
    if (is_direct(key)) return direct_.empty() ? kNone : int64_t{direct_[key]} - 1;
    const auto found = hashed_.find(key);
    return found != hashed_.end() ? found->second : kNone;
  }

  /// Returns the key's record until now.
  int64_t exchange(int64_t key, int64_t record) {
    if (!is_direct(key)) return std::exchange(hashed_.try_emplace(key, kNone).first->second, record);
    if (direct_.empty()) direct_.resize(bound_);
    return int64_t{std::exchange(direct_[key], static_cast<uint32_t>(record + 1))} - 1;
  }

  void clear() noexcept { *this = SpillIndex(bound_); }

 private:
  int64_t bound_;
  /// The record plus one. Empty until the first.
  std::vector<uint32_t> direct_;
  std::unordered_map<int64_t, int64_t> hashed_;
};

}  // namespace featcache
