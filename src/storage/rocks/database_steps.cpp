// A database's share of the changes that several make together: staged writes, copies and replacements.
#include <rocksdb/convenience.h>
#include <rocksdb/utilities/checkpoint.h>

#include "base/completion.h"
#include "base/fail.h"
#include "storage/rocks/database.h"

namespace featcache::rocks {

void Database::prepare_to_write() {
  require_folder();
  const Lock lock(write_mutex_);
  require_writer();
}

void Database::stage(const Changes& changes, uint64_t leader_updates) {
  prepare_to_write();
  sync();  // The file's name counts on the earlier updates.
  write_table_file_at(changes, folder_->staged_path({leader_updates, num_updates() + 1}));
  sync_folder(folder_->database_path());
}

void Database::settle_staged(uint64_t leader_updates) {
  require_folder();
  for (const Folder::Staged& staged : Folder::staged_in(folder_->database_path())) {
    prepare_to_write();
    const std::filesystem::path path = folder_->staged_path(staged);
    // With another number of its own, the file was applied and then a crash kept it from being deleted.
    if (staged.leader_updates <= leader_updates && staged.own_update == num_updates() + 1) ingest(path);
    std::filesystem::remove(path);
    sync_folder(folder_->database_path());
  }
}

void Database::copy_into(const std::filesystem::path& folder) {
  prepare_to_write();
  Folder::set_up_copy(folder, description_, num_updates(), [this](const std::filesystem::path& database) {
    const Lock lock(write_mutex_);
    const auto copy = [&] {
      rocksdb::Checkpoint* created = nullptr;
      check(rocksdb::Checkpoint::Create(db_.get(), &created), "save a checkpoint of");
      check(std::unique_ptr<rocksdb::Checkpoint>(created)->CreateCheckpoint(database), "save a checkpoint of");
    };
    const auto reopen_and_copy = [&] {
      std::filesystem::remove_all(database);
      fall_back_to_reading(progress_.written);
      require_writer();
      copy();
    };
    // As in `commit`: RocksDB keeps an error of its background work, whose cause may be gone, until it is opened again.
    const std::exception_ptr error = error_of(copy);
    if (error && error_of(reopen_and_copy)) std::rethrow_exception(error);
  });
}

void Database::stage_replacement(const Database* by) {
  require_folder();
  folder_->stage_replacement([&](const std::filesystem::path& staged) {
    by != nullptr ? by->folder_->link_database_into(staged) : static_cast<void>(open(staged, Access::kCreate));
  });
}

void Database::switch_to_replacement() {
  require_folder();
  const Lock writing(write_mutex_);
  // The record would take the replacement, which may have fewer updates, for a damaged database.
  Progress().save(folder_->progress_file());
  folder_->progress_file().sync();
  if (state_ == State::kWriting) {
    state_ = State::kFailed;
    rocksdb::CancelAllBackgroundWork(db_.get(), true);
  }
  folder_->swap_in_replacement();

  const std::lock_guard turn(turnstile_);
  const std::lock_guard lock(mutex_);
  db_.reset();
  progress_ = {};
  folder_->hold_database_anew();
  Handle reader = open(folder_->database_path(), Access::kRead);
  const uint64_t found = count_updates(*reader);
  progress_ = {.written = found, .synced = found};
  progress_.save(folder_->progress_file());
  db_ = std::move(reader);
  state_ = State::kReading;
  distrusts_logs_ = false;
}

}  // namespace featcache::rocks
