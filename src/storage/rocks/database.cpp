#include "storage/rocks/database.h"

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/version.h>
#include <unistd.h>

#include "base/completion.h"
#include "base/fail.h"
#include "base/process.h"
#include "base/thread_pool.h"
#include "base/unheard.h"
#include "runtime/arrays.h"
#include "storage/rocks/gapless_replay.h"
#include "storage/rocks/log_guard.h"
#include "storage/rocks/settings.h"
#include "storage/rocks/update_entries.h"

namespace featcache::rocks {
namespace {

/// The databases that are open for writing, and the process that opened them.
std::atomic<int> writers = 0;
std::atomic<uint64_t> generation = 0;

/// The table file of a large update, until the database has taken it. A crash may leave one behind.
constexpr const char* kIncomingName = "incoming";

std::span<const std::byte> bytes_of(const rocksdb::Slice& slice) {
  return {reinterpret_cast<const std::byte*>(slice.data()), slice.size()};
}

/// Undoes one `DisableFileDeletions`. RocksDB makes such a call itself when its manifest fails, as that may then name
/// files that it takes for obsolete. Older versions undo all calls by default, and would delete those files.
template <class Db>
void allow_deletions_again(Db& db) {
  if constexpr (requires { db.EnableFileDeletions(false); }) {
    db.EnableFileDeletions(/*force=*/false).PermitUncheckedError();
  } else {
    db.EnableFileDeletions().PermitUncheckedError();
  }
}

}  // namespace

/// RocksDB has one timer thread for all of a process's writers. A child that was forked while it ran cannot have any.
class Database::WriterMark {
 public:
  explicit WriterMark(const std::string& name) {
    if (writers > 0 && generation != fork_generation()) {
      fail<Error>(
          "cannot open {} for writing in a child that was forked while its parent had such a folder open; "
          "close that one before the fork, or start the child with spawn",
          name);
    }
    generation = fork_generation();
    ++writers;
  }
  WriterMark(const WriterMark&) = delete;
  WriterMark& operator=(const WriterMark&) = delete;
  ~WriterMark() { --writers; }
};

Database::Database(const DatabaseOptions& options)
    : name_(options.folder.string()),
      files_(options.files),
      writer_mark_(options.read_only ? nullptr : std::make_unique<WriterMark>(name_)),
      environment_(make_environment(options.files)) {
  if (!options.read_only) require_safe_rocksdb(rocksdb::GetRocksVersionAsString());
  std::optional<Folder::Creation> creation;
  if (options.if_new && !options.read_only)
    creation = {*options.if_new, [this](const auto& path) { static_cast<void>(open(path, Access::kCreate)); }};
  folder_ = std::make_unique<Folder>(options.folder, options.read_only, creation);
  description_ = folder_->description();
  options.check(description_);
  row_bytes_ = byte_size(description_.row_shape, description_.dtype);

  // A writer would make a loss final, so a reader looks first.
  progress_ = Progress::load(folder_->progress_file());
  after_restart_ = !progress_.is_from_this_boot();
  if (after_restart_) updates_in_tables_ = count_updates(*open(folder_->database_path(), Access::kRead));
  db_ = open(folder_->database_path(), Access::kRead);
  const uint64_t found = count_updates(*db_);
  if (const uint64_t least = progress_.least_updates(folder_->database_path()); found < least) {
    fail<IoError>(
        "{} is damaged: {} updates were made, but only {} can be read; to go on with those, empty the file {}", name_,
        least, found, folder_->progress_file().path().string());
  }
  progress_ = {.written = found, .synced = progress_.synced};
  if (options.read_only) return;
  unlink((folder_->database_path() / kIncomingName).c_str());
  require_writer();
  write_buffer_.emplace([this] { return try_flush(); });
}

Database::~Database() {
  // A folder that was deleted after its last update, as a temporary one is, has lost nothing that anybody wanted.
  bool is_wanted = true;
  error_of([&] { is_wanted = folder_ && !folder_->is_gone(); });
  const std::exception_ptr error = error_of([this] { close(); });
  if (is_wanted) print_unheard("a table was dropped whose last updates may not survive a power cut", error);
}

void Database::check(const rocksdb::Status& status, const char* doing) const {
  if (status.ok()) return;
  std::string cause = status.ToString();
  // RocksDB knows the folder by a path that would mean nothing to the user.
  const std::string held = folder_ ? folder_->database_path().string() + "/" : "";
  if (const size_t at = cause.find(held); folder_ && at != std::string::npos)
    cause.replace(at, held.size(), "rocksdb/");
  if (status.IsCorruption()) fail<IoError>("{} is damaged: {}", name_, cause);
  if (status.IsNoSpace() && folder_) {
    uintmax_t bytes = 0;
    for (const std::filesystem::path& log : logs()) {
      uint64_t size = 0;
      if (environment_->GetFileSize(log, &size).ok()) bytes += size;
    }
    cause += fmt::format(
        "; it needs about {} MB free to rewrite its log as a table, besides room for new updates; earlier updates can "
        "be read and flushed meanwhile",
        bytes / 1'000'000 + bytes / 10'000'000 + 1);
  }
  fail<IoError>("cannot {} {}: {}", doing, name_, cause);
}

std::vector<std::filesystem::path> Database::logs() const {
  std::vector<std::filesystem::path> found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder_->database_path(), unreadable)) {
    if (entry.path().extension() == ".log") found.push_back(entry.path());
  }
  return found;
}

