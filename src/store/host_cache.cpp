#include <algorithm>
#include <atomic>

#include "core/arrays.h"
#include "core/pages.h"
#include "core/rows.h"
#include "core/threads.h"
#include "featcache/tiers.h"
#include "store/host_tier.h"
#include "store/slot_search.h"
#include "store/slot_table.h"

namespace featcache {
namespace {

/// One batch, on its way to having every row at its address.
struct Resolved {
  /// Set while the slots are pinned. It is let go before anyone hears of the batch's end, so that dropping the cache
  /// after that frees its memory at once.
  std::shared_ptr<SlotTable> table;
  Array slots;
  Array addresses;
  Array overflow;

  void release() { std::exchange(table, nullptr)->release(slots); }

  std::exception_ptr gather_and_release(const RowMap& out) {
    const RowCopy copy{.from = RowMap::listed(addresses.data()),
                       .to = out,
                       .count = addresses.size(),
                       .row_bytes = table->view().row_bytes};
    std::exception_ptr error = error_of([&] { copy_rows(copy); });
    release();
    return error;
  }

  RowLease into_lease(const TableShape& shape) {
    return detail::LeaseState::make({shape.row_shape, shape.dtype, addresses, overflow},
                                    [owner = std::move(table), pinned = slots](std::vector<cuda::Event> events) {
                                      owner->release(pinned, std::move(events));
                                    });
  }
};
/// After an error the slots are released already.
using ResolvedCompletion = std::function<void(const std::shared_ptr<Resolved>&, const std::exception_ptr&)>;

class HostCacheTier final : private UpdateListener, public HostTier {
 public:
  HostCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, Policy policy, Placement where)
      : HostTier(*fallback, where, *this),
        fallback_(fallback),
        slots_(make_process_bound<SlotTable>(layout, policy, where)) {}

  void fetch(const Array& ids, const RowMap& out, Completion done) override {
    // The gather is left to a worker, to keep the caller and the disk's thread free.
    resolve(ids, &out, [&workers = cpu_workers(), out, done = std::move(done)](const auto& rows, const auto& error) {
      error ? done(error) : workers.post([rows, out, done] { done(rows->gather_and_release(out)); });
    });
  }

  void lease(const Array& ids, Placement where, LeaseCompletion done) override {
    // A device cannot read pageable slots, so it gets a copy.
    if (where == Placement::pinned() && placement() != where) return HostTier::lease(ids, where, std::move(done));
    resolve(ids, nullptr, [shape = table(), done = std::move(done)](const auto& rows, const auto& error) {
      done(error ? RowLease() : rows->into_lease(shape), error);
    });
  }

  [[nodiscard]] bool is_best_fetched_alone(int64_t id) const override { return fallback_->is_best_fetched_alone(id); }

  [[nodiscard]] Stats stats() const override {
    Stats stats = fallback_->stats();
    TierStats own;
    own.name = "host_cache";
    own.placement = placement();
    own.hits = hits_;
    own.misses = misses_;
    own.capacity_rows = slots_->view().slots();
    own.capacity_bytes = slots_->view().total_bytes();
    stats.tiers.insert(stats.tiers.begin(), own);
    return stats;
  }

 private:
  void fetch_now(const Array& ids, const RowMap& out) override {
    std::shared_ptr<Resolved> resolved;
    await([&](const Completion& done) {
      resolve(ids, &out, [&resolved, done](const auto& rows, const auto& error) {
        resolved = rows;
        done(error);
      });
    });
    if (const std::exception_ptr error = resolved->gather_and_release(out)) std::rethrow_exception(error);
  }

  void require_own_process() const override { mark_.require_own("HostCache"); }

