#include <algorithm>
#include <atomic>

#include "base/limits.h"
#include "base/threads.h"
#include "base/trace.h"
#include "cache/host/slot_table.h"
#include "cache/plan/sweep_planner.h"
#include "featcache/tiers.h"
#include "runtime/arrays.h"
#include "runtime/rows.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

constexpr int64_t kLargeRead = 8192;

/// One batch, on its way to having every row at its address.
struct Resolved {
  /// Set while the slots are pinned. It is let go before anyone hears of the batch's end, so that dropping the cache
  /// after that frees its memory at once.
  std::shared_ptr<SlotTable> table;
  Array pinned;
  Array addresses;
  Array overflow;

  void release() { std::exchange(table, nullptr)->release(pinned); }

  std::exception_ptr gather_and_release(const RowMap& out) {
    const RowCopy copy{.from = RowMap::listed(addresses.data()),
                       .to = out,
                       .count = addresses.size(),
                       .row_bytes = table->layout().row_bytes};
    std::exception_ptr error = error_of([&] { copy_rows(copy); });
    release();
    return error;
  }

  RowLease into_lease(const TableShape& shape) {
    return detail::LeaseState::make({shape.row_shape, shape.dtype, addresses, overflow},
                                    [owner = std::move(table), rows = pinned](std::vector<cuda::Event> events) {
                                      owner->release(rows, std::move(events));
                                    });
  }
};
/// After an error the slots are released already.
using ResolvedCompletion = std::function<void(const std::shared_ptr<Resolved>&, const std::exception_ptr&)>;