void Database::require_folder() const {
  if (!folder_ || !db_) fail<IoError>("{} was closed", name_);
  if (folder_->is_gone())
    fail<IoError>("{} was deleted while it was open, and its updates with it; close the table, and open it anew",
                  name_);
}

std::filesystem::path Database::find_folder() const {
  require_folder();
  return folder_->location();
}

void Database::require_every_file() const {
  require_folder();
  const auto require = [this](bool is_there, const std::string& what) {
    if (!is_there) fail<IoError>("{} is damaged: {} was deleted or moved while it was open", name_, what);
  };
  require(folder_->has_own_files(), "a part of it");
  if (state_ != State::kWriting) return;
  std::unique_ptr<rocksdb::LogFile> log;
  require(db_->GetCurrentWalFile(&log).ok(), "its log");
  // A compaction may end meanwhile, and its inputs must stay until they have been looked for.
  check(db_->DisableFileDeletions(), "write to");
  std::vector<std::string> names;
  uint64_t manifest_bytes = 0;
  const std::exception_ptr error = error_of([&] {
    check(db_->GetLiveFiles(names, &manifest_bytes, /*flush_memtable=*/false), "read");
    for (const std::string& name : names) {
      const bool is_needed = !name.starts_with("/OPTIONS");
      require(!is_needed || environment_->FileExists(folder_->database_path().string() + name).ok(), "rocksdb" + name);
    }
  });
  allow_deletions_again(*db_);
  if (error) std::rethrow_exception(error);
}

Database::Handle Database::open(const std::filesystem::path& path, Access access) const {
  rocksdb::Options options = database_options(*environment_);
  options.create_if_missing = access == Access::kCreate;
  // What was not synced before a power cut may be anything. Progress then vouches for the rest.
  const auto replay = std::make_shared<GaplessReplay>(updates_in_tables_);
  if (after_restart_) {
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
    options.wal_filter = replay.get();
  }
  std::unique_ptr<rocksdb::DB> db;
  check(open_database(options, path, access == Access::kRead, db), access == Access::kRead ? "open" : "write to");
  return {db.release(), [replay](rocksdb::DB* opened) { delete opened; }};
}

uint64_t Database::read_number(rocksdb::DB& db, char kind) const {
  std::string value;
  const rocksdb::Status status = db.Get({}, Key(kind, 0).slice(), &value);
  if (!status.IsNotFound()) check(status, "read");
  uint64_t number = 0;
  std::memcpy(&number, value.data(), std::min(sizeof number, value.size()));
  return number;
}

uint64_t Database::count_updates(rocksdb::DB& db) const { return read_number(db, Key::kCount); }

uint64_t Database::last_step() const {
  const std::shared_lock lock(mutex_);
  return read_number(opened(), Key::kStep);
}

void Database::replace(Handle db) {
  const std::lock_guard turn(turnstile_);
  const std::lock_guard lock(mutex_);
  db_.swap(db);
}

rocksdb::DB& Database::opened() const {
  if (!db_) fail<IoError>("{} was closed", name_);
  return *db_;
}

uint64_t Database::fall_back_to_reading(uint64_t most_updates) {
  state_ = State::kFailed;
  rocksdb::CancelAllBackgroundWork(db_.get(), true);  // Its files then stay as they are.
  Handle reader = open(folder_->database_path(), Access::kRead);
  const uint64_t found = count_updates(*reader);
  if (found < progress_.written || found > most_updates) {
    fail<IoError>("after a failed write, {} holds {} updates and not {}; close it and open it again", name_, found,
                  progress_.written);
  }
  replace(std::move(reader));
  state_ = State::kReading;
  return found;
}

