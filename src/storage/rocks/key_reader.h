#pragma once

#include <atomic>

#include "base/completion.h"
#include "base/thread_pool.h"
#include "runtime/sorted_ids.h"
#include "storage/rocks/database.h"

namespace featcache::rocks {

/// Reads batches of rows in the background. RocksDB waits for one block at a time, so it takes many threads to keep a
/// disk busy. All readers share those.
class KeyReader {
 public:
  /// Called for a key that has no row. If it does not throw, the row is zeros.
  using OnMissing = std::function<void(uint64_t)>;

  /// The database must outlive this object, which drops the reads that have not started.
  KeyReader(const Database& database, OnMissing on_missing);
  KeyReader(const KeyReader&) = delete;
  KeyReader& operator=(const KeyReader&) = delete;
  ~KeyReader();

  /// The row of keys[i] goes to out[i]. The keys are used only during the call.
  void read(std::span<const int64_t> keys, const RowMap& out, Completion done);

  [[nodiscard]] int64_t lookups() const { return lookups_; }

 private:
  class Batch;

  void read_run(std::span<const IdAt> run, const RowMap& out);

  const Database& database_;
  OnMissing on_missing_;
  std::atomic<int64_t> lookups_ = 0;
  std::atomic<bool> closing_ = false;
  /// Last, as they use the rest.
  TaskGroup tasks_;
};

}  // namespace featcache::rocks