  void updated(const Update& update) override {
    const Array targets = make_records<std::byte*>(update.size());
    auto** addresses = elements<std::byte*>(targets);
    std::fill_n(addresses, update.size(), nullptr);
    const std::shared_ptr<Claim> claim = slots_->claim_for_update(update.ids.values<int64_t>());
    for (const int64_t i : claim->misses) addresses[i] = slots_->view().row(elements<int32_t>(claim->slots)[i]);
    const std::exception_ptr error = error_of([&] {
      if (!claim->misses.empty()) copy_rows(update.copy_to(RowMap::listed(addresses)));
    });
    slots_->filled(claim, error, {});
    slots_->release(claim->slots);
  }

  void distrust_all() noexcept override { slots_->clear(); }

  /// Rows that get no slot go to their place in `out`, or without it to an overflow area.
  void resolve(const Array& ids, const RowMap* out, ResolvedCompletion done) {
    const auto rows = std::make_shared<Resolved>();
    rows->addresses = make_records<std::byte*>(ids.size(), out != nullptr ? Placement::cpu() : placement());
    const std::shared_ptr<Claim> claim =
        slots_->claim(ids.values<int64_t>(), [this](int64_t id) { return is_best_fetched_alone(id); });
    rows->table = slots_;
    rows->slots = claim->slots;
    misses_ += std::ssize(claim->misses);
    hits_ += ids.size() - std::ssize(claim->misses);

    const Completion fetched = [claim, rows, done = std::move(done)](const std::exception_ptr& fetch_error) {
      rows->table->filled(claim, fetch_error, [rows, done](const std::exception_ptr& error) {
        if (error) rows->release();
        done(rows, error);
      });
    };
    const std::exception_ptr error = error_of([&] {
      assign_addresses(*claim, out, *rows);
      if (!claim->misses.empty()) fetch_misses(ids, *claim, *rows, fetched);
    });
    if (error || claim->misses.empty()) fetched(error);
  }

  void assign_addresses(const Claim& claim, const RowMap* out, Resolved& rows) const {
    const std::span<const int32_t> slots = claim.slots.values<int32_t>();
    auto** addresses = elements<std::byte*>(rows.addresses);
    if (out == nullptr) rows.overflow = empty_rows(std::ranges::count(slots, kNoSlot), placement());
    const RowMap overflow = out != nullptr ? *out : rows_of(rows.overflow);
    const CacheView& cache = slots_->view();
    for (int64_t i = 0, overflowed = 0; i < std::ssize(slots); ++i) {
      addresses[i] = slots[i] != kNoSlot ? cache.row(slots[i]) : overflow[out != nullptr ? i : overflowed++];
    }
  }

  void fetch_misses(const Array& ids, const Claim& claim, const Resolved& rows, const Completion& done) {
    const int64_t count = std::ssize(claim.misses);
    const Array missed = Array::empty({count}, kInt64);
    const Array targets = make_records<std::byte*>(count);
    for (int64_t i = 0; i < count; ++i) {
      elements<int64_t>(missed)[i] = elements<int64_t>(ids)[claim.misses[i]];
      elements<std::byte*>(targets)[i] = elements<std::byte*>(rows.addresses)[claim.misses[i]];
    }
    fallback_->fetch(missed, RowMap::listed(targets.data()),
                     [targets, done](const std::exception_ptr& error) { done(error); });
  }

  ProcessMark mark_;
  std::shared_ptr<HostTier> fallback_;
  std::shared_ptr<SlotTable> slots_;
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
};

}  // namespace

std::shared_ptr<Feature> HostCache::create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                           const HostCacheOptions& options) {
  const std::shared_ptr<HostTier> source = HostTier::as_fallback(fallback, "HostCache");
  const CacheLayout layout = plan_cache(*source, capacity, kHostWays, options.policy);
  require_host_memory(layout.total_bytes(), "make a host cache of");
  const bool pinned = options.pinned && cuda::device_count() > 0;
  return make_tier<HostCacheTier>(IfInherited::kAbandon, source, layout, options.policy,
                                  pinned ? Placement::pinned() : Placement::cpu());
}

}  // namespace featcache
