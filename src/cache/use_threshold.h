#pragma once

#include <cstdint>
#include <span>

namespace featcache {

/// Chooses a number of the most used rows in one pass over their counts, with no sorting. All rows above some number of
/// uses fit, and the room that is left goes to the first rows with exactly that number.
class UseThreshold {
 public:
  /// rows_by_uses[n] is the number of rows that were used n times. Rows with fewer than `fewest_uses` are never chosen.
  UseThreshold(std::span<const int64_t> rows_by_uses, int64_t count, int64_t fewest_uses)
      : uses_(std::ssize(rows_by_uses) - 1), room_at_threshold_(count) {
    while (uses_ > fewest_uses && room_at_threshold_ > rows_by_uses[uses_]) room_at_threshold_ -= rows_by_uses[uses_--];
  }

  /// Whether such a row could be chosen, which takes no room.
  [[nodiscard]] bool is_reached_by(int64_t uses) const { return uses >= uses_; }
  /// Ask once for each row.
  bool chooses(int64_t uses) { return uses > uses_ || (uses == uses_ && room_at_threshold_-- > 0); }

 private:
  int64_t uses_;
  int64_t room_at_threshold_;
};

}  // namespace featcache
