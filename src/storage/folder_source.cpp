#include "storage/folder_source.h"

#include "base/fail.h"
#include "base/unheard.h"
#include "storage/folder_group.h"

namespace featcache {

FolderSource::FolderSource(std::unique_ptr<DatabaseSource> stored, int64_t id_bound)
    : HostSource(stored->info()),
      group_(std::make_shared<FolderGroup>(*this)),
      stored_(std::move(stored)),
      unflushed_(database(), std::max(id_bound, info().schema.num_rows), !info().schema.updatable()) {
  if (info().schema.updatable()) group_->settle();
}

FolderSource::~FolderSource() {
  print_unheard("a table was dropped whose changes since its last flush are lost", error_of([this] { leave_group(); }));
}

void FolderSource::follow(FolderSource& leader, const std::string& name) {
  const auto lock = leader.group_->lock();
  leader.group_->add_follower(name, *this);
  group_ = leader.group_;
  is_follower_ = true;
}

void FolderSource::require_leader(std::string_view doing) const {
  if (is_follower_)
    fail<ValueError>("cannot {} through an optimiser's state; do so through its table, which covers both", doing);
}

void FolderSource::require_intact() const {
  if (group_->is_half_restored())
    fail<IoError>("restoring {} has failed half way; close it, and opening it again finishes the restore",
                  database().name());
  stored_->require_intact();
}

uint64_t FolderSource::num_updates() const {
  const auto lock = group_->lock();
  return database().num_updates() + (unflushed_.is_empty() ? 0 : 1);
}

uint64_t FolderSource::last_step() const {
  const auto lock = group_->lock();
  return unflushed_.last_step() != 0 ? unflushed_.last_step() : database().last_step();
}

void FolderSource::attach(std::shared_ptr<RowKeeper> keeper, int64_t batch_bytes) {
  const auto lock = group_->lock();
  if (has_keeper()) {
    fail<ValueError>(
        "{} has a cache with write-back already, and a changed row can have only one home; drop that cache",
        database().name());
  }
  if (group_->is_leader(*this)) group_->start_write_back(batch_bytes);
  unflushed_.attach(std::move(keeper));
}

void FolderSource::detach() noexcept {
  const auto lock = group_->lock();
  if (const std::exception_ptr error = error_of([this] { unflushed_.detach(); })) {
    group_->refuse_flushes(error);
    unflushed_.clear();
    unflushed_.detach();
    print_unheard("a cache was dropped whose changed rows are lost", error);
  }
  if (!group_->is_leader(*this)) return;
  group_->end_write_back();
  print_unheard("a cache with write-back was dropped, and its table could not be flushed yet",
                error_of([this] { prepare_to_write(); }));
}

void FolderSource::prepare_to_write() {
  const auto lock = group_->lock();
  if (!group_->writes_back()) {
    group_->commit();
    return unflushed_.clear();
  }
  group_->require_whole();
  database().require_folder();
  group_->settle();
  unflushed_.await_room();
}

void FolderSource::write(Update& update) {
  const auto lock = group_->lock();
  if (!update.is_prepared || !group_->writes_back()) prepare_to_write();
  group_->writes_back() ? unflushed_.write(update, group_->batch_bytes()) : stored_->write(update);
}

void FolderSource::sync() {
  const auto lock = group_->lock();
  group_->commit();
  stored_->sync();
}

void FolderSource::leave_group() {
  const auto lock = group_->lock();
  if (!group_->has_member(*this)) return;
  const std::exception_ptr error = error_of([this] { group_->commit(); });
  // Without this table's share, the others' changes would be half a step.
  if (error) group_->refuse_flushes(error);
  unflushed_.clear();
  group_->remove(*this);
  if (error) std::rethrow_exception(error);
}

void FolderSource::release_files() {
  const std::exception_ptr error = error_of([this] { leave_group(); });
  const std::exception_ptr closing = error_of([this] { stored_->release_files(); });
  if (error || closing) std::rethrow_exception(error ? error : closing);
}

TierStats FolderSource::stats() const {
  TierStats stats = stored_->stats();
  stats.hits += unflushed_.rows_served();
  return stats;
}

rocks::Changes FolderSource::unflushed_changes() {
  rocks::Changes changes = unflushed_.changes();
  if (info().schema.num_rows == Feature::kNoRowCount) return changes;
  changes.new_ids = [this](const rocks::VisitId& visit) {
    unflushed_.ids().for_each([&](int64_t id) {
      if (!stored_->is_stored(id)) visit(id);
    });
  };
  return changes;
}

void FolderSource::note_flushed() noexcept {
  unflushed_.ids().for_each([this](int64_t id) { stored_->note_stored(id); });
  group_->writes_back() ? unflushed_.note_flushed() : unflushed_.clear();
}

void FolderSource::note_replaced() {
  // Packed epochs may hold copies of these rows, and must go on taking them for updated ones.
  unflushed_.ids().for_each([this](int64_t id) { stored_->note_stored(id); });
  const std::exception_ptr error = error_of([this] { stored_->note_replaced(); });
  unflushed_.clear();
  if (error) std::rethrow_exception(error);
}

}  // namespace featcache
