#include <algorithm>
#include <optional>

#include "base/trace.h"
#include "embedding/id_runs.h"
#include "embedding/step.h"
#include "embedding/step_kernels.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"
#include "storage/memory_source.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

/// One table's share of a step on the host. An array's rows are changed in place. Any other table's are read where they
/// are cached, and the new ones then go down the tiers as an update.
class EditedRows {
 public:
  /// Within an edit of the table. It waits for the rows.
  EditedRows(Tier& tier, UpdateQueue::Editor& editor, const Array& ids)
      : table_(tier.table()), editor_(editor), ids_(ids) {
    HostSource* on_host = table_.host_source();
    if (ArrayRows* rows = on_host != nullptr ? on_host->array_rows() : nullptr;
        rows != nullptr && has_aligned_rows(rows->array())) {
      array_ = rows;
      return;
    }
    if (on_host == nullptr) {
      new_rows_ = download(dynamic_cast<DeviceMemorySource&>(table_.source()));
      return;
    }
    new_rows_ = table_.format().stored_rows(ids.size());
    old_rows_ = dynamic_cast<HostTier&>(tier.without_device_caches()).lease_now(ids);
  }

  /// From here to `end_changes` nobody else reads an array's rows.
  [[nodiscard]] SteppedRows begin_changes() {
    if (array_ == nullptr) return {old_rows_ ? rows_of(*old_rows_) : rows_of(new_rows_), rows_of(new_rows_)};
    lock_ = array_->lock_to_write();
    return {rows_of(array_->array()), rows_of(array_->array()), /*by_id=*/true};
  }

  /// The lease goes first, as a leased row could not change in its slot.
  void end_changes() {
    lock_ = {};
    old_rows_.reset();
  }

  [[nodiscard]] FolderSource* folder() const { return table_.folder_source(); }

  /// A `folder` must have been prepared.
  void publish(uint64_t step_number) {
    if (array_ != nullptr) return editor_.notify({ids_, ids_, array_->array()});
    const Placement where = table_.source_info().placement;
    Update update{.ids = ids_,
                  .positions = all_ids(ids_.size(), kInt64),
                  .values = where.on_device() ? new_rows_.to(Placement::cuda(where.device)) : new_rows_,
                  .step = step_number,
                  .is_prepared = true};
    editor_.write(update);
  }

 private:
  [[nodiscard]] Array download(DeviceMemorySource& source) const {
    const int device = table_.source_info().placement.device;
    const cuda::DeviceScope scope(device);
    const Stream stream = source.own_stream();
    const Array rows = table_.format().stored_rows(ids_.size(), Placement::cuda(device), stream);
    source.gather(queue_copy(ids_, device, stream), nullptr, rows, stream);
    return Array::copy_of(rows, Placement::cpu(), stream);
  }

  Table& table_;
  UpdateQueue::Editor& editor_;
  Array ids_;
  ArrayRows* array_ = nullptr;
  std::unique_lock<std::shared_mutex> lock_;
  std::optional<RowLease> old_rows_;
  Array new_rows_;
};

Array bag_of_each_position(const GradientRows& gradient) {
  if (gradient.offsets == nullptr) return {};
  Array bags = Array::empty({gradient.offsets[gradient.bags]}, kInt64);
  for (int64_t bag = 0; bag < gradient.bags; ++bag)
    std::fill(elements<int64_t>(bags) + gradient.offsets[bag], elements<int64_t>(bags) + gradient.offsets[bag + 1],
              bag);
  return bags;
}

/// The state goes first. Without write-back, a kill or an error between the two then leaves it a step ahead of the
/// rows, which only shortens later steps. With write-back no flush may come between them, nor follow if the second
/// fails.
void publish_together(EditedRows& rows, std::optional<EditedRows>& state, uint64_t step_number) {
  FolderGroup* group = rows.folder() != nullptr ? &rows.folder()->group() : nullptr;
  const auto lock = group != nullptr ? group->lock() : std::unique_lock<std::recursive_mutex>();
  if (!state) return rows.publish(0);
  state->publish(step_number);
  const std::exception_ptr error = error_of([&] { rows.publish(0); });
  if (!error) return;
  if (group != nullptr && group->writes_back()) group->refuse_flushes(error);
  std::rethrow_exception(error);
}

}  // namespace

void step_on_host(const TableStep& step) {
  const TraceSpan span("step");
  const IdRuns runs(
      checked_ids(step.gradient.ids, step.table.table().id_range(), kInt64, Placement::cpu(), step.stream));
  const PlacedGradient gradient(step.gradient, Placement::cpu(), step.stream);
  const Array bags = bag_of_each_position(gradient.rows());
  // A CUDA graph, or a kernel of the caller's, may still be reading the rows.
  if (const Placement where = step.table.placement(); where.on_device()) synchronize(where, step.stream);

  step.edit([&](UpdateQueue::Editor& table_editor, UpdateQueue::Editor* state_editor) {
    // A disk that has failed stops the step here, before anything has changed.
    for (Tier* tier : {step.state.get(), &step.table}) {
      if (FolderSource* folder = tier != nullptr ? tier->table().folder_source() : nullptr) folder->prepare_to_write();
    }
    const auto [rule, step_number] = step.plan();
    EditedRows rows(step.table, table_editor, runs.ids);
    std::optional<EditedRows> state;
    if (step.state) state.emplace(*step.state, *state_editor, runs.ids);
    step_cpu({rule, gradient.rows(), runs.ids.size(), elements<int64_t>(runs.ids), elements<int64_t>(runs.starts),
              elements<int64_t>(runs.positions), elements<int64_t>(bags), rows.begin_changes(),
              state ? state->begin_changes() : SteppedRows()});
    rows.end_changes();
    if (state) state->end_changes();
    publish_together(rows, state, step_number);
  });
}

}  // namespace featcache
