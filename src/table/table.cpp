#include "table/table.h"

namespace featcache {

Table::Table(std::unique_ptr<RowSource> source)
    : source_(std::move(source)), stored_row_bytes_(source_->info().schema.row_bytes()), updates_(*source_) {}

void Table::require_own_process() const {
  const SourceInfo& info = source_info();
  if (info.bound_to_process != nullptr) return mark_.require_own(info.bound_to_process);
  if (info.placement == Placement::pinned()) require_reachable(info.placement);
}

std::filesystem::path Table::find_folder() {
  require_own_process();
  std::filesystem::path folder;
  updates_.run_between_updates([&] { folder = source_->find_folder(); });
  return folder;
}

uint64_t Table::stored_updates() {
  require_own_process();
  uint64_t count = 0;
  updates_.run_between_updates([&] { count = source_->stored_updates(); });
  return count;
}

void Table::add_companion(const std::string& name, std::shared_ptr<Feature> feature) {
  const Lock lock(mutex_);
  companions_.emplace(name, std::move(feature));
  has_companions_ = true;
}

std::shared_ptr<Feature> Table::companion(const std::string& name) {
  const Lock lock(mutex_);
  const auto found = companions_.find(name);
  return found != companions_.end() ? found->second : nullptr;
}

void Table::call_on_all(void (Feature::*method)(), void (UpdateQueue::*own)()) {
  std::exception_ptr first;
  if (has_companions_) {
    const Lock lock(mutex_);
    for (const auto& entry : companions_) {
      const std::exception_ptr error = error_of([&] { (*entry.second.*method)(); });
      if (!first) first = error;
    }
  }
  (updates_.*own)();
  if (first) std::rethrow_exception(first);
}

void Table::flush() { call_on_all(&Feature::flush, &UpdateQueue::flush); }

void Table::close() { call_on_all(&Feature::close, &UpdateQueue::close); }

}  // namespace featcache
