// One step of one table, from checked arguments to the tiers.
#pragma once

#include "embedding/step_rule.h"
#include "table/tier.h"

namespace featcache {

struct TableStep {
  Tier& table;
  /// Null for an optimiser without state.
  std::shared_ptr<Tier> state;
  /// Its shapes and dtypes fit the table. Its values are not checked yet.
  const RowGradient& gradient;
  /// Called between the table's updates. Gives the rule, and the number for `Update::step`.
  std::function<std::pair<StepRule, uint64_t>()> plan;
  Stream stream;

  /// Runs `work` in the place of an update of the table and of the state, whose editor is null if there is none.
  void edit(const std::function<void(UpdateQueue::Editor& table, UpdateQueue::Editor* state)>& work) const {
    table.table().updates().edit([&](UpdateQueue::Editor& of_table) {
      if (!state) return work(of_table, nullptr);
      state->table().updates().edit([&](UpdateQueue::Editor& of_state) { work(of_table, &of_state); });
    });
  }
};

/// The gradient where kernels that run in `where` can use it: packed, aligned, and with int64 offsets.
class PlacedGradient {
 public:
  PlacedGradient(const RowGradient& given, Placement where, Stream stream);

  [[nodiscard]] const GradientRows& rows() const { return rows_; }

 private:
  Array values_;
  Array offsets_;
  Array weights_;
  GradientRows rows_;
};

/// Throws unless the offsets, which lie on the host, ascend from 0 to the number of ids. Returns them as packed int64.
Array checked_offsets(const ArrayView& offsets, int64_t num_ids);

/// Whether the array's elements are aligned, as kernels need those of a table that they change in place to be.
bool has_aligned_rows(const ArrayView& table);

/// It serves every stack, and returns once the step is done.
void step_on_host(const TableStep& step);

/// Whether the rows and the state lie where one device can change them.
bool can_step_on_device(const TableStep& step);
/// Only queues the step, unless a prefetched read must be told of its ids. A bad id in device memory goes to `bad_id`,
/// which lies in pinned memory.
void step_on_device(const TableStep& step, const Array& bad_id);

}  // namespace featcache
