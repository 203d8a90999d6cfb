// When each batch rides along with a scan.
//
// A scan's cursor circles a file. A *position* counts the rows that it has passed in all rounds together. Each batch
// gets its rows during one *lap*: a whole round, from a start of its own. Memory for a row is taken only as the cursor
// gets to it, so a batch holds half of its rows on average. Laps that start evenly spaced therefore let twice as many
// batches share a round as laps that start together.
#pragma once

#include <cstdint>
#include <span>

namespace featcache {

struct Lap {
  /// The rows to read: distinct and ascending.
  std::span<const uint32_t> ids;
  /// Of the file.
  int64_t num_rows = 0;
  int64_t start = 0;
  /// The rows that later laps will hold when this one ends.
  int64_t later_rows = 0;

  [[nodiscard]] int64_t end() const { return start + num_rows; }
  /// How often the cursor has met one of the ids before it gets to the position.
  [[nodiscard]] int64_t met_before(int64_t position) const;
  /// The first position before which it has met that many. There must be ids.
  [[nodiscard]] int64_t position_after(int64_t met) const;
};

/// How many laps can share a round if each has `rows_per_lap`, and those that have not ended may hold `budget_rows`.
inline double laps_in_budget(double budget_rows, double rows_per_lap) {
  return budget_rows > 0 ? 1 + 2 * budget_rows / (rows_per_lap > 1 ? rows_per_lap : 1) : 1;
}

/// Gives the lap a start at or after the cursor, and adds its rows to the `later_rows` of the earlier ones, which are
/// in the order of their starts. It follows the last of those by one part in `laps_per_round` of its own rows, or later
/// if the `later_rows` of any would otherwise pass the budget.
void schedule_lap(Lap& lap, std::span<Lap* const> earlier, int64_t cursor, double laps_per_round, int64_t budget_rows);

}  // namespace featcache
