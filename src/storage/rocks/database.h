#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "storage/rocks/folder.h"
#include "storage/rocks/progress.h"
#include "storage/rocks/write_buffers.h"
#include "storage/update.h"

namespace rocksdb {
class DB;
class Env;
class FileSystem;
class Status;
}  // namespace rocksdb

namespace featcache::rocks {

struct DatabaseOptions {
  std::filesystem::path folder;
  bool read_only = false;
  /// What to create, if the folder is new.
  std::optional<Description> if_new = std::nullopt;
  /// Throws if the folder holds something else than is wanted. Nothing has been changed by then.
  std::function<void(const Description&)> check;
  /// Puts something between RocksDB and the system, such as faults.
  std::shared_ptr<rocksdb::FileSystem> files = nullptr;
};

/// Rows under 64-bit keys, in RocksDB. Every failure is an IoError that names the folder, and leaves this usable.
/// Any threads may read, beside one that writes, syncs or closes.
class Database {
 public:
  /// A stored value, or null for a key that has none.
  using Visit = std::function<void(uint64_t key, const std::byte* value)>;

  explicit Database(const DatabaseOptions& options);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  /// Where the folder is now. Throws if it is gone. Not beside `close`.
  [[nodiscard]] std::filesystem::path find_folder() const;
  /// Not beside a write.
  [[nodiscard]] uint64_t num_updates() const { return progress_.written; }

  /// Visits the rows of distinct, ascending keys, in order.
  void look_up(std::span<const uint64_t> keys, const Visit& visit) const;
  /// Visits all rows, in order.
  void scan(const Visit& visit) const;
  /// Visits each list of new ids that was written.
  void scan_new_ids(const std::function<void(std::span<const int64_t>)>& visit) const;

  /// One atomic write, which survives a crash of the process. `is_new` picks the ids for `scan_new_ids`, if it is set.
  void write(const Update& update, const std::function<bool(int64_t id)>& is_new);
  /// It needs no room on the disk. It throws if any file that the updates depend on has been deleted.
  void sync();
  /// Syncs, and frees the folder even if that throws.
  void close();

 private:
  class WriterMark;
  using Handle = std::shared_ptr<rocksdb::DB>;
  /// Applies one update to the database, or fails.
  using Write = std::function<rocksdb::Status(rocksdb::DB& db)>;
  enum class Access { kRead, kWrite, kCreate };

  [[nodiscard]] Handle open(const std::filesystem::path& path, Access access) const;
  [[nodiscard]] uint64_t count_updates(rocksdb::DB& db) const;
  /// Replaces a writer that has failed with a reader of what its files hold. Returns the number of updates in those.
  uint64_t fall_back_to_reading(uint64_t most_updates);
  void require_writer();
  void require_folder() const;
  void require_every_file() const;
  void write_through_log(const Update& update, const std::function<bool(int64_t)>& is_new);
  void write_as_table(const Update& update, const std::function<bool(int64_t)>& is_new);
  void write_once(const Write& write);
  void commit(const Write& write) EXCLUDES(write_mutex_);
  /// In the database's folder.
  [[nodiscard]] std::vector<std::filesystem::path> logs() const;
  /// For a database that is no writer at the moment.
  [[nodiscard]] rocksdb::Status sync_logs_as_files() const;
  /// For another database's writer. See WriteBuffer.
  bool try_flush();
  void note_written();
  void replace(Handle db);
  /// With `mutex_` held.
  [[nodiscard]] rocksdb::DB& opened() const;
  void for_each(char kind, const std::function<void(uint64_t, std::span<const std::byte>)>& visit) const;
  [[nodiscard]] const std::byte* checked_row(uint64_t key, std::span<const std::byte> value) const;
  void check(const rocksdb::Status& status, const char* doing) const;

  std::string name_;
  std::unique_ptr<WriterMark> writer_mark_;
  std::unique_ptr<rocksdb::Env> environment_;
  std::unique_ptr<Folder> folder_;
  Description description_;
  int64_t row_bytes_ = 0;
  Progress progress_;
  /// Until a writer has opened them, the logs may be as a power cut left them.
  bool after_restart_ = false;
  std::optional<uint64_t> updates_in_tables_;
  /// After a failed sync the system may have dropped the pages, so a second sync of those logs would prove nothing.
  bool distrusts_logs_ = false;
  /// kFailed is a writer that takes no more writes. It still serves reads.
  enum class State { kReading, kWriting, kFailed } state_ = State::kReading;

  /// Exclusive to replace `db_`, which is null once closed.
  mutable std::shared_mutex mutex_;
  /// Keeps new readers from holding up the replacement for ever.
  mutable std::mutex turnstile_;
  Handle db_;
  /// Held by a write or a sync, so that `try_flush` never meets a database that is changing its state.
  Mutex write_mutex_;
  /// Set in a writer. Last, as it calls `try_flush`.
  std::optional<WriteBuffer> write_buffer_;
};

}  // namespace featcache::rocks