void Database::require_writer() {
  if (state_ == State::kFailed) fall_back_to_reading(progress_.written);
  if (state_ == State::kWriting) return;
  if (!after_restart_) progress_.save(folder_->progress_file());  // It may name a torn record, whose log now goes.
  // It moves what the logs hold into synced tables.
  replace(open(folder_->database_path(), Access::kWrite));
  if (std::exchange(after_restart_, false)) progress_.save(folder_->progress_file());
  state_ = State::kWriting;
  distrusts_logs_ = false;
}

void Database::write(const Changes& changes, int64_t rows) try {
  constexpr int64_t kBytesPerEntry = 24;
  if (is_too_large_for_the_log(rows, row_bytes_)) return write_as_table(changes);
  require_folder();
  rocksdb::WriteBatch batch((rows + 4) * (row_bytes_ + kBytesPerEntry));
  check(fill_batch(changes, row_bytes_, progress_.written + 1, batch), "write to");
  commit([&](rocksdb::DB& db) { return db.Write({}, &batch); });
} catch (const std::bad_alloc&) {
  fail<MemoryError>("no memory is left to write {} rows to {}; update fewer at a time", rows, name_);
}

void Database::write_as_table(const Changes& changes) {
  require_folder();
  const std::string path = folder_->database_path() / kIncomingName;
  write_table_file_at(changes, path);
  const std::exception_ptr error = error_of([&] { ingest(path); });
  unlink(path.c_str());
  if (error) std::rethrow_exception(error);
}

void Database::write_table_file_at(const Changes& changes, const std::string& path) const {
  unlink(path.c_str());  // It may be a link to one of the database's tables.
  const std::exception_ptr error = error_of(
      [&] { check(write_table_file(changes, row_bytes_, database_options(*environment_), path), "write to"); });
  if (!error) return;
  unlink(path.c_str());
  std::rethrow_exception(error);
}

void Database::ingest(const std::string& path) {
  rocksdb::IngestExternalFileOptions by_link;
  by_link.move_files = true;
  by_link.write_global_seqno = false;
  commit([&](rocksdb::DB& db) {
    const KeepTables kept;
    return db.IngestExternalFile({path}, by_link);
  });
}

void Database::commit(const Write& write) {
  uint64_t buffered_bytes = 0;
  {
    const Lock lock(write_mutex_);
    // RocksDB also refuses a write for an earlier failure of its background work, whose cause may be gone.
    const std::exception_ptr error = error_of([&] { write_once(write); });
    if (error && (state_ == State::kFailed || error_of([&] { write_once(write); }))) std::rethrow_exception(error);
    note_written();
    db_->GetIntProperty(rocksdb::DB::Properties::kCurSizeActiveMemTable, &buffered_bytes);
  }
  // The update stands whatever happens here.
  if (write_buffer_) run_unattended([&] { write_buffer_->resize(static_cast<int64_t>(buffered_bytes)); });
}

bool Database::try_flush() {
  if (!write_mutex_.try_lock()) return false;
  const Lock lock(write_mutex_, std::adopt_lock);
  rocksdb::FlushOptions at_once;
  at_once.wait = false;
  at_once.allow_write_stall = true;
  // If the flush fails, so does this database's next write, which then opens it again.
  return state_ == State::kWriting && db_->Flush(at_once).ok();
}

void Database::write_once(const Write& write) {
  require_writer();
  const std::exception_ptr error = error_of([&] { check(write(*db_), "write to"); });
  if (!error) return;
  // The log may have got the whole record all the same. The update has then happened.
  uint64_t found = 0;
  error_of([&] { found = fall_back_to_reading(progress_.written + 1); });
  if (found <= progress_.written) std::rethrow_exception(error);
}

void Database::note_written() {
  progress_ = {.written = progress_.written + 1, .synced = progress_.synced};
  // The update stands whatever happens here. A record that lags only asks for less.
  error_of([this] {
    std::unique_ptr<rocksdb::LogFile> log;
    check(db_->GetCurrentWalFile(&log), "read");
    progress_.log_number = log->LogNumber();
    progress_.log_bytes = log->SizeFileBytes();
    progress_.save(folder_->progress_file());
  });
}

