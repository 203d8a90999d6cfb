#pragma once

#include <memory>
#include <mutex>

#include "storage/database_source.h"
#include "storage/write_back/unflushed_rows.h"

namespace featcache {

class FolderGroup;

/// The source of every table that has a folder. It passes updates on to the database at once or, under write-back, at
/// the next flush. Any threads may read, beside one that calls the other methods.
///
/// It starts as the leader of a group of its own. See FolderGroup.
class FolderSource final : public HostSource {
 public:
  /// `id_bound` is a number that most of a key table's ids are below, or 0.
  explicit FolderSource(std::unique_ptr<DatabaseSource> stored, int64_t id_bound = 0);
  ~FolderSource() override;

  [[nodiscard]] FolderGroup& group() const { return *group_; }
  /// Becomes a follower in that one's group. Only before any other use.
  void follow(FolderSource& leader, const std::string& name);
  /// Throws for a follower, whose group changes only through its leader. `doing` is like "erase keys".
  void require_leader(std::string_view doing) const;
  [[nodiscard]] rocks::Database& database() const { return stored_->database(); }
  /// The updates of the folder's whole life. Those that are not flushed yet count as one.
  [[nodiscard]] uint64_t num_updates() const;
  [[nodiscard]] uint64_t last_step() const;

  /// Lets a cache keep changed rows. In a leader this starts write-back, with batches of that size, for the group.
  /// Throws if another cache does so already.
  void attach(std::shared_ptr<RowKeeper> keeper, int64_t batch_bytes);
  /// Takes the changed rows from the cache. A leader then flushes, and prints any error.
  void detach() noexcept;
  [[nodiscard]] bool has_keeper() const { return unflushed_.keeper() != nullptr; }
  /// Throws what the next write would for a failing disk, and waits as that would. Only memory can fail it then.
  void prepare_to_write();

  void read(const Array& ids, const RowMap& out, Priority priority, Completion done) override {
    unflushed_.read(ids, out, priority, *stored_, std::move(done));
  }
  void write(Update& update) override;
  void sync() override;
  void release_files() override;

  [[nodiscard]] TierStats stats() const override;
  void require_intact() const override;
  [[nodiscard]] int64_t merge_gap_bytes() const override { return stored_->merge_gap_bytes(); }
  [[nodiscard]] int64_t scan_lanes() const override { return stored_->scan_lanes(); }
  [[nodiscard]] RowFile* original_file() override { return stored_->original_file(); }
  [[nodiscard]] bool is_best_read_alone(int64_t id) const override {
    return is_unflushed(id) || stored_->is_best_read_alone(id);
  }
  // A flush adds a row to the database before it takes it from the unflushed, hence the order of these tests.
  [[nodiscard]] bool has_updated_rows() const override { return !unflushed_.is_empty() || stored_->has_updated_rows(); }
  [[nodiscard]] bool is_updated(int64_t id) const override { return is_unflushed(id) || stored_->is_updated(id); }

 private:
  friend class FolderGroup;

  [[nodiscard]] bool is_unflushed(int64_t id) const {
    return in_range(id, unflushed_.ids().bound()) && unflushed_.ids().contains(id);
  }
  [[nodiscard]] rocks::Changes unflushed_changes();
  /// The database has got those.
  void note_flushed() noexcept;
  void note_replaced();
  /// Flushes, and leaves the group even if that throws.
  void leave_group();

  std::shared_ptr<FolderGroup> group_;
  bool is_follower_ = false;
  std::unique_ptr<DatabaseSource> stored_;
  /// Last, as its reads go on to `stored_`.
  UnflushedRows unflushed_;
};

}  // namespace featcache
