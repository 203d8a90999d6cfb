#include "cache/gpu/stepped_cache.h"
#include "embedding/id_runs.h"
#include "embedding/step.h"
#include "embedding/step_kernels.h"
#include "storage/memory_source.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

/// Null for any other table, and for one whose elements are not aligned.
DeviceMemorySource* device_array_of(Tier& tier) {
  auto* source = dynamic_cast<DeviceMemorySource*>(&tier.table().source());
  return source != nullptr && has_aligned_rows(source->array()) ? source : nullptr;
}

/// The device must be current.
bool is_pinned_array(Tier& tier) {
  HostSource* source = tier.table().host_source();
  return source != nullptr && source->pinned_rows() != nullptr &&
         source->pinned_rows()->device_rows().base != nullptr && has_aligned_rows(source->array_rows()->array());
}

void queue_on_arrays(const TableStep& step, const std::function<void(const DeviceCache&)>& queue) {
  DeviceCache uncached;
  device_array_of(step.table)->change_in_place(step.stream, [&](const Array& table) {
    uncached.changes.table = rows_of(table);
    if (!step.state) return queue(uncached);
    device_array_of(*step.state)->change_in_place(step.stream, [&](const Array& state) {
      uncached.changes.state_table = rows_of(state);
      queue(uncached);
    });
  });
}

}  // namespace

bool can_step_on_device(const TableStep& step) {
  Tier& table = step.table;
  if (!table.placement().on_device()) return false;
  if (table.is_cache()) {
    const cuda::DeviceScope scope(table.placement().device);
    return table.cache().writes_back() && is_pinned_array(table) &&
           (!step.state || (!step.state->is_cache() && is_pinned_array(*step.state)));
  }
  return device_array_of(table) != nullptr &&
         (!step.state ||
          (device_array_of(*step.state) != nullptr && step.state->placement().device == table.placement().device));
}

void step_on_device(const TableStep& step, const Array& bad_id) {
  const Operation op("a step", step.table.placement(), "the table is", step.stream);
  op.refuse_capture("the host keeps track of the rows that have changed");
  const IdRange range = step.table.table().id_range();
  const Array& given = step.gradient.ids;
  const Array ids =
      given.placement().on_device() ? given : upload_ids(given, range, given.dtype(), op.where().device, op.stream());
  op.use(ids, "the gradient", "is");
  const PlacedGradient gradient(step.gradient, op.where(), op.stream());

  step.edit([&](UpdateQueue::Editor& table_editor, UpdateQueue::Editor* state_editor) {
    // The only other listeners that such tables can have are prefetched reads, which want nothing but the ids.
    const bool is_watched = table_editor.num_listeners() > (step.table.is_cache() ? 1 : 0) ||
                            (state_editor != nullptr && state_editor->num_listeners() > 0);
    Update changed;
    if (is_watched) changed.ids = IdRuns(checked_ids(given, range, kInt64, Placement::cpu(), op.stream())).ids;

    if constexpr (cuda::kBuilt) {
      DeviceStep sorted{step.plan().first, gradient.rows(), range.bound, ids.size()};
      const auto scratch = prepare_step_cuda(op, id_span(ids), elements<BadId>(bad_id), sorted);
      note_use(bad_id, cuda::Event(op.stream()));
      const auto queue = [&](const DeviceCache& cache) { step_cuda(sorted, cache, op.stream()); };
      auto* cache = dynamic_cast<SteppedCache*>(&step.table);
      cache != nullptr ? cache->step(std::dynamic_pointer_cast<HostTier>(step.state), op.stream(), queue)
                       : queue_on_arrays(step, queue);
      changed.kept_by = cache;
    }
    if (!is_watched) return;
    table_editor.notify(changed);
    if (state_editor != nullptr) state_editor->notify(changed);
  });
}

}  // namespace featcache
