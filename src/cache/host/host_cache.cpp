#include <algorithm>
#include <atomic>

#include "base/fail.h"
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
  std::shared_ptr<Claim> claim;
  Array addresses;
  Array overflow;

  void release() { std::exchange(table, nullptr)->release(claim->rows); }

  std::exception_ptr gather_and_release(const RowMap& out) {
    const RowCopy copy{.from = RowMap::listed(addresses.data()),
                       .to = out,
                       .count = addresses.size(),
                       .row_bytes = table->layout().row_bytes};
    std::exception_ptr error = error_of([&] { copy_rows(copy); });
    release();
    return error;
  }

  /// The lease takes the pins over.
  RowLease into_lease(const Shape& row_shape, DType dtype) {
    RowLease lease = detail::LeaseState::make({row_shape, dtype, addresses, overflow},
                                              [owner = table, rows = claim->rows](std::vector<cuda::Event> events) {
                                                owner->release(rows, std::move(events));
                                              });
    table = nullptr;
    return lease;
  }
};

/// A claim whose misses are being fetched. It is allocated before the claim is made, so that nothing which follows can
/// fail for lack of memory and leave slots pinned or filling.
struct Fetch {
  Fetch(std::shared_ptr<SlotTable> slots, std::shared_ptr<HintErrors> errors)
      : table(std::move(slots)), hint_errors(std::move(errors)) {}
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  /// A source that is destroyed may drop its reads. Batches that await these rows hold the slot table, which holds
  /// them, so without an end the cache's memory would never be freed.
  ~Fetch() {
    if (claim && !ended) run_unattended([this] { end(error_of([] { fail<IoError>("the table was closed"); })); });
  }

  std::shared_ptr<SlotTable> table;
  std::shared_ptr<Claim> claim;
  /// The addresses that the misses go to.
  Array targets;
  /// As `SlotTable::filled` takes it. A sweep has none, and nobody but the hint errors to tell of its failure.
  Completion ready;
  std::shared_ptr<HintErrors> hint_errors;
  bool ended = false;

  void end(const std::exception_ptr& error) {
    ended = true;
    // With `ready`, its Resolved holds the table for as long as that is needed.
    SlotTable& slots = *table;
    if (ready) {
      table = nullptr;
      slots.filled(claim, error, std::exchange(ready, nullptr));
    } else {
      hint_errors->add(error);
      slots.filled(claim, error, {});
      slots.release(claim->rows);
    }
  }
};

