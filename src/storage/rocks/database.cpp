#include "storage/rocks/database.h"

#include <rocksdb/convenience.h>
#include <rocksdb/db.h>

#include "base/completion.h"
#include "base/fail.h"
#include "base/process.h"
#include "base/thread_pool.h"
#include "runtime/arrays.h"
#include "storage/rocks/gapless_replay.h"
#include "storage/rocks/settings.h"

namespace featcache::rocks {
namespace {

/// The databases that are open for writing, and the process that opened them.
std::atomic<int> writers = 0;
std::atomic<uint64_t> generation = 0;

rocksdb::Slice slice_of(const void* data, size_t bytes) { return {static_cast<const char*>(data), bytes}; }

std::span<const std::byte> bytes_of(const rocksdb::Slice& slice) {
  return {reinterpret_cast<const std::byte*>(slice.data()), slice.size()};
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
      writer_mark_(options.read_only ? nullptr : std::make_unique<WriterMark>(name_)),
      environment_(make_environment(options.files)) {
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
  require_writer();
  write_buffer_.emplace([this] { return try_flush(); });
}

Database::~Database() {
  error_of([this] { close(); });
}

void Database::check(const rocksdb::Status& status, const char* doing) const {
  if (status.ok()) return;
  if (status.IsCorruption()) fail<IoError>("{} is damaged: {}", name_, status.ToString());
  fail<IoError>("cannot {} {}: {}", doing, name_, status.ToString());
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

uint64_t Database::count_updates(rocksdb::DB& db) const {
  std::string value;
  const rocksdb::Status status = db.Get({}, Key(Key::kCount, 0).slice(), &value);
  if (!status.IsNotFound()) check(status, "read");
  uint64_t count = 0;
  std::memcpy(&count, value.data(), std::min(sizeof count, value.size()));
  return count;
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
}

void Database::write(const Update& update, std::span<const int64_t> new_ids) try {
  constexpr int64_t kBytesPerEntry = 16;
  constexpr uint64_t kOne = 1;
  rocksdb::WriteBatch batch((update.size() + 4) * (row_bytes_ + kBytesPerEntry) + new_ids.size_bytes());
  check(GaplessReplay::add_number(batch, progress_.written + 1), "write to");
  check(batch.Merge(Key(Key::kCount, 0).slice(), slice_of(&kOne, sizeof kOne)), "write to");
  if (!new_ids.empty())
    check(batch.Put(Key(Key::kNewIds, new_ids[0]).slice(), slice_of(new_ids.data(), new_ids.size_bytes())), "write to");
  const auto* ids = elements<int64_t>(update.ids);
  const auto* positions = elements<int64_t>(update.positions);
  const RowMap rows = rows_of(update.values);
  for (int64_t i = 0, count = update.size(); i < count; ++i)
    check(batch.Put(Key(Key::kRow, ids[i]).slice(), slice_of(rows[positions[i]], row_bytes_)), "write to");

  const uint64_t buffered_bytes = commit(batch);
  // The update stands whatever happens here.
  if (write_buffer_) run_unattended([&] { write_buffer_->resize(static_cast<int64_t>(buffered_bytes)); });
} catch (const std::bad_alloc&) {
  fail<MemoryError>("no memory is left to write {} rows to {}; update fewer at a time", update.size(), name_);
}

uint64_t Database::commit(rocksdb::WriteBatch& batch) {
  const Lock lock(write_mutex_);
  // RocksDB also refuses a write for an earlier failure of its background work, whose cause may be gone.
  const std::exception_ptr error = error_of([&] { write_once(batch); });
  if (error && (state_ == State::kFailed || error_of([&] { write_once(batch); }))) std::rethrow_exception(error);
  note_written();
  uint64_t buffered_bytes = 0;
  db_->GetIntProperty(rocksdb::DB::Properties::kCurSizeActiveMemTable, &buffered_bytes);
  return buffered_bytes;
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

void Database::write_once(rocksdb::WriteBatch& batch) {
  require_writer();
  const std::exception_ptr error = error_of([&] { check(db_->Write({}, &batch), "write to"); });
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

void Database::sync() {
  const Lock lock(write_mutex_);
  if (!writer_mark_ || progress_.synced == progress_.written) return;
  require_writer();
  const rocksdb::Status status = db_->SyncWAL();
  // After a failure the system may have dropped the pages, so a second sync of that log would prove nothing.
  if (!status.ok()) state_ = State::kFailed;
  check(status, "write to");
  progress_.synced = progress_.written;
  error_of([this] {
    progress_.save(folder_->progress_file());
    folder_->progress_file().sync();
  });
}

void Database::close() {
  if (!db_) return;
  write_buffer_.reset();
  const std::exception_ptr error = error_of([this] { sync(); });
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

void Database::look_up(std::span<const uint64_t> keys, const Visit& visit) const {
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

void Database::for_each(char kind, const std::function<void(uint64_t, std::span<const std::byte>)>& visit) const {
  const Key end(static_cast<char>(kind + 1), 0);
  const rocksdb::Slice bound = end.slice();
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &bound;
  const std::shared_lock lock(mutex_);
  const std::unique_ptr<rocksdb::Iterator> entry(opened().NewIterator(options));
  for (entry->Seek(Key(kind, 0).slice()); entry->Valid(); entry->Next())
    visit(Key::number_of(entry->key()), bytes_of(entry->value()));
  check(entry->status(), "read");
}

void Database::scan(const Visit& visit) const {
  for_each(Key::kRow, [&](uint64_t key, std::span<const std::byte> value) { visit(key, checked_row(key, value)); });
}

void Database::scan_new_ids(const std::function<void(std::span<const int64_t>)>& visit) const {
  std::vector<int64_t> aligned;
  for_each(Key::kNewIds, [&](uint64_t /*first*/, std::span<const std::byte> value) {
    if (value.empty() || value.size() % sizeof(int64_t) != 0)
      fail<IoError>("{} is damaged: a list of ids has {} bytes", name_, value.size());
    aligned.resize(value.size() / sizeof(int64_t));
    std::memcpy(aligned.data(), value.data(), value.size());
    visit(aligned);
  });
}

}  // namespace featcache::rocks
