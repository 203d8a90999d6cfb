#pragma once

#include <atomic>
#include <exception>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "storage/rocks/joint_changes.h"

namespace featcache {

class FolderSource;

/// A table with a folder, the *leader*, and the open tables of its optimisers' state, the *followers*. They are under
/// write-back together, and are flushed, saved and restored as one. Any thread may call any method.
class FolderGroup {
 public:
  explicit FolderGroup(FolderSource& leader) : leader_(&leader) {}

  /// While it is held, no other thread writes or flushes a member. The members' update queues come before it.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }

  // These need that lock.
  void add_follower(const std::string& name, FolderSource& follower) { followers_[name] = &follower; }
  void remove(const FolderSource& member);
  [[nodiscard]] bool is_leader(const FolderSource& member) const { return &member == leader_; }
  [[nodiscard]] bool has_member(const FolderSource& source) const;
  void start_write_back(int64_t batch_bytes);
  void end_write_back() { batch_bytes_ = 0; }
  [[nodiscard]] bool writes_back() const { return batch_bytes_ > 0; }
  /// Of the batches in which changed rows wait for the disk.
  [[nodiscard]] int64_t batch_bytes() const { return batch_bytes_; }
  /// For unflushed changes that have lost a part. Flushes and writes throw that error until a restore.
  void refuse_flushes(const std::exception_ptr& error) noexcept;
  void require_whole() const;

  /// Finishes or deletes what an earlier failure or crash has left of a joint change.
  void settle();
  /// Stores all members' unflushed rows, all or nothing. If it throws, they are kept.
  void commit();
  /// The same, unless trying again could not help or there is nothing to store.
  void commit_if_it_can_be_retried();
  /// Whether a restore has failed after its point of no return. It takes no lock.
  [[nodiscard]] bool is_half_restored() const { return is_half_restored_; }

  // These need a leader that is open.
  /// Commits, and then erases distinct keys, which ascend as unsigned numbers.
  void erase(std::span<const int64_t> keys);
  /// Commits, and then copies the members into an existing, empty folder.
  void save(const std::filesystem::path& copy);
  /// Gives the members the contents of such a copy, and drops their unflushed rows. If it throws, either nothing has
  /// changed or the leader's database is closed.
  void restore(const std::filesystem::path& copy);

 private:
  [[nodiscard]] bool has_unflushed_rows() const;
  [[nodiscard]] rocks::Database& leader_database() const;
  [[nodiscard]] rocks::Followers follower_databases() const;
  /// Runs a step that stages files. If it throws, they are settled now or else before the next write.
  void change_jointly(const std::function<void()>& step);

  std::recursive_mutex mutex_;
  /// Null once it is closed.
  FolderSource* leader_;
  std::map<std::string, FolderSource*> followers_;
  int64_t batch_bytes_ = 0;
  bool is_settled_ = false;
  std::atomic<bool> is_half_restored_ = false;
  std::exception_ptr torn_by_;
};

}  // namespace featcache
