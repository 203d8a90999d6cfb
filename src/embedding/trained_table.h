#pragma once

#include "embedding/step.h"

namespace featcache::detail {

/// One table of a SparseOptimizer, with its state. The methods are as that one's.
class TrainedTable {
 public:
  /// With `own_state` the state is that feature, and not the one that belongs to the table.
  TrainedTable(const std::shared_ptr<Feature>& table, Optimizer kind, const OptimizerOptions& options,
               const std::shared_ptr<Feature>& own_state = nullptr);

  /// Throws for what can be told without reading any array.
  void check(const RowGradient& gradient) const;
  void step(const RowGradient& gradient, const StepOptions& options, Stream stream);

  [[nodiscard]] std::shared_ptr<Feature> table() const { return table_; }
  [[nodiscard]] std::shared_ptr<Feature> state() const { return state_; }
  [[nodiscard]] int64_t num_steps() const;
  void set_num_steps(int64_t steps);

 private:
  void check_own_state(const RowFormat& wanted) const;
  /// Throws if a flush could store the rows of one step with the state of another.
  void require_flushed_together() const;
  [[nodiscard]] FolderSource* state_folder() const { return state_ ? state_->table().folder_source() : nullptr; }
  [[nodiscard]] int64_t steps_so_far() const;
  void report_bad_id();

  std::shared_ptr<Tier> table_;
  std::shared_ptr<Tier> state_;
  Optimizer kind_;
  /// For a state without a folder.
  int64_t num_steps_ = 0;
  /// A BadId in pinned memory, from the first step on a device on.
  Array bad_id_;
};

/// Throws unless a step can use them.
void check_step_options(const StepOptions& options);

}  // namespace featcache::detail
