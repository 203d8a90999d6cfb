#pragma once

#include <atomic>
#include <memory>

#include "base/gate.h"
#include "cache/host/slot_table.h"
#include "cache/plan/read_planner.h"
#include "storage/row_source.h"

namespace featcache {

/// Fills the empty slots of a cache that has room for most of its table, in one pass over the file. Left to its misses,
/// such a cache would pay a read for nearly every row. Any thread may call any method.
class CacheFill {
 public:
  static bool suits(const PlannedTable& table);

  /// The source must outlive it.
  CacheFill(const PlannedTable& table, HostSource& source, std::shared_ptr<SlotTable> slots,
            std::shared_ptr<HintErrors> hint_errors);
  CacheFill(const CacheFill&) = delete;
  CacheFill& operator=(const CacheFill&) = delete;
  ~CacheFill() { gate_.close(); }

  /// The pass starts once the misses have cost half as much as it will. So a few reads never set it off.
  void note_misses(int64_t misses) noexcept;
  [[nodiscard]] bool is_under_way() const { return open_runs_ > 0; }
  [[nodiscard]] int64_t rows_read() const { return rows_read_; }

 private:
  /// Reads the next run of rows, and goes on when that is done.
  void read_next_run() noexcept;

  const PlannedTable table_;
  HostSource& source_;
  const std::shared_ptr<SlotTable> slots_;
  const std::shared_ptr<HintErrors> hint_errors_;
  Gate gate_;
  /// Counts down to the start.
  std::atomic<int64_t> misses_to_go_;
  std::atomic<int64_t> next_id_ = 0;
  std::atomic<int> open_runs_ = 0;
  std::atomic<int64_t> rows_read_ = 0;
};

}  // namespace featcache
