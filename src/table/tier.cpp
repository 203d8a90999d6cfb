#include "table/tier.h"

#include <algorithm>

#include "base/fail.h"
#include "base/serial_queue.h"
#include "runtime/float_arrays.h"
#include "runtime/memory_account.h"
#include "table/at_exit.h"

namespace featcache {

Tier::Tier(std::unique_ptr<RowSource> source)
    : table_(std::make_shared<Table>(std::move(source))), placement_(table_->source_info().placement) {}

Tier::Tier(Tier& fallback, Placement where, Cache& cache, const char* name)
    : table_(fallback.table_), placement_(where), fallback_(&fallback), cache_(&cache), cache_name_(name) {}

void Tier::attach() {
  if (!is_cache()) return;
  table_->add_cache(/*excludes_others=*/placement_.on_device() && cache_->writes_back());
  is_counted_cache_ = true;
  cache_->start();
  updates().add_listener(*cache_);
}

void Tier::destroy(Tier* tier) noexcept {
  // In a forked child, these destructors could wait for ever.
  if (tier->mark_.inherited() && (tier->is_cache() || tier->table_->source_info().bound_to_process != nullptr)) return;
  // The owner of an update's arrays may have been the last to hold the tier.
  if (SerialQueue::is_in_task()) return run_unattended([tier] { start_thread([tier] { destroy(tier); }).detach(); });
  tier->updates().cancel(tier);
  if (tier->is_cache()) tier->updates().remove_listener(*tier->cache_);
  // Until the cache has given its changed rows back, no other may be made.
  const std::shared_ptr<Table> counting = tier->is_counted_cache_ ? tier->table_ : nullptr;
  delete tier;
  if (counting) counting->remove_cache();
}

void Tier::require_own_process() const { is_cache() ? mark_.require_own(cache_name_) : table_->require_own_process(); }

void Tier::require_usable() const {
  require_own_process();
  updates().require_open();
}

void Tier::require_usable_place(Placement where, const char* what) const {
  if (placement_.on_device() && where.on_device() && where.device != placement_.device) {
    fail<PlacementError>("the feature is on cuda:{0}, but {1} on {2}; use cuda:{0} or the host", placement_.device,
                         what, where.name());
  }
}

void Tier::check_ids(const ArrayView& ids) const {
  require_usable();
  table_->require_intact();
  check_id_array(ids, table_->id_range());
  require_usable_place(ids.placement(), "the ids are");
}

void Tier::refuse_capture(Placement input, Stream stream, std::string_view what, std::string_view reason) const {
  if (input.on_device()) {
    const cuda::DeviceScope scope(input.device, stream);
    cuda::refuse_capture(stream, what, reason);
  } else if (placement_.on_device()) {
    // Nothing is queued on the stream then, so it may be any device's.
    const cuda::DeviceScope scope(placement_.device);
    cuda::refuse_capture(stream, what, reason);
  }
}

void Tier::check_read_into(const ArrayView& ids, const ArrayView& out) const {
  check_ids(ids);
  check_output(out, with_rows(ids.size(), row_shape()), dtype());
  if (codec() != Codec::kNone) float_table(out, "the output's rows");  // They are computed, and not copied as bytes.
}

Array Tier::every_id() const {
  if (num_rows() == kNoRowCount)
    fail<ValueError>("a KvFeature has no row count, so there is no whole table; give keys");
  return all_ids(num_rows(), kInt64);
}

Array Tier::read() { return is_cache() ? read_all_async({}).wait() : read(every_id()); }

Future<Array> Tier::read_all_async(Stream stream) {
  const Array ids = every_id();
  check_ids(ids);
  // A scan of more rows than a cache holds would only push out those that are worth keeping.
  const bool fits =
      std::ranges::all_of(caches(), [&](const Tier* tier) { return tier->cache_->slots() >= ids.size(); });
  return start_read({.ids = ids, .admit = fits}, stream);
}

Future<Array> Tier::read_async(Array ids, Stream stream, const Announcement& announcement) {
  check_ids(ids);
  return start_read({std::move(ids), OpenAnnouncements::take(announcement)}, stream);
}

RowLease Tier::acquire(const ArrayView& ids, Stream stream) { return acquire_async(Array::borrow(ids), stream).wait(); }

Future<RowLease> Tier::acquire_async(Array ids, Stream stream, const Announcement& announcement) {
  check_ids(ids);
  return start_lease({std::move(ids), OpenAnnouncements::take(announcement)}, stream);
}

Future<RowLease> Tier::acquire_without_admitting(Array ids) {
  check_ids(ids);
  return start_lease({.ids = std::move(ids), .admit = false}, {});
}

void Tier::check_update(const ArrayView& ids, const ArrayView& values) const {
  check_ids(ids);
  if (!table_->schema().updatable()) fail<ValueError>("cannot update the table: {}", table_->schema().read_only_reason);
  if (const Shape shape = with_rows(ids.size(), row_shape()); values.shape() != shape || values.dtype() != dtype()) {
    fail<ValueError>("the values are {} {}, but {} rows of this table are {} {}", shape_text(values.shape()),
                     values.dtype().name(), ids.size(), shape_text(shape), dtype().name());
  }
  require_reachable(values.placement());
  require_usable_place(values.placement(), "the values are");
}

UpdateRequest Tier::update_request(const Array& ids, Array values, Stream stream) const {
  check_update(ids, values);
  refuse_capture(ids.placement().on_device() ? ids.placement() : values.placement(), stream, "an update",
                 "the host applies it");
  const int replaying_device = has_captured_read_ ? placement_.device : -1;
  return {
      ids, std::move(values), {table_->id_range(), table_->source_info().placement, codec()}, stream, replaying_device};
}

void Tier::update(const ArrayView& ids, const ArrayView& values, Stream stream) {
  updates().apply(update_request(Array::borrow(ids), Array::borrow(values), stream));
}

void Tier::update(const ArrayView& values, Stream stream) { update(every_id(), values, stream); }

Future<void> Tier::update_async(Array ids, Array values, Stream stream) {
  UpdateRequest request = update_request(ids, std::move(values), stream);
  if (table_->source_info().folder.empty() && table_->note_async_update()) {
    Tier* bottom = this;
    while (bottom->is_cache()) bottom = bottom->fallback_;
    finish_at_exit(bottom->shared_from_this(), AtExit::kFlush);
  }
  return {updates().apply_async(std::move(request)), shared_from_this()};
}

void Tier::flush() {
  require_own_process();
  table_->flush();
}

void Tier::close() {
  require_own_process();
  table_->close();
}

std::vector<TierStats> Tier::stack_stats() const {
  std::vector<TierStats> tiers = is_cache() ? cache_->tier_stats() : std::vector{table_->source_stats()};
  hint_errors_->report(tiers.front());
  return tiers;
}

Stats Tier::stats() const { return {stack_stats(), memory_in_use(false), memory_in_use(true), background_errors()}; }

Array Tier::empty_rows(int64_t count, Placement where, Stream stream) const {
  return Array::empty(with_rows(count, row_shape()), dtype(), where, stream);
}

RowLease Tier::make_lease(Array addresses, Array overflow, detail::LeaseState::Release release) const {
  return detail::LeaseState::make({table_->format(), std::move(addresses), std::move(overflow)}, std::move(release));
}

}  // namespace featcache
