#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "storage/row_source.h"
#include "table/update_queue.h"

namespace featcache {

class FolderSource;

/// What all tiers of one table share: its source, its schema, and the order of its updates. It lives as
/// long as any of those tiers. Any thread may call any method.
class Table {
 public:
  explicit Table(std::unique_ptr<RowSource> source);

  [[nodiscard]] const Schema& schema() const { return source_->info().schema; }
  [[nodiscard]] const RowFormat& format() const { return schema().format; }
  /// The size of a row as the source stores it, and so as caches hold it and the bus carries it.
  [[nodiscard]] int64_t stored_row_bytes() const { return stored_row_bytes_; }
  [[nodiscard]] IdRange id_range() const {
    return {schema().num_rows, schema().num_rows == Feature::kNoRowCount ? "key" : "id", "rows"};
  }
  [[nodiscard]] const SourceInfo& source_info() const { return source_->info(); }
  /// Null if the rows lie on a device.
  [[nodiscard]] HostSource* host_source() const { return dynamic_cast<HostSource*>(source_.get()); }
  /// Null unless the table has a folder.
  [[nodiscard]] FolderSource* folder_source() const;
  [[nodiscard]] RowSource& source() const { return *source_; }
  [[nodiscard]] TierStats source_stats() const { return source_->stats(); }
  [[nodiscard]] UpdateQueue& updates() { return updates_; }

  /// Throws if the source cannot be used in this process.
  void require_own_process() const;

  /// As RowSource's method.
  void require_intact() const { source_->require_intact(); }
  /// As `FolderSource::num_updates`, or 0 for a table without a folder.
  [[nodiscard]] uint64_t stored_updates();
  /// True for the first call in each process.
  bool note_async_update() { return last_async_generation_.exchange(fork_generation()) != fork_generation(); }

  /// A companion is another table that belongs with this one, such as an optimiser's state. It is flushed and closed
  /// with it. `companion` returns null for a name that has none.
  void set_companion(const std::string& name, std::shared_ptr<Feature> feature);
  [[nodiscard]] std::shared_ptr<Feature> companion(const std::string& name);

  /// Runs work that changes the table or its companions behind their caches, between their updates. Whether or not it
  /// throws, the caches then drop every row but those that write-back has changed.
  void change_behind_caches(const std::function<void()>& work);

  /// Counts a cache over the table, or throws if it cannot be coherent with the others. One that `excludes_others`
  /// keeps changed rows where no other can be told of them.
  void add_cache(bool excludes_others);
  void remove_cache() noexcept;

  /// As Feature's methods.
  void flush();
  void close();
  /// `close` even if that loses rows that write-back has kept, and that a later flush might have stored.
  void close_for_good();

 private:
  /// Under write-back any member's flush stores them all, so it must not come between updates that were issued.
  void wait_for_all_pending();
  /// Calls the companions' method, and then `own`, even if one throws.
  void call_on_all(void (Table::*method)(), void (UpdateQueue::*own)());

  ProcessMark mark_;
  std::unique_ptr<RowSource> source_;
  int64_t stored_row_bytes_;
  std::atomic<uint64_t> last_async_generation_ = UINT64_MAX;
  /// Spares most tables the lock, which a forked child might inherit held.
  std::atomic<bool> has_companions_ = false;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Feature>> companions_ GUARDED_BY(mutex_);
  /// -1 for one that excludes others.
  std::atomic<int64_t> caches_ = 0;
  /// Last, as its tasks use the source.
  UpdateQueue updates_;
};

}  // namespace featcache
