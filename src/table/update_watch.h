#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "runtime/sorted_ids.h"
#include "table/update_queue.h"

namespace featcache {

/// The updated ones among a batch's ids.
struct UpdatedIds {
  std::vector<int64_t> ids;
  /// Each position of the batch that holds one of them, and which one.
  std::vector<int64_t> positions;
  std::vector<int64_t> which;
};

/// Notes which of a batch's ids are updated. It costs nothing until an update comes, and its memory does not grow with
/// their number. Any thread may call any method.
class UpdateWatch final : public UpdateListener {
 public:
  /// Ids that will not change. On a device they must be complete, and are copied to the host once an update comes.
  explicit UpdateWatch(Array ids) : ids_(std::move(ids)) {}

  void updated(const Update& update) override;
  void distrust_all(const std::exception_ptr& error) noexcept override;

  [[nodiscard]] UpdatedIds changes();

 private:
  const SortedIds& sorted();

  Array ids_;
  std::mutex mutex_;
  std::optional<SortedIds> sorted_;
  /// Per sorted id. Empty until one is updated.
  std::vector<bool> changed_;
  bool all_changed_ = false;
};

}  // namespace featcache
