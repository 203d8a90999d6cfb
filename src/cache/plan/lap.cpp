#include "cache/plan/lap.h"

#include <algorithm>
#include <cmath>

namespace featcache {

int64_t Lap::met_before(int64_t position) const {
  return position / num_rows * std::ssize(ids) + (std::ranges::lower_bound(ids, position % num_rows) - ids.begin());
}

int64_t Lap::position_after(int64_t met) const {
  return met <= 0 ? 0 : (met - 1) / std::ssize(ids) * num_rows + ids[(met - 1) % std::ssize(ids)] + 1;
}

void schedule_lap(Lap& lap, std::span<Lap* const> earlier, int64_t cursor, double laps_per_round, int64_t budget_rows) {
  // With fewer rows between two starts, where the rows lie is mostly chance.
  constexpr double kRowsToPaceBy = 16;
  lap.start = cursor;
  if (earlier.empty()) return;
  const int64_t last = earlier.back()->start;
  const double rows_apart = static_cast<double>(lap.ids.size()) / laps_per_round;
  const int64_t paced = rows_apart >= kRowsToPaceBy
                            ? lap.position_after(lap.met_before(last) + std::llround(rows_apart))
                            : last + std::llround(static_cast<double>(lap.num_rows) / laps_per_round);
  lap.start = std::max(cursor, paced);
  if (lap.ids.empty()) return;
  for (const Lap* other : earlier) {
    const int64_t room = std::max<int64_t>(budget_rows - other->later_rows, 0);
    lap.start = std::max(lap.start, lap.position_after(lap.met_before(other->end()) - room));
  }
  const int64_t met_at_start = lap.met_before(lap.start);
  for (Lap* other : earlier) other->later_rows += std::max<int64_t>(lap.met_before(other->end()) - met_at_start, 0);
}

}  // namespace featcache
