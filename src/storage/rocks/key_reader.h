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
  /// As `Database::look_up`.
  using LookUp = std::function<void(std::span<const uint64_t> keys, const VisitRow& visit)>;
  /// Called on any thread for each place of a key that has no row. It may fill that place, or throw.
  using OnMissing = std::function<void(uint64_t key, std::byte* place)>;

  /// What is looked up must outlive this object, which drops the reads that have not started.
  KeyReader(LookUp look_up, int64_t row_bytes);
  explicit KeyReader(const Database& database)
      : KeyReader(std::bind_front(&Database::look_up, &database), database.row_bytes()) {}
  KeyReader(const KeyReader&) = delete;
  KeyReader& operator=(const KeyReader&) = delete;
  ~KeyReader();

  /// The row of keys[i] goes to out[i]. The keys are used only during the call.
  void read(std::span<const int64_t> keys, const RowMap& out, OnMissing on_missing, Completion done);

  [[nodiscard]] int64_t lookups() const { return lookups_; }

 private:
  class Batch;

  void read_run(std::span<const IdAt> run, const RowMap& out, const OnMissing& on_missing);

  LookUp look_up_;
  int64_t row_bytes_;
  std::atomic<int64_t> lookups_ = 0;
  std::atomic<bool> closing_ = false;
  /// Last, as they use the rest.
  TaskGroup tasks_;
};

}  // namespace featcache::rocks
