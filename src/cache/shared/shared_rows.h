// The rows that the processes of a machine share: chosen once, read once, and never changed or evicted.
//
// The memory has a header, an index with a bit for each row of the table, and the chosen rows in the order of their
// ids. It goes through three stages:
//   counting  All processes count how often they want each row. The counters lie where the rows will.
//   filling   One process has written the index, and reads the rows in one pass. The first `ready_rows` can be served.
//   filled    Nothing changes any more.
//
// Reads take no lock and no pin. Counting and filling take a robust mutex, which the kernel releases if its holder
// dies. Each step publishes itself last, so the next holder just repeats the step that was cut short.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "runtime/shared_memory.h"
#include "storage/file_source.h"

namespace featcache {

/// Any thread may call any method. As for SharedMemory, a forked child must leave it alone.
class SharedRows {
 public:
  /// Throws if other processes have the name for another table or budget.
  SharedRows(const std::string& name, const RowFile& file, int64_t budget_bytes);

  [[nodiscard]] const SharedMemory& memory() const { return memory_; }
  [[nodiscard]] int64_t slots() const { return slots_; }
  /// Of the index and the rows. The header takes a page more.
  [[nodiscard]] int64_t bytes() const;

  /// Writes the address of each id's row, or null.
  void find(std::span<const int64_t> ids, std::byte** addresses) const;
  /// Of the rows that can be served, ascending.
  [[nodiscard]] Array ready_ids() const;

  /// Counts a use of each row, unless the rows are chosen or another process is counting just now.
  void count(std::span<const int64_t> ids) noexcept;
  /// Whether the counts are good enough to choose by, or a fill has started.
  [[nodiscard]] bool is_fill_due() const;
  [[nodiscard]] bool is_filled() const;
  /// Returns once the cache is filled, by this call or by another process, or once `stop` is set. Unless the rows are
  /// chosen already, it takes as many of the `wanted` ones as fit, and then those with the highest counts.
  void fill(RowFile& file, std::span<const int64_t> wanted, const std::atomic<bool>& stop);
  /// The rows that this process has read for it.
  [[nodiscard]] int64_t rows_read() const { return rows_read_; }

 private:
  struct Header;
  class HeaderLock;
  /// For 64 ids: which of them are chosen, and how many lower ids are.
  struct IndexWord {
    uint64_t chosen;
    int64_t chosen_before;
  };

  [[nodiscard]] int64_t index_bytes() const;
  [[nodiscard]] uint8_t& counter_of(int64_t id) const;
  void require_same(const std::string& name, const Header& own) const;
  /// Both need the header's lock.
  void choose(std::span<const int64_t> wanted);
  void read_next_rows(RowFile& file);
  /// Those of `count` slots from `first` on.
  [[nodiscard]] Array ids_of_slots(int64_t first, int64_t count) const;

  const int64_t num_rows_;
  const int64_t row_bytes_;
  const int64_t slots_;
  /// If the rows' memory has less than a byte for each id, several ids share a counter.
  const int64_t counters_;
  SharedMemory memory_;
  Header* header_;
  std::span<IndexWord> index_;
  std::byte* rows_ = nullptr;
  std::atomic<int64_t> rows_read_ = 0;
};

}  // namespace featcache
