#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "storage/rocks/changes.h"
#include "storage/rocks/folder.h"
#include "storage/rocks/progress.h"
#include "storage/rocks/write_buffers.h"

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
  explicit Database(const DatabaseOptions& options);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] int64_t row_bytes() const { return row_bytes_; }
  /// Where the folder is now. Throws if it is gone. Not beside `close`.
  [[nodiscard]] std::filesystem::path find_folder() const;
  /// The same check, which is quick enough to make before each write.
  void require_folder() const;
  /// Not beside a write.
  [[nodiscard]] uint64_t num_updates() const { return progress_.written; }
  /// The last `Changes::step`, or 0.
  [[nodiscard]] uint64_t last_step() const;
  /// As in its options.
  [[nodiscard]] const std::shared_ptr<rocksdb::FileSystem>& files() const { return files_; }

  /// Visits the rows of distinct, ascending keys, in order.
  void look_up(std::span<const uint64_t> keys, const VisitRow& visit) const;
  /// Visits up to `limit` rows from the key `first` on, in order.
  void scan(const VisitRow& visit, uint64_t first = 0, int64_t limit = INT64_MAX) const;
  /// Visits each list of new ids that was written.
  void scan_new_ids(const std::function<void(std::span<const int64_t>)>& visit) const;

  /// One atomic write of `rows` rows, which survives a crash of the process.
  void write(const Changes& changes, int64_t rows);
  /// The same without the log: it writes a table file, and survives a power cut.
  void write_as_table(const Changes& changes);
  /// It needs no room on the disk. It throws if any file that the updates depend on has been deleted.
  void sync();
  /// Syncs, and frees the folder even if that throws.
  void close();

  // The steps by which several databases change together, in database_steps.cpp. joint_changes.h puts them in order.

  /// Makes sure that `num_updates` is what the next opening would find, which after a failed write may be in doubt.
  void prepare_to_write();
  /// Writes the changes to a file that counts only once another database, the leader, has made that many updates.
  void stage(const Changes& changes, uint64_t leader_updates);
  /// Applies what was staged if the leader has got that far, and deletes it in any case.
  void settle_staged(uint64_t leader_updates);
  /// Makes an existing, empty folder a copy of this one as it is now, with hard links to its table files.
  void copy_into(const std::filesystem::path& folder);
  /// Prepares a replacement of all the database's contents: by those of another, or with null by nothing.
  void stage_replacement(const Database* by);
  /// Swaps the replacement in, in one step. Reads wait meanwhile. If it throws after that step, the database is closed.
  void switch_to_replacement();
  [[nodiscard]] const Folder& folder() const { return *folder_; }
  [[nodiscard]] bool is_open() const { return db_ != nullptr; }

 private:
  class WriterMark;
  using Handle = std::shared_ptr<rocksdb::DB>;
  /// Applies one update to the database, or fails.
  using Write = std::function<rocksdb::Status(rocksdb::DB& db)>;
  enum class Access { kRead, kWrite, kCreate };

  [[nodiscard]] Handle open(const std::filesystem::path& path, Access access) const;
  /// The number under (`kind`, 0), or 0.
  [[nodiscard]] uint64_t read_number(rocksdb::DB& db, char kind) const;
  [[nodiscard]] uint64_t count_updates(rocksdb::DB& db) const;
  /// Replaces a writer that has failed with a reader of what its files hold. Returns the number of updates in those.
  uint64_t fall_back_to_reading(uint64_t most_updates);
  void require_writer();
  void require_every_file() const;
  void write_table_file_at(const Changes& changes, const std::string& path) const;
  /// Every update changes the count, so RocksDB flushes the earlier ones before it takes the file. They stay in order.
  void ingest(const std::string& path);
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
  void for_each(char kind, uint64_t first, int64_t limit,
                const std::function<void(uint64_t, std::span<const std::byte>)>& visit) const;
  [[nodiscard]] const std::byte* checked_row(uint64_t key, std::span<const std::byte> value) const;
  void check(const rocksdb::Status& status, const char* doing) const;

  std::string name_;
  std::shared_ptr<rocksdb::FileSystem> files_;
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
