#include "embedding/upcoming_step.h"

#include "base/trace.h"
#include "embedding/id_runs.h"
#include "table/host_tier.h"

namespace featcache::detail {

bool UpcomingStep::helps(Feature& table) {
  Tier& on_host = Tier::of(table).without_device_caches();
  return on_host.most_window_ids() > 0 || (on_host.is_cache() && on_host.table().folder_source() != nullptr);
}

UpcomingStep::UpcomingStep(const std::shared_ptr<Feature>& table, const std::shared_ptr<Feature>& state,
                           const ArrayView& ids, Stream stream) {
  const TraceSpan span("prefetch a step");
  Tier& top = Tier::of(*table);
  check_id_array(ids, top.table().id_range());
  if (top.is_cache() && top.placement().on_device()) look_up_ = top.announce(ids, stream);
  const bool loads_state = state && helps(*state);
  if (!helps(top) && !loads_state) return;
  const Array distinct = IdRuns(checked_ids(ids, top.table().id_range(), kInt64, Placement::cpu(), stream)).ids;
  if (helps(top)) rows_.start(table, distinct);
  if (loads_state) state_.start(state, distinct);
}

void UpcomingStep::Load::start(const std::shared_ptr<Feature>& feature, const Array& distinct_ids) {
  auto& cache = dynamic_cast<HostTier&>(Tier::of(*feature).without_device_caches());
  held = feature;
  announcement = cache.announce_shared(distinct_ids, {});
  const Array missing = cache.uncached(distinct_ids);
  if (missing.size() == 0) return;
  const auto promise = std::make_shared<Promise<Array>>();
  cache.lease(
      {.ids = missing, .priority = Priority::kAhead}, Placement::cpu(),
      [promise, errors = cache.hint_errors(), none = Array()](RowLease rows, const std::exception_ptr& error) mutable {
        {
          const RowLease unpinned = std::move(rows);
        }
        errors->add(error);
        promise->set_value(std::move(none));
      });
  arrived = promise;
}

}  // namespace featcache::detail
