#include "embedding/trained_table.h"

#include <atomic>
#include <cmath>

#include "base/fail.h"
#include "embedding/optimizer_state.h"
#include "runtime/float_arrays.h"
#include "storage/folder_group.h"
#include "storage/folder_source.h"

namespace featcache::detail {
namespace {

std::shared_ptr<Tier> as_tier(const std::shared_ptr<Feature>& feature) {
  return feature ? std::shared_ptr<Tier>(feature, &Tier::of(*feature)) : nullptr;
}

void require_trainable(const Tier* table) {
  if (table == nullptr) fail<ValueError>("the table to train is null");
  const Schema& schema = table->table().schema();
  if (!schema.updatable()) fail<ValueError>("cannot train the embedding: {}", schema.read_only_reason);
  if (schema.format.is_quantized()) {
    fail<ValueError>("a table that is quantised to {} cannot be trained, as rounding would undo small steps",
                     codec_name(table->codec()));
  }
  float_type(table->dtype(), "an embedding's rows");
}

StepRule rule_for(Optimizer kind, const StepOptions& options, const RowFormat& rows, int64_t step_number) {
  const auto bias = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(step_number)); };
  const double correction = kind == Optimizer::kAdam ? std::sqrt(bias(options.beta2)) / bias(options.beta1) : 1;
  return {kind,
          options.learning_rate.value_or(kind == Optimizer::kAdam ? 0.001 : 0.01) * correction,
          options.epsilon.value_or(kind == Optimizer::kAdagrad ? 1e-10 : 1e-8),
          1 - options.beta1,
          1 - options.beta2,
          options.weight_decay,
          float_type(rows.dtype, "the rows"),
          rows.width()};
}

}  // namespace

void check_step_options(const StepOptions& options) {
  for (const auto& [name, value] : {std::pair("the learning rate", options.learning_rate.value_or(0)),
                                    {"epsilon", options.epsilon.value_or(0)},
                                    {"the weight decay", options.weight_decay}}) {
    if (!is_weight(value)) fail<ValueError>("{} is {}, but must be finite and not negative", name, value);
  }
  for (const double beta : {options.beta1, options.beta2}) {
    if (!is_weight(beta) || beta >= 1) fail<ValueError>("a beta is {}, but must be at least 0 and below 1", beta);
  }
}

TrainedTable::TrainedTable(const std::shared_ptr<Feature>& table, Optimizer kind, const OptimizerOptions& options,
                           const std::shared_ptr<Feature>& own_state)
    : table_(as_tier(table)), state_(as_tier(own_state)), kind_(kind) {
  require_trainable(table_.get());
  table_->table().require_own_process();
  table_->table().updates().require_open();
  if (options.state_cache && (own_state || kind == Optimizer::kSgd || table_->table().folder_source() == nullptr))
    fail<ValueError>("a state cache is only for the state that an optimiser keeps in a table's folder");
  if (kind == Optimizer::kSgd) return;
  if (own_state) {
    check_own_state(state_format(table_->table().format(), kind));
    require_flushed_together();
  } else {
    state_ = as_tier(open_state(*table_, kind, options.state_cache));
  }
}

void TrainedTable::check_own_state(const RowFormat& wanted) const {
  const Schema& given = state_->table().schema();
  if (!given.updatable()) fail<ValueError>("cannot update the sums: {}", given.read_only_reason);
  if (&state_->table() == &table_->table()) fail<ValueError>("the sums must be another table than the embedding's");
  if (given.format.is_quantized())
    fail<ValueError>("the sums must not be quantised, as rounding would undo small additions");
  const bool has_every_row = given.num_rows == Feature::kNoRowCount ||
                             (table_->num_rows() != Feature::kNoRowCount && given.num_rows >= table_->num_rows());
  if (has_every_row && given.format == wanted) return;
  // Python's users see it, so a shape is written as their tuples are.
  const std::string shape =
      wanted.row_shape.size() == 1 ? fmt::format("({},)", wanted.row_shape[0]) : shape_text(wanted.row_shape);
  fail<ValueError>("the sums are {} rows of {}, but must be {} {} for each row",
                   given.num_rows < 0 ? "keyed" : std::to_string(given.num_rows), given.format.text(), shape,
                   wanted.dtype.name());
}

