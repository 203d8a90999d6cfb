#include "table/table.h"

#include "base/fail.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"
#include "table/tier.h"

namespace featcache {

Table::Table(std::unique_ptr<RowSource> source)
    : source_(std::move(source)), stored_row_bytes_(source_->info().schema.row_bytes()), updates_(*source_) {}

void Table::require_own_process() const {
  const SourceInfo& info = source_info();
  if (info.bound_to_process != nullptr) return mark_.require_own(info.bound_to_process);
  if (info.placement == Placement::pinned()) require_reachable(info.placement);
}

FolderSource* Table::folder_source() const { return dynamic_cast<FolderSource*>(source_.get()); }

uint64_t Table::stored_updates() {
  require_own_process();
  updates_.wait_for_pending();
  return folder_source() != nullptr ? folder_source()->num_updates() : 0;
}

void Table::add_cache(bool excludes_others) {
  for (int64_t count = caches_; count == 0 || (count > 0 && !excludes_others);) {
    if (caches_.compare_exchange_weak(count, excludes_others ? -1 : count + 1)) return;
  }
  fail<ValueError>("a GpuCache with write-back must be its table's only cache, as no other could be told of its steps");
}

void Table::remove_cache() noexcept { caches_ < 0 ? ++caches_ : --caches_; }

void Table::change_behind_caches(const std::function<void()>& work) {
  require_own_process();
  const Lock lock(mutex_);
  std::function<void()> nested = work;
  const auto nest_in = [&nested](UpdateQueue& queue) {
    nested = [&queue, inner = std::move(nested)] {
      queue.edit([&](UpdateQueue::Editor& editor) {
        const std::exception_ptr error = error_of(inner);
        editor.distrust_copies();
        if (error) std::rethrow_exception(error);
      });
    };
  };
  for (const auto& entry : companions_) {
    if (UpdateQueue& queue = Tier::of(*entry.second).table().updates(); queue.is_open()) nest_in(queue);
  }
  nest_in(updates_);
  nested();
}

void Table::set_companion(const std::string& name, std::shared_ptr<Feature> feature) {
  const Lock lock(mutex_);
  companions_[name].swap(feature);
  has_companions_ = true;
}

std::shared_ptr<Feature> Table::companion(const std::string& name) {
  const Lock lock(mutex_);
  const auto found = companions_.find(name);
  return found != companions_.end() ? found->second : nullptr;
}

void Table::call_on_all(void (Table::*method)(), void (UpdateQueue::*own)()) {
  std::exception_ptr first;
  if (has_companions_) {
    const Lock lock(mutex_);
    for (const auto& entry : companions_) {
      const std::exception_ptr error = error_of([&] { (Tier::of(*entry.second).table().*method)(); });
      if (!first) first = error;
    }
  }
  (updates_.*own)();
  if (first) std::rethrow_exception(first);
}

void Table::wait_for_all_pending() {
  if (!has_companions_) return;
  updates_.wait_for_pending();
  const Lock lock(mutex_);
  for (const auto& entry : companions_) Tier::of(*entry.second).table().updates().wait_for_pending();
}

void Table::flush() {
  wait_for_all_pending();
  call_on_all(&Table::flush, &UpdateQueue::flush);
}

void Table::close() {
  if (FolderSource* folder = folder_source()) {
    wait_for_all_pending();
    updates_.run_between_updates([&] { folder->group().commit_if_it_can_be_retried(); });
  }
  close_for_good();
}

void Table::close_for_good() {
  wait_for_all_pending();
  call_on_all(&Table::close_for_good, &UpdateQueue::close);
}

}  // namespace featcache