class HostCacheTier final : private Cache, public HostTier {
 public:
  HostCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const HostCacheOptions& options,
                Placement where)
      : HostTier(*fallback, where, *this, "HostCache"),
        fallback_(fallback),
        slots_(make_process_bound<SlotTable>(layout, options.policy, where, hint_errors())),
        // Only the cache next to the disk gains by fetching many batches at once.
        planner_({num_rows(), layout.row_bytes,
                  options.sweeps && !fallback->is_cache() ? source().merge_gap_bytes() : 0, layout.slots()}),
        policy_(options.policy) {}

  void fetch(const Request& request, const RowMap& out, Completion done) override {
    // The gather is left to a worker, to keep the caller and the disk's thread free.
    const auto rows = std::make_shared<Resolved>();
    const auto then = std::make_shared<Completion>(std::move(done));
    resolve(request, &out, rows, [rows, out, then](const std::exception_ptr& error) {
      error ? (*then)(error) : run_on_worker([rows, out, then] { (*then)(rows->gather_and_release(out)); });
    });
  }

  void lease(const Request& request, Placement where, LeaseCompletion done) override {
    // A device cannot read pageable slots, so it gets a copy.
    if (where == Placement::pinned() && placement() != where) return HostTier::lease(request, where, std::move(done));
    const auto rows = std::make_shared<Resolved>();
    resolve(request, nullptr, rows,
            [rows, shape = row_shape(), dtype = dtype(), none = RowLease(), done = std::move(done)](auto error) {
              RowLease lease = none;
              if (!error) error = error_of([&] { lease = rows->into_lease(shape, dtype); });
              if (rows->table) rows->release();
              done(std::move(lease), error);
            });
  }

 private:
  [[nodiscard]] int64_t slots() const override { return slots_->layout().slots(); }
  [[nodiscard]] Policy policy() const override { return policy_; }
  [[nodiscard]] int64_t window_ids() const override { return slots_->layout().window_ids(); }
  [[nodiscard]] int64_t announced_ids() override { return slots_->announced_ids(); }
  [[nodiscard]] Array ids_by_score() override { return slots_->cached_ids(); }

  [[nodiscard]] std::vector<TierStats> tier_stats() override {
    TierStats own;
    own.name = "host_cache";
    own.placement = placement();
    own.hits = hits_;
    own.misses = misses_;
    own.capacity_rows = slots();
    own.capacity_bytes = slots_->layout().total_bytes();
    own.lookahead_ids = window_ids();
    own.swept_rows = swept_rows_;
    if (!mark_.inherited()) slots_->report_memory(own);
    std::vector<TierStats> tiers = fallback_->stack_stats();
    tiers.insert(tiers.begin(), own);
    return tiers;
  }

  void fetch_now(const Request& request, const RowMap& out) override {
    const Array& ids = request.ids;
    // Such a read keeps all threads busy, and is unlikely to need the fallback.
    if (ids.size() < kLargeRead || !nearly_all_hit_ || request.announced) return pin_and_gather(request, out);
    const Array left = slots_->copy_ready_rows(ids, out);
    hits_ += ids.size() - left.size();
    if (left.size() == ids.size()) return pin_and_gather(request, out);
    if (left.size() == 0) return;
    const Array other_ids = Array::empty({left.size()}, kInt64);
    const Array targets = make_records<std::byte*>(left.size());
    for (int64_t i = 0; i < left.size(); ++i) {
      elements<int64_t>(other_ids)[i] = elements<int64_t>(ids)[elements<int64_t>(left)[i]];
      elements<std::byte*>(targets)[i] = out[elements<int64_t>(left)[i]];
    }
    pin_and_gather(request.with_ids(other_ids), RowMap::listed(targets.data()));
    note_misses(ids.size(), left.size());
  }

  void note_misses(int64_t ids, int64_t misses) { nearly_all_hit_ = misses <= ids / 16; }

  void pin_and_gather(const Request& request, const RowMap& out) {
    const auto rows = std::make_shared<Resolved>();
    await([&](Completion done) { resolve(request, &out, rows, std::move(done)); });
    if (const std::exception_ptr error = rows->gather_and_release(out)) std::rethrow_exception(error);
  }

  void expect(const AnnouncedBatch& batch, const Array& ids) override {
    slots_->announce(batch, ids);
    sweep();
  }

  /// Starts to fetch the misses of as many announced batches as the planner allows. Like any fetch it pins its rows, so
  /// an update that overtakes it retires them. After a failure the batches fetch those rows themselves.
  void sweep() noexcept {
    hint_errors()->attempt([this] {
      const Request ahead{.ids = {}, .priority = Priority::kAhead};
      for (;;) {
        const auto fetch = std::make_shared<Fetch>(slots_, hint_errors());
        fetch->claim = slots_->claim_ahead(planner_.budget_rows(), fetch_alone_);
        if (!fetch->claim) return;
        swept_rows_ += fetch->claim->misses.size();
        const int32_t* rows = elements<int32_t>(fetch->claim->rows);
        fetch_misses(fetch, ahead, [&](int64_t at) { return slots_->address(rows[at]); });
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
    hint_errors()->add(error);
  }

  void distrust_all(const std::exception_ptr& error) noexcept override {
    slots_->clear();
    hint_errors()->add(error);
  }

  /// Fills in `rows`, and then calls `done`. After an error the slots are released already. Rows that get no slot go to
  /// their place in `out`, or without it to an overflow area.
  void resolve(const Request& request, const RowMap* out, const std::shared_ptr<Resolved>& rows, Completion done) {
    const TraceSpan span("look up on the host");
    const int64_t count = request.ids.size();
    rows->addresses = make_records<std::byte*>(count, out != nullptr ? Placement::cpu() : placement());
    const auto fetch = std::make_shared<Fetch>(slots_, hint_errors());
    fetch->ready = [rows, unready = unready_, done = std::move(done)](const std::exception_ptr& error) {
      --*unready;
      if (error) rows->release();
      done(error);
    };
    const SlotTable::Purpose purpose = out != nullptr ? SlotTable::Purpose::kRead : SlotTable::Purpose::kLease;
    const Claim& claim = *(rows->claim = fetch->claim = slots_->claim(request, purpose, fetch_alone_));
    rows->table = slots_;
    const int64_t unready = ++*unready_;
    const int64_t misses = claim.misses.size() + claim.swept;
    misses_ += misses;
    hits_ += count - misses;
    note_misses(count, misses);

    if (const std::exception_ptr error = error_of([&] { assign_addresses(claim, out, *rows); }))
      return fetch->end(error);
    if (request.announced) {
      if (count < request.announced.num_ids()) planner_.note_arrival(claim.swept_for_batch);
      planner_.note_batch(count, misses, claim.swept, unready);
      sweep();
    }
    fetch_misses(fetch, request, [&](int64_t position) { return elements<std::byte*>(rows->addresses)[position]; });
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

  /// Passes the request on with the claim's misses, and sees to it that the fetch ends. `target` gives the address for
  /// a position.
  template <class Target>
  void fetch_misses(const std::shared_ptr<Fetch>& fetch, const Request& request, const Target& target) noexcept {
    const Claim& claim = *fetch->claim;
    const int64_t count = claim.misses.size();
    if (count == 0) {
      fallback_->pass_on_without_ids(request);
      return fetch->end(nullptr);
    }
    const std::exception_ptr failure = error_of([&] {
      const Array missed = Array::empty({count}, kInt64);
      fetch->targets = make_records<std::byte*>(count);
      for (int64_t i = 0; i < count; ++i) {
        elements<int64_t>(missed)[i] = elements<int64_t>(claim.ids)[claim.misses[i]];
        elements<std::byte*>(fetch->targets)[i] = target(claim.misses[i]);
      }
      fallback_->fetch(request.with_ids(missed), RowMap::listed(fetch->targets.data()),
                       [fetch](const std::exception_ptr& error) {
                         // The disk's thread must not wait for a look-up, or its queue would run dry.
                         const auto end = [fetch, error] { fetch->end(error); };
                         fetch->table->is_busy() ? run_on_worker(end) : end();
                       });
    });
    if (failure) fetch->end(failure);
  }

  ProcessMark mark_;
  std::shared_ptr<HostTier> fallback_;
  std::shared_ptr<SlotTable> slots_;
  SweepPlanner planner_;
  Policy policy_;
  SlotTable::FetchAlone fetch_alone_ = [this](int64_t id) { return source().is_best_read_alone(id); };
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
  const CacheLayout layout = plan_cache(source->table(), capacity, kHostWays, options.policy, options.lookahead);
  require_host_memory(layout.total_bytes(), "make a host cache of");
  const bool pinned = options.pinned && cuda::device_count() > 0;
  return make_tier<HostCacheTier>(source, layout, options, pinned ? Placement::pinned() : Placement::cpu());
}

}  // namespace featcache