void TrainedTable::require_flushed_together() const {
  const FolderSource* rows = table_->table().folder_source();
  const FolderSource* state = state_folder();
  if (!state_ || (rows != nullptr && state != nullptr && &rows->group() == &state->group())) return;
  if ((rows != nullptr && rows->has_keeper()) || (state != nullptr && state->has_keeper())) {
    fail<ValueError>(
        "with write-back the sums must lie in the table's folder, so that a flush stores both or neither; "
        "leave `sums` out, and size their cache with `state_cache`");
  }
}

void TrainedTable::check(const RowGradient& gradient) const {
  check_id_array(gradient.ids, table_->table().id_range());
  int64_t rows = gradient.ids.size();
  if (gradient.offsets) {
    check_id_array(*gradient.offsets, "offset");
    rows = gradient.offsets->size() - 1;
    if (rows < (gradient.ids.size() > 0 ? 1 : 0)) fail<ValueError>("the offsets must run from 0 to the number of ids");
  }
  const Array& values = gradient.values;
  const FloatType sums = sum_type(float_type(table_->dtype(), "the rows"));
  if (const Shape shape = with_rows(rows, table_->row_shape());
      values.shape() != shape || sum_type(float_type(values.dtype(), "the gradient's values")) != sums) {
    fail<ValueError>("the gradient's values are {} {}, but must be {} {}", shape_text(values.shape()),
                     values.dtype().name(), shape_text(shape),
                     sums == FloatType::kFloat64 ? "float64" : "float32 or a half type");
  }
  if (gradient.weights && gradient.weights->shape() != gradient.ids.shape()) {
    fail<ValueError>("the weights are {}, but there must be one for each of the {} ids",
                     shape_text(gradient.weights->shape()), gradient.ids.size());
  }
  if (gradient.weights) float_type(gradient.weights->dtype(), "the weights");
  for (const Array& array :
       {gradient.ids, values, gradient.offsets.value_or(values), gradient.weights.value_or(values)}) {
    require_reachable(array.placement());
    const Placement where = array.placement();
    const Placement home = table_->placement().on_device() ? table_->placement() : values.placement();
    if (where.on_device() && where.device != home.device)
      fail<PlacementError>("a part of the gradient is on {}, but the step's rows or values are on {}", where.name(),
                           home.name());
  }
}

void TrainedTable::report_bad_id() {
  if (bad_id_.size() == 0) return;
  BadId& bad = *elements<BadId>(bad_id_);
  if (std::atomic_ref(bad.found).exchange(0) == 0) return;
  fail<IndexError>("an earlier step skipped the id {}, which is out of range: there are {} rows",
                   std::atomic_ref(bad.id).load(), table_->num_rows());
}

void TrainedTable::step(const RowGradient& gradient, const StepOptions& options, Stream stream) {
  for (const Tier* tier : {table_.get(), state_.get()}) {
    if (tier == nullptr) continue;
    tier->table().require_own_process();
    tier->table().updates().require_open();
    tier->table().require_intact();
  }
  require_flushed_together();
  report_bad_id();

  const auto plan = [&] {
    const int64_t number = kind_ == Optimizer::kAdam ? steps_so_far() + 1 : 0;
    return std::pair(rule_for(kind_, options, table_->table().format(), number), static_cast<uint64_t>(number));
  };
  const TableStep step{*table_, state_, gradient, plan, stream};
  if (gradient.ids.size() == 0) {
    // As in torch, Adam counts such a step too, so its folder must get the number.
    if (kind_ == Optimizer::kAdam && state_folder() != nullptr) step_on_host(step);
  } else if (can_step_on_device(step)) {
    if (bad_id_.size() == 0) {
      bad_id_ = make_records<BadId>(1, Placement::pinned());
      *elements<BadId>(bad_id_) = {};
    }
    step_on_device(step, bad_id_);
  } else {
    step_on_host(step);
  }
  if (kind_ == Optimizer::kAdam) ++num_steps_;
}

int64_t TrainedTable::steps_so_far() const {
  return state_folder() != nullptr ? static_cast<int64_t>(state_folder()->last_step()) : num_steps_;
}

int64_t TrainedTable::num_steps() const {
  if (state_) state_->table().require_own_process();
  return steps_so_far();
}

void TrainedTable::set_num_steps(int64_t steps) {
  if (steps < 0) fail<ValueError>("the number of steps is {}, but must not be negative", steps);
  if (state_folder() != nullptr)
    fail<ValueError>("the table's folder has the number of its steps; restore a checkpoint to go back");
  num_steps_ = steps;
}

}  // namespace featcache::detail
