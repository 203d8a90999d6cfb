#include "storage/folder_group.h"

#include <algorithm>

#include "base/fail.h"
#include "storage/folder_source.h"

namespace featcache {
namespace {

void with_io_errors(const rocks::Database& database, const std::function<void()>& work) try {
  work();
} catch (const std::filesystem::filesystem_error& error) {
  fail<IoError>("cannot change or copy the files of {}: {}", database.name(), error.code().message());
}

}  // namespace

void FolderGroup::remove(const FolderSource& member) {
  if (is_leader(member)) {
    leader_ = nullptr;
    end_write_back();
  }
  std::erase_if(followers_, [&](const auto& entry) { return entry.second == &member; });
}

bool FolderGroup::has_member(const FolderSource& source) const {
  return is_leader(source) ||
         std::ranges::any_of(followers_, [&](const auto& entry) { return entry.second == &source; });
}

void FolderGroup::start_write_back(int64_t batch_bytes) {
  // From now on a crash goes back to the last flush, so all that came before must be one.
  for (const auto& [name, follower] : followers_) follower->sync();
  leader_->sync();
  batch_bytes_ = batch_bytes;
}

void FolderGroup::refuse_flushes(const std::exception_ptr& error) noexcept {
  if (!torn_by_) torn_by_ = error;
}

void FolderGroup::require_whole() const {
  if (torn_by_) std::rethrow_exception(torn_by_);
}

rocks::Database& FolderGroup::leader_database() const {
  if (leader_ == nullptr) fail<ValueError>("the table is closed");
  return leader_->database();
}

rocks::Followers FolderGroup::follower_databases() const {
  rocks::Followers databases;
  for (const auto& [name, follower] : followers_) databases[name] = &follower->database();
  return databases;
}

void FolderGroup::settle() {
  const auto held = lock();
  if (is_settled_ || leader_ == nullptr || !leader_->info().schema.updatable()) return;
  with_io_errors(leader_database(), [this] { rocks::settle(leader_database(), follower_databases()); });
  is_settled_ = true;
}

void FolderGroup::change_jointly(const std::function<void()>& step) {
  is_settled_ = false;
  const std::exception_ptr error = error_of([&] { with_io_errors(leader_database(), step); });
  if (!error) return;
  error_of([this] { settle(); });
  std::rethrow_exception(error);
}

bool FolderGroup::has_unflushed_rows() const {
  const auto has_some = [](const auto& entry) { return !entry.second->unflushed_.is_empty(); };
  return leader_ != nullptr && (!leader_->unflushed_.is_empty() || std::ranges::any_of(followers_, has_some));
}

void FolderGroup::commit_if_it_can_be_retried() {
  const auto held = lock();
  if (has_unflushed_rows() && !torn_by_ && !error_of([this] { leader_database().require_folder(); })) commit();
}

void FolderGroup::commit() {
  const auto held = lock();
  require_whole();
  settle();
  if (!has_unflushed_rows()) return;

  leader_database().require_folder();
  std::vector<std::pair<rocks::Database*, rocks::Changes>> of_followers;
  for (const auto& [name, follower] : followers_) {
    if (!follower->unflushed_.is_empty())
      of_followers.emplace_back(&follower->database(), follower->unflushed_changes());
  }
  const rocks::Changes of_leader = leader_->unflushed_changes();
  change_jointly([&] { rocks::decide_write(leader_database(), of_leader, of_followers); });
  leader_->note_flushed();
  // If this fails, the followers go on serving their unflushed rows, which are the ones that they are to get.
  settle();
  for (const auto& [name, follower] : followers_) follower->note_flushed();
}

void FolderGroup::erase(std::span<const int64_t> keys) {
  const auto held = lock();
  commit();
  change_jointly([&] { rocks::decide_erasure(leader_database(), follower_databases(), keys); });
  settle();
}

void FolderGroup::save(const std::filesystem::path& copy) {
  const auto held = lock();
  commit();
  with_io_errors(leader_database(), [&] { rocks::copy_together(leader_database(), follower_databases(), copy); });
}

void FolderGroup::restore(const std::filesystem::path& copy) {
  const auto held = lock();
  settle();
  bool is_replaced = false;
  const std::exception_ptr error = error_of([&] {
    change_jointly([&] { rocks::replace_together(leader_database(), follower_databases(), copy); });
    is_replaced = is_settled_ = true;
    for (const auto& [name, follower] : followers_) follower->note_replaced();
    leader_->note_replaced();
  });
  if (!error) {
    torn_by_ = nullptr;
    return;
  }
  // What is in memory no longer fits the folder, which only opening it again can mend.
  if (is_replaced || !leader_database().is_open()) {
    is_half_restored_ = true;
    refuse_flushes(error);
    leader_->unflushed_.clear();
    error_of([this] { leader_database().close(); });
  }
  std::rethrow_exception(error);
}

}  // namespace featcache