class HostCacheTier final : private UpdateListener, public HostTier {
 public:
  HostCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const HostCacheOptions& options,
                Placement where)
      : HostTier(*fallback, where, *this),
        fallback_(fallback),
        slots_(make_process_bound<SlotTable>(layout, options.policy, where)),
        planner_({num_rows(), row_bytes(), options.sweeps ? fallback->merge_gap_bytes() : 0, layout.slots()}),
        policy_(options.policy) {}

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

  [[nodiscard]] CacheRole cache_role() const override {
    return {fallback_.get(), slots_->layout().slots(), slots_->layout().window_ids(), policy_};
  }

  void arrive(const AnnouncementToken& token, int64_t ids) override {
    planner_.note_arrival(slots_->arrive(token, ids == 0));
    if (ids == 0) planner_.note_batch(0, 0, 0, 1);
  }

  [[nodiscard]] Stats stats() const override {
    Stats stats = fallback_->stats();
    TierStats own;
    own.name = "host_cache";
    own.placement = placement();
    own.hits = hits_;
    own.misses = misses_;
    own.capacity_rows = slots_->layout().slots();
    own.capacity_bytes = slots_->layout().total_bytes();
    own.lookahead_ids = slots_->layout().window_ids();
    own.swept_rows = swept_rows_;
    stats.tiers.insert(stats.tiers.begin(), own);
    return stats;
  }

 private:
  void fetch_now(const Array& ids, const RowMap& out) override {
    // Such a read keeps all threads busy, and is unlikely to need the fallback.
    if (ids.size() < kLargeRead || !nearly_all_hit_) return pin_and_gather(ids, out);
    const Array left = slots_->copy_ready_rows(ids, out);
    hits_ += ids.size() - left.size();
    if (left.size() == ids.size()) return pin_and_gather(ids, out);
    if (left.size() == 0) return;
    const Array other_ids = Array::empty({left.size()}, kInt64);
    const Array targets = make_records<std::byte*>(left.size());
    for (int64_t i = 0; i < left.size(); ++i) {
      elements<int64_t>(other_ids)[i] = elements<int64_t>(ids)[elements<int64_t>(left)[i]];
      elements<std::byte*>(targets)[i] = out[elements<int64_t>(left)[i]];
    }
    pin_and_gather(other_ids, RowMap::listed(targets.data()));
    note_misses(ids.size(), left.size());
  }

  void note_misses(int64_t ids, int64_t misses) { nearly_all_hit_ = misses <= ids / 16; }

  void pin_and_gather(const Array& ids, const RowMap& out) {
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

  void expect(const AnnouncementToken& token, const Array& ids) override {
    slots_->announce(token, ids);
    sweep();
  }

  [[nodiscard]] int64_t own_announced_ids() override { return slots_->announced_ids(); }
  [[nodiscard]] Array own_cached_ids() override { return slots_->cached_ids(); }

  /// Starts to fetch the misses of as many announced batches as the planner allows. Like any fetch it pins its rows, so
  /// an update that overtakes it retires them. After a failure the batches fetch those rows themselves.
  void sweep() noexcept {
    error_of([this] {
      while (const std::shared_ptr<Claim> claim = slots_->claim_ahead(planner_.budget_rows(), fetch_alone_)) {
        swept_rows_ += claim->misses.size();
        const Completion fetched = [table = slots_, claim](const std::exception_ptr& error) {
          table->filled(claim, error, {});
          table->release(claim->rows);
        };
        const auto target = [&](int64_t position) { return slots_->address(elements<int32_t>(claim->rows)[position]); };
        if (const std::exception_ptr error =
                error_of([&] { fetch_misses(*claim, &HostTier::fetch_ahead, target, fetched); }))
          fetched(error);
      }
    });
  }

  void updated(const Update& update) override {
    const Array targets = make_records<std::byte*>(update.size());
    auto** addresses = elements<std::byte*>(targets);
    std::fill_n(addresses, update.size(), nullptr);
    const std::shared_ptr<Claim> claim = slots_->claim_for_update(update.ids);
    for (const int64_t i : claim->misses) addresses[i] = slots_->address(elements<int32_t>(claim->rows)[i]);
    const std::exception_ptr error = error_of([&] {
      if (!claim->misses.empty()) copy_rows(update.copy_to(RowMap::listed(addresses)));
    });
    slots_->filled(claim, error, {});
    slots_->release(claim->rows);
  }

  void distrust_all() noexcept override { slots_->clear(); }

  /// Rows that get no slot go to their place in `out`, or without it to an overflow area.
  void resolve(const Array& ids, const RowMap* out, ResolvedCompletion done) {
    const auto rows = std::make_shared<Resolved>();
    rows->addresses = make_records<std::byte*>(ids.size(), out != nullptr ? Placement::cpu() : placement());
    const TraceSpan span("look up on the host");
    const std::shared_ptr<Claim> claim =
        slots_->claim(ids, out != nullptr ? SlotTable::Purpose::kRead : SlotTable::Purpose::kLease, fetch_alone_);
    const int64_t misses = claim->misses.size() + claim->swept;
    misses_ += misses;
    hits_ += ids.size() - misses;
    note_misses(ids.size(), misses);
    rows->table = slots_;
    rows->pinned = claim->rows;
    const int64_t unready = ++*unready_;

    const Completion fetched = [claim, rows, count = unready_,
                                done = std::move(done)](const std::exception_ptr& fetch_error) {
      rows->table->filled(claim, fetch_error, [rows, count, done](const std::exception_ptr& error) {
        --*count;
        if (error) rows->release();
        done(rows, error);
      });
    };
    const std::exception_ptr error = error_of([&] {
      assign_addresses(*claim, out, *rows);
      if (claim->announced) {
        planner_.note_batch(ids.size(), misses, claim->swept, unready);
        sweep();
      }
      fetch_misses(
          *claim, &HostTier::fetch, [&](int64_t position) { return elements<std::byte*>(rows->addresses)[position]; },
          fetched);
    });
    if (error) fetched(error);
  }

  void assign_addresses(const Claim& claim, const RowMap* out, Resolved& rows) const {
    const std::span<const int32_t> pinned = claim.rows.values<int32_t>();
    auto** addresses = elements<std::byte*>(rows.addresses);
    if (out == nullptr) rows.overflow = empty_rows(std::ranges::count(pinned, kNoSlot), placement());
    const RowMap overflow = out != nullptr ? *out : rows_of(rows.overflow);
    const SlotTable& table = *slots_;
    for (int64_t i = 0, overflowed = 0; i < std::ssize(pinned); ++i) {
      addresses[i] = pinned[i] != kNoSlot ? table.address(pinned[i]) : overflow[out != nullptr ? i : overflowed++];
    }
  }

  /// `target` gives the address for a position.
  template <class Target>
  void fetch_misses(const Claim& claim, decltype(&HostTier::fetch) fetch, const Target& target,
                    const Completion& done) {
    const int64_t count = claim.misses.size();
    if (count == 0) return done(nullptr);
    const Array missed = Array::empty({count}, kInt64);
    const Array targets = make_records<std::byte*>(count);
    for (int64_t i = 0; i < count; ++i) {
      elements<int64_t>(missed)[i] = elements<int64_t>(claim.ids)[claim.misses[i]];
      elements<std::byte*>(targets)[i] = target(claim.misses[i]);
    }
    // The disk's thread must not wait for a look-up, or its queue would run dry.
    (*fallback_.*fetch)(
        missed, RowMap::listed(targets.data()),
        [targets, done, table = slots_.get(), &workers = cpu_workers()](const std::exception_ptr& error) {
          if (!table->is_busy() || error_of([&] { workers.post([done, error] { done(error); }); })) done(error);
        });
  }

  ProcessMark mark_;
  std::shared_ptr<HostTier> fallback_;
  std::shared_ptr<SlotTable> slots_;
  SweepPlanner planner_;
  Policy policy_;
  SlotTable::FetchAlone fetch_alone_ = [this](int64_t id) { return is_best_fetched_alone(id); };
  /// Batches that are waiting for rows. Their completions may outlive the tier.
  std::shared_ptr<std::atomic<int64_t>> unready_ = std::make_shared<std::atomic<int64_t>>(0);
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
  std::atomic<int64_t> swept_rows_ = 0;
  /// Of the latest batch.
  std::atomic<bool> nearly_all_hit_ = false;
};

}  // namespace

std::shared_ptr<Feature> HostCache::create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                           const HostCacheOptions& options) {
  const std::shared_ptr<HostTier> source = HostTier::as_fallback(fallback, "HostCache");
  const CacheLayout layout = plan_cache(*source, capacity, kHostWays, options.policy, options.lookahead);
  require_host_memory(layout.total_bytes(), "make a host cache of");
  const bool pinned = options.pinned && cuda::device_count() > 0;
  return make_tier<HostCacheTier>(IfInherited::kAbandon, source, layout, options,
                                  pinned ? Placement::pinned() : Placement::cpu());
}

}  // namespace featcache
