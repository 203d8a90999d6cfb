#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "storage/row_source.h"
#include "table/update_queue.h"

namespace featcache {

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
  [[nodiscard]] TierStats source_stats() const { return source_->stats(); }
  [[nodiscard]] UpdateQueue& updates() { return updates_; }

  /// Throws if the source cannot be used in this process.
  void require_own_process() const;

  /// As RowSource's methods.
  void require_intact() const { source_->require_intact(); }
  [[nodiscard]] std::filesystem::path find_folder();
  [[nodiscard]] uint64_t stored_updates();
  /// True for the first call in each process.
  bool note_async_update() { return last_async_generation_.exchange(fork_generation()) != fork_generation(); }

  /// A companion is another table that belongs with this one, such as an optimiser's state. It is flushed and closed
  /// with it. `companion` returns null for a name that has none.
  void add_companion(const std::string& name, std::shared_ptr<Feature> feature);
  [[nodiscard]] std::shared_ptr<Feature> companion(const std::string& name);

  /// As Feature's methods.
  void flush();
  void close();

 private:
  /// Calls the companions' method, and then `own`, even if one throws.
  void call_on_all(void (Feature::*method)(), void (UpdateQueue::*own)());

  ProcessMark mark_;
  std::unique_ptr<RowSource> source_;
  int64_t stored_row_bytes_;
  std::atomic<uint64_t> last_async_generation_ = UINT64_MAX;
  /// Spares most tables the lock, which a forked child might inherit held.
  std::atomic<bool> has_companions_ = false;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Feature>> companions_ GUARDED_BY(mutex_);
  /// Last, as its tasks use the source.
  UpdateQueue updates_;
};

}  // namespace featcache
