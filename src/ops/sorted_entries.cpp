#include "ops/sorted_entries.h"

#include <atomic>

#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"

namespace featcache {
namespace {

constexpr int64_t kEntriesPerTask = int64_t{1} << 15;

template <class Id, class Column>
struct Compression {
  EntryAxis matrices;
  EntryAxis rows;
  EntryAxis columns;
  int64_t* offsets;
  Column* stacked_columns;

  static int64_t at(const EntryAxis& axis, int64_t entry) {
    return *reinterpret_cast<const Id*>(axis.ids.data + entry * axis.ids.stride);
  }

  /// In the block-diagonal matrix, or -1.
  [[nodiscard]] int64_t row_of(int64_t entry) const {
    const bool valid = in_range(at(matrices, entry), matrices.extent) && in_range(at(rows, entry), rows.extent);
    return valid ? at(matrices, entry) * rows.extent + at(rows, entry) : -1;
  }

  /// Sets the offsets of the rows after `row`, up to `last_row`. Returns false if the entries leave that range.
  [[nodiscard]] bool compress(int64_t entry, int64_t end, int64_t row, int64_t last_row) const {
    const Compression own = *this;  // Stores cannot alias a copy.
    while (entry < end) {
      const int64_t next_row = own.row_of(entry);
      if (next_row < 0 || next_row < row || next_row > last_row) return false;
      while (row < next_row) own.offsets[++row] = entry;
      const int64_t matrix = at(own.matrices, entry);
      const int64_t row_in_matrix = at(own.rows, entry);
      do {
        const int64_t column = at(own.columns, entry);
        if (!in_range(column, own.columns.extent)) return false;
        own.stacked_columns[entry++] = static_cast<Column>(matrix * own.columns.extent + column);
      } while (entry < end && at(own.rows, entry) == row_in_matrix && at(own.matrices, entry) == matrix);
    }
    return true;
  }

  [[nodiscard]] bool run(int64_t count) const {
    // Tasks write different offsets only if their last entries ascend.
    int64_t last_row = -1;
    for (int64_t begin = 0; begin < count; begin += kEntriesPerTask) {
      const int64_t row = row_of(std::min(count, begin + kEntriesPerTask) - 1);
      if (row < 0 || row < std::exchange(last_row, row)) return false;
    }
    std::atomic<bool> sorted = true;
    parallel_for(count, kEntriesPerTask, [&](int64_t begin, int64_t end) {
      if (sorted && !compress(begin, end, begin > 0 ? row_of(begin - 1) : -1, row_of(end - 1))) sorted = false;
    });
    std::fill(offsets + (last_row + 1), offsets + matrices.extent * rows.extent + 1, count);
    return sorted;
  }
};

}  // namespace

std::optional<CompressedRows> compress_sorted_entries(EntryAxis matrices, EntryAxis rows, EntryAxis columns,
                                                      int64_t count) {
  CompressedRows result{Array::empty({matrices.extent * rows.extent + 1}, kInt64),
                        Array::empty({count}, id_type_for(matrices.extent * columns.extent))};
  const bool sorted = with_id_type(rows.ids.wide ? kInt64 : kInt32, [&]<class Id>(Id) {
    return with_id_type(result.columns.dtype(), [&]<class Column>(Column) {
      return Compression<Id, Column>{matrices, rows, columns, elements<int64_t>(result.offsets),
                                     elements<Column>(result.columns)}
          .run(count);
    });
  });
  return sorted ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace featcache
