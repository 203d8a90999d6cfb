#include "base/fail.h"
#include "embedding/trained_table.h"
#include "embedding/upcoming_step.h"

namespace featcache {

void Prefetched::wait() const {
  if (step_) step_->wait();
}

SparseOptimizer::SparseOptimizer(const std::vector<std::shared_ptr<Feature>>& tables, Optimizer kind,
                                 const OptimizerOptions& options) {
  tables_.reserve(tables.size());
  for (const std::shared_ptr<Feature>& table : tables) {
    for (const auto& earlier : tables_) {
      if (table && &Tier::of(*table).table() == &Tier::of(*earlier->table()).table())
        fail<ValueError>("a table was given twice; give it once, and join its gradients");
    }
    tables_.push_back(std::make_shared<detail::TrainedTable>(table, kind, options));
  }
}

detail::TrainedTable& SparseOptimizer::at(int64_t table) const {
  IdRange{std::ssize(tables_), "table", "tables"}.check(table);
  return *tables_[table];
}

void SparseOptimizer::step(const std::vector<RowGradient>& gradients, const StepOptions& options, Stream stream) {
  if (gradients.size() != tables_.size())
    fail<ValueError>("there are {} gradients, but must be one for each of the {} tables", gradients.size(),
                     tables_.size());
  detail::check_step_options(options);
  for (size_t i = 0; i < tables_.size(); ++i) tables_[i]->check(gradients[i]);
  for (size_t i = 0; i < tables_.size(); ++i) tables_[i]->step(gradients[i], options, stream);
}

Prefetched SparseOptimizer::prefetch(int64_t table, const ArrayView& ids, Stream stream) {
  return Prefetched(std::make_shared<detail::UpcomingStep>(at(table).table(), at(table).state(), ids, stream));
}

std::shared_ptr<Feature> SparseOptimizer::state(int64_t table) const { return at(table).state(); }

int64_t SparseOptimizer::num_steps(int64_t table) const { return at(table).num_steps(); }

void SparseOptimizer::set_num_steps(int64_t table, int64_t steps) { at(table).set_num_steps(steps); }

}  // namespace featcache
