#pragma once

#include <functional>
#include <span>

#include "storage/update.h"

namespace featcache::rocks {

/// Gets a row, or null for a key that has none.
using VisitRow = std::function<void(uint64_t key, const std::byte* row)>;
using VisitId = std::function<void(int64_t id)>;

/// One atomic write to a database. It is listed and not held, so it may be larger than memory.
struct Changes {
  /// Visits distinct keys in ascending order. Those without a row are erased.
  std::function<void(const VisitRow&)> rows;
  /// Visits the ids that are written for the first time, in ascending order. Null for a database that keeps no lists of
  /// those.
  std::function<void(const VisitId&)> new_ids = nullptr;
  /// As `Update::step`.
  uint64_t step = 0;
};

/// Without `new_ids`. The update must outlive the result.
inline Changes changes_of(const Update& update) {
  const auto visit_rows = [&update](const VisitRow& visit) {
    static constexpr std::byte kEmptyRow{};
    const auto* position = elements<int64_t>(update.positions);
    const RowMap rows = update.row_bytes() > 0 ? rows_of(update.values) : RowMap::strided(&kEmptyRow, 0);
    for (const int64_t id : update.ids.values<int64_t>()) visit(id, rows[*position++]);
  };
  return {.rows = visit_rows, .step = update.step};
}

}  // namespace featcache::rocks
