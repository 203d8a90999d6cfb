// The rows of a table that have changed since its last flush, under write-back.
//
// The newest version of such a row is in the first of these places that has one:
//   the keeper     a slot of the write-back cache, which is marked as changed
//   the batches    memory that takes evicted rows: one *open* batch, and *sealed* ones that wait for the disk
//   the spill      a scratch file, to which each sealed batch is appended, sorted by id
// A row is added to the next place before it leaves the last, and reads look in the same order, so none is missed.
//
// A flush leaves its rows in the spill, if the index for them has a fixed size, as they are read from there several
// times as quickly as from the table's database. They are dropped before that changes in any other way.
#pragma once

#include <list>
#include <memory>

#include "base/mutex.h"
#include "storage/row_bits.h"
#include "storage/row_source.h"
#include "storage/write_back/row_batch.h"
#include "storage/write_back/row_keeper.h"
#include "storage/write_back/spill_file.h"

namespace featcache {

/// Any threads may read and evict, beside one that calls the other methods.
class UnflushedRows final : public EvictedRows {
 public:
  /// Most ids are below the bound, which is 0 for sparse keys.
  UnflushedRows(const rocks::Database& table, int64_t id_bound, bool read_only);

  [[nodiscard]] bool is_empty() const { return is_empty_; }
  /// Those below the bound.
  [[nodiscard]] const RowBits& ids() const { return ids_; }
  /// The last `Update::step`, or 0.
  [[nodiscard]] uint64_t last_step() const { return last_step_; }
  /// For the stats.
  [[nodiscard]] int64_t rows_served() const { return rows_served_; }

  [[nodiscard]] std::shared_ptr<RowKeeper> keeper() const;
  /// It must have no other.
  void attach(std::shared_ptr<RowKeeper> keeper);
  /// Takes the keeper's changed rows over, into memory if the disk fails.
  void detach();

  /// As `HostSource::read`. The rows that it does not have are read from `table`.
  void read(const Array& ids, const RowMap& out, Priority priority, HostSource& table, Completion done);

  /// Blocks while the disk is behind. If it has failed, it tries again, and throws if it still does.
  void await_room();
  /// All or nothing, and it fails only for lack of memory. Batches that it needs take about `batch_bytes` each.
  void write(Update& update, int64_t batch_bytes);

  /// Without `new_ids`. The result holds until the next call of another method that is not for reads.
  [[nodiscard]] rocks::Changes changes();
  /// The table's database has got those.
  void note_flushed() noexcept;
  /// Drops every row, whether flushed or not.
  void clear() noexcept;

 private:
  /// With so many sealed batches a write waits. Evictions may still fill one more.
  static constexpr size_t kMostSealed = 2;

  void accept(const Update& update, int64_t rows_to_put) override;
  void put(int64_t key, const std::byte* row) noexcept override;
  [[nodiscard]] bool try_put(int64_t key, const std::byte* row) noexcept override;

  void reserve(int64_t rows) REQUIRES(mutex_);
  void seal_open_batch() noexcept REQUIRES(mutex_);
  void put_reserved(int64_t key, const std::byte* row) noexcept REQUIRES(mutex_);
  /// Moves all the keeper's changed rows on. With `waits`, it lets the disk keep up, and throws its errors.
  void empty_keeper(bool waits);
  /// Spills batches, the oldest first, until no more than `most` are sealed and the disk has not failed since.
  void spill_down_to(size_t most) EXCLUDES(mutex_);
  void scan_spill(const rocks::VisitRow& visit);
  /// Copies the rows that are in the batches.
  void take_from_batches(WantedRows& wanted) EXCLUDES(mutex_);

  const int64_t row_bytes_;
  RowBits ids_;
  std::atomic<bool> is_empty_ = true;
  uint64_t last_step_ = 0;
  std::atomic<int64_t> rows_served_ = 0;

  /// The keeper's lock comes before it.
  mutable Mutex mutex_;
  std::shared_ptr<RowKeeper> keeper_ GUARDED_BY(mutex_);
  int64_t batch_rows_ GUARDED_BY(mutex_) = 1;
  /// The oldest first. They do not change, so the thread that spills one reads it without the lock.
  std::list<RowBatch> sealed_ GUARDED_BY(mutex_);
  /// The first is the open one, and the others are empty.
  std::list<RowBatch> unsealed_ GUARDED_BY(mutex_);
  bool spill_failed_ GUARDED_BY(mutex_) = false;

  /// Held while a batch is spilled. It comes before `mutex_`.
  Mutex spill_mutex_;
  SpillFile spill_;
  /// Last, as they use the rest.
  TaskGroup spillers_;
};

}  // namespace featcache
