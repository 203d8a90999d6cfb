// The changed rows that memory has no room for, in a file without a name on the disk of the table's folder.
//
// Nothing in it has to survive a crash, and all its rows have one size. So it is a plain log, with an index in memory:
// a row is found by one read of its own bytes, and cleaning writes no more than it frees. A RocksDB database in its
// place takes three times as much CPU as all the rest of a training step.
//
// A *record* is a key, a checksum and a row. The file is divided into *segments* of records, which are filled one after
// the other. Once more than half of all records are outdated, the segment with the fewest current ones is *cleaned*:
// those are appended again, and it is free to be filled anew.
#pragma once

#include <memory>
#include <optional>
#include <shared_mutex>

#include "storage/rocks/key_reader.h"
#include "storage/write_back/spill_index.h"
#include "storage/write_back/wanted_rows.h"

namespace featcache {

/// Any threads may read, beside one that calls the other methods.
class SpillFile {
 public:
  /// The folder is empty for a table that is only read. `name` is the folder's, for messages.
  SpillFile(std::optional<File> folder, std::string name, int64_t row_bytes, int64_t id_bound);

  [[nodiscard]] bool is_empty() const { return is_empty_; }
  /// Takes the rows that it has off the list, and returns them.
  [[nodiscard]] WantedRows take_own(WantedRows& wanted) const;
  /// It misses rows only if `clear` is called meanwhile.
  [[nodiscard]] rocks::KeyReader& reader() { return reader_; }
  [[nodiscard]] const SpillIndex& index() const { return index_; }

  /// Returns once the disk has the rows. If it throws, some of them may be there.
  void write(const Update& rows);
  void clear() noexcept;

 private:
  static constexpr int64_t kFreeSegment = -1;

  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_to_read() const;
  [[nodiscard]] std::unique_lock<std::shared_mutex> lock_to_change();
  void look_up(std::span<const uint64_t> keys, const rocks::VisitRow& visit) const;
  void append(const std::byte* records, int64_t count);
  void open_segment();
  void clean();

  const std::optional<File> folder_;
  const std::string name_;
  const int64_t row_bytes_;
  const int64_t record_bytes_;
  std::atomic<bool> is_empty_ = true;

  /// Shared from finding a record until it has been read, so that its segment is not filled anew meanwhile. Exclusive
  /// to change these two.
  mutable std::shared_mutex mutex_;
  /// Keeps new readers from holding up a change for ever.
  mutable std::mutex turnstile_;
  /// Made by the first write.
  std::unique_ptr<File> file_;
  SpillIndex index_;

  int64_t segment_records_ = 1;
  /// By segment: its current records, or kFreeSegment.
  std::vector<int64_t> current_;
  int64_t all_current_ = 0;
  /// The segment that is being filled, and how many more records it takes.
  int64_t open_ = 0;
  int64_t room_ = 0;
  /// Last, as its threads use the rest.
  rocks::KeyReader reader_;
};

}  // namespace featcache
