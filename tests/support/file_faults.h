#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace rocksdb {
class FileSystem;
}

namespace featcache::test {

/// A test's hand on RocksDB's files. It must outlive the features that use them.
struct FileFaults {
  static constexpr int64_t kEndless = INT64_MAX;

  [[nodiscard]] std::shared_ptr<rocksdb::FileSystem> files();

  /// Bytes that may still be written. A write that does not fit is cut short, as on a full disk.
  std::atomic<int64_t> free_bytes = kEndless;
  std::atomic<bool> fail_reads = false;
  std::atomic<bool> fail_syncs = false;
  /// That many syncs succeed, and the next one fails. Negative for none.
  std::atomic<int64_t> syncs_before_a_failure = -1;
  /// Writes to the log arrive whole, but are reported as failed.
  std::atomic<bool> misreport_writes = false;
  /// Writes to the log wait.
  std::atomic<bool> hold_writes = false;

  std::atomic<int64_t> held_writes = 0;
  std::atomic<int64_t> failed_syncs = 0;
  /// Written to the log since it was last synced: what a power cut may take.
  std::atomic<int64_t> unsynced_log_bytes = 0;
};

/// While it lives, no file of the process can be written beyond that size. It reaches files that are not RocksDB's too.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(uint64_t bytes);
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit();

 private:
  uint64_t before_;
};

}  // namespace featcache::test