rocksdb::Status Database::sync_logs_as_files() const {
  for (const std::filesystem::path& path : logs()) {
    std::unique_ptr<rocksdb::WritableFile> log;
    rocksdb::Status status = environment_->ReopenWritableFile(path, &log, {});
    if (status.ok()) status = log->Sync();
    if (!status.ok()) return status;
  }
  sync_folder(folder_->database_path());
  return {};
}

void Database::sync() {
  const Lock lock(write_mutex_);
  if (!writer_mark_) return;
  require_every_file();
  if (progress_.synced == progress_.written) return;
  if (distrusts_logs_) require_writer();
  // Becoming a writer again would rewrite the logs, for which a full disk has no room.
  const rocksdb::Status status = state_ == State::kWriting ? db_->SyncWAL() : sync_logs_as_files();
  if (!status.ok()) {
    distrusts_logs_ = true;
    state_ = State::kFailed;
  }
  check(status, "write to");
  progress_.synced = progress_.written;
  error_of([this] {
    progress_.save(folder_->progress_file());
    folder_->progress_file().sync();
  });
}

void Database::close() {
  if (!folder_) return;
  write_buffer_.reset();
  const std::exception_ptr error = error_of([this] {
    if (progress_.synced != progress_.written) sync();
  });
  // So that the next opening has no log to replay.
  if (state_ == State::kWriting) error_of([this] { check(db_->Flush({}), "write to"); });
  replace(nullptr);
  folder_.reset();
  environment_.reset();
  writer_mark_.reset();
  if (error) std::rethrow_exception(error);
}

const std::byte* Database::checked_row(uint64_t key, std::span<const std::byte> value) const {
  if (std::ssize(value) != row_bytes_)
    fail<IoError>("{} is damaged: the row {} has {} bytes, not {}", name_, key, value.size(), row_bytes_);
  static constexpr std::byte kEmptyRow{};
  return value.empty() ? &kEmptyRow : value.data();
}

void Database::look_up(std::span<const uint64_t> keys, const VisitRow& visit) const {
  const size_t count = keys.size();
  std::vector<Key> encoded(count);
  std::vector<rocksdb::Slice> slices(count);
  for (size_t i = 0; i < count; ++i) slices[i] = (encoded[i] = Key(Key::kRow, keys[i])).slice();
  std::vector<rocksdb::Status> statuses(count);

  std::unique_lock turn(turnstile_);
  const std::shared_lock lock(mutex_);
  turn.unlock();
  std::vector<rocksdb::PinnableSlice> values(count);
  rocksdb::DB& db = opened();
  db.MultiGet({}, db.DefaultColumnFamily(), count, slices.data(), values.data(), statuses.data(), true);
  for (size_t i = 0; i < count; ++i) {
    const bool missing = statuses[i].IsNotFound();
    if (!missing) check(statuses[i], "read");
    visit(keys[i], missing ? nullptr : checked_row(keys[i], bytes_of(values[i])));
  }
}

void Database::for_each(char kind, uint64_t first, int64_t limit,
                        const std::function<void(uint64_t, std::span<const std::byte>)>& visit) const {
  const Key end(static_cast<char>(kind + 1), 0);
  const rocksdb::Slice bound = end.slice();
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::shared_lock lock(mutex_);
  const std::unique_ptr<rocksdb::Iterator> entry(opened().NewIterator(options));
  for (entry->Seek(Key(kind, first).slice()); limit > 0 && entry->Valid(); entry->Next(), --limit)
    visit(Key::number_of(entry->key()), bytes_of(entry->value()));
  check(entry->status(), "read");
}

void Database::scan(const VisitRow& visit, uint64_t first, int64_t limit) const {
  for_each(Key::kRow, first, limit,
           [&](uint64_t key, std::span<const std::byte> value) { visit(key, checked_row(key, value)); });
}

void Database::scan_new_ids(const std::function<void(std::span<const int64_t>)>& visit) const {
  std::vector<int64_t> aligned;
  for_each(Key::kNewIds, 0, INT64_MAX, [&](uint64_t /*first*/, std::span<const std::byte> value) {
    if (value.empty() || value.size() % sizeof(int64_t) != 0)
      fail<IoError>("{} is damaged: a list of ids has {} bytes", name_, value.size());
    aligned.resize(value.size() / sizeof(int64_t));
    std::memcpy(aligned.data(), value.data(), value.size());
    visit(aligned);
  });
}

}  // namespace featcache::rocks
