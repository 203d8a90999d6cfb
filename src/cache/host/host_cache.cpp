#include "cache/host/host_cache.h"

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "base/limits.h"
#include "base/threads.h"
#include "base/trace.h"
#include "cache/host/cache_fill.h"
#include "cache/host/fetch.h"
#include "cache/host/scan.h"
#include "cache/shared/shared_cache.h"
#include "runtime/arrays.h"
#include "runtime/rows.h"
#include "storage/folder_source.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

constexpr int64_t kLargeRead = 8192;

/// For a second release with the same events. Without memory for a copy it waits for them, after which none are needed.
std::vector<cuda::Event> copy_or_await(const std::vector<cuda::Event>& events) noexcept {
  std::vector<cuda::Event> copy;
  if (error_of([&] { copy = events; })) std::ranges::for_each(events, &cuda::Event::wait_quietly);
  return copy;
}

/// One batch, on its way to having every row at its address.
struct Resolved {
  /// Set while the slots are pinned. It is let go before anyone hears of the batch's end, so that dropping the cache
  /// after that frees its memory at once.
  std::shared_ptr<SlotTable> table;
  std::shared_ptr<Claim> claim;
  Array addresses;
  Array overflow;

  /// The rows that a scan has read for it. The claim is then for the others.
  std::shared_ptr<ScannedRows> scanned;

  void release() {
    if (scanned) scanned->release();
    std::exchange(table, nullptr)->release(claim->rows);
  }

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
  RowLease into_lease(const RowFormat& format) {
    RowLease lease =
        detail::LeaseState::make({format, addresses, overflow},
                                 [owner = table, rows = claim->rows, cold = scanned](std::vector<cuda::Event> events) {
                                   if (cold) cold->release(copy_or_await(events));
                                   owner->release(rows, std::move(events));
                                 });
    table = nullptr;
    scanned = nullptr;
    return lease;
  }
};

class HostCacheTier final : private Cache, public HostTier {
 public:
  /// It writes back, in batches of `batch_bytes`, unless those are 0.
  HostCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const HostCacheOptions& options,
                Placement where, int64_t batch_bytes)
      : HostTier(*fallback, where, *this, "HostCache"),
        fallback_(fallback),
        slots_(make_process_bound<SlotTable>(layout, options.policy, where, hint_errors())),
        policy_(options.policy),
        batch_bytes_(batch_bytes) {
    // Only the cache next to the disk gains by reading more than it is asked for.
    const PlannedTable file{num_rows(), source().merge_gap_bytes(), layout, options.policy};
    if (!options.sweeps || fallback->is_cache() || file.merge_gap_bytes == 0) return;
    if (CacheFill::suits(file)) fill_ = std::make_unique<CacheFill>(file, source(), slots_, hint_errors());
    // A scan would take most of the slots from the changed rows, and finds only rows that were never changed.
    if (layout.window_ids() > 0 && !writes_back() && num_rows() <= int64_t{1} << 32)
      scan_ = std::make_unique<Scan>(file, source(), slots_, hint_errors());
  }
  HostCacheTier(const HostCacheTier&) = delete;
  HostCacheTier& operator=(const HostCacheTier&) = delete;
  /// The scan's deliveries use the members, `scan_` among them.
  ~HostCacheTier() override {
    if (scan_) scan_->close();
    if (is_keeper_) table().folder_source()->detach();
  }

  void fetch(const Request& request, const RowMap& out, Completion done) override {
    // The gather is left to a worker, to keep the caller and the disk's thread free.
    const auto rows = std::make_shared<Resolved>();
    const auto then = std::make_shared<Completion>(std::move(done));
    resolve(request, out, rows, [rows, out, then](const std::exception_ptr& error) {
      error ? (*then)(error) : run_on_worker([rows, out, then] { (*then)(rows->gather_and_release(out)); });
    });
  }

  void lease(const Request& request, Placement where, LeaseCompletion done) override {
    // A device cannot read pageable slots, so it gets a copy.
    if (where == Placement::pinned() && placement() != where) return HostTier::lease(request, where, std::move(done));
    const auto rows = std::make_shared<Resolved>();
    resolve(request, std::nullopt, rows,
            [rows, format = table().format(), none = RowLease(), done = std::move(done)](auto error) {
              RowLease lease = none;
              if (!error) error = error_of([&] { lease = rows->into_lease(format); });
              if (rows->table) rows->release();
              done(std::move(lease), error);
            });
  }

  [[nodiscard]] Array uncached(const Array& ids) override { return slots_->uncached(ids); }

 private:
  void start() override {
    if (!writes_back()) return;
    slots_->allow_changes();
    updates().run_between_updates([this] { table().folder_source()->attach(slots_, batch_bytes_); });
    is_keeper_ = true;
  }

  [[nodiscard]] bool writes_back() const override { return batch_bytes_ > 0; }
  [[nodiscard]] const CacheLayout& layout() const override { return slots_->layout(); }
  [[nodiscard]] int64_t slots() const override { return slots_->layout().slots(); }
  [[nodiscard]] Policy policy() const override { return policy_; }
  [[nodiscard]] int64_t window_ids() const override {
    return is_scanning() ? layout().scan_window_ids() : layout().window_ids();
  }
  [[nodiscard]] bool is_scanning() const override { return scan_ && scan_->is_on(); }
  [[nodiscard]] int64_t announced_ids() override { return slots_->announced_ids(); }
  [[nodiscard]] Array ids_by_score() override { return slots_->cached_ids(); }
  [[nodiscard]] std::shared_ptr<const void> make_room_for_residents() override {
    if (scan_) scan_->tidy(/*all=*/true);
    return slots_->make_room_for_residents();
  }
  [[nodiscard]] bool has_residents() override { return slots_->has_residents(); }
  void count_served(int64_t hits, int64_t misses) override {
    hits_ += hits;
    misses_ += misses;
  }

  [[nodiscard]] std::vector<TierStats> tier_stats() override {
    TierStats own;
    own.name = "host_cache";
    own.placement = placement();
    own.hits = hits_;
    own.misses = misses_;
    own.capacity_rows = slots();
    own.capacity_bytes = slots_->layout().total_bytes();
    own.lookahead_ids = window_ids();
    own.swept_rows = (scan_ ? scan_->rows_read() : 0) + (fill_ ? fill_->rows_read() : 0);
    if (!mark_.inherited()) {
      if (scan_) scan_->tidy(/*all=*/false);
      slots_->report_memory(own);
      own.held_bytes += scan_ ? scan_->id_bytes() : 0;
    }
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

  [[nodiscard]] bool is_filling() const { return fill_ && fill_->is_under_way(); }

  void note_misses(int64_t ids, int64_t misses) { nearly_all_hit_ = misses <= ids / 16; }

  void pin_and_gather(const Request& request, const RowMap& out) {
    const auto rows = std::make_shared<Resolved>();
    await([&](Completion done) { resolve(request, out, rows, std::move(done)); });
    if (const std::exception_ptr error = rows->gather_and_release(out)) std::rethrow_exception(error);
  }

  void expect(const AnnouncedBatch& batch, const Array& ids) override {
    slots_->announce(batch, ids);
    if (scan_ && !is_filling()) scan_->announce(batch, ids);
  }

  void updated(const Update& update) override {
    if (update.kept_by == static_cast<RowKeeper*>(slots_.get())) return;
    constexpr int64_t kIdsAtOnce = int64_t{1} << 18;  // Each takes about 40 bytes meanwhile.
    for (int64_t begin = 0; begin < update.size(); begin += kIdsAtOnce)
      update_part(update.part(begin, std::min(begin + kIdsAtOnce, update.size())));
  }

  void update_part(const Update& update) {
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
  void resolve(const Request& request, const std::optional<RowMap>& out, const std::shared_ptr<Resolved>& rows,
               Completion done) {
    if (!scan_ || !request.announced) {
      if (scan_) scan_->note_other_read(request.ids.size());
      return claim_and_fetch(request, out, rows, std::move(done));
    }
    const Completion counted = [unready = unready_, done = std::move(done)](const std::exception_ptr& error) {
      --*unready;
      done(error);
    };
    const Scan::Delivery deliver = [this, request, out, rows, counted](std::shared_ptr<ScannedRows> scanned) {
      const std::exception_ptr error = error_of([&] {
        scanned ? complete_scanned(request, out, rows, std::move(scanned), counted)
                : claim_and_fetch(request, out, rows, counted);
      });
      if (error) counted(error);
    };
    if (!scan_->arrive(request, !out, ++*unready_, deliver)) deliver(nullptr);
  }

  /// `resolve` for a batch whose cold rows are at hand.
  void complete_scanned(const Request& request, const std::optional<RowMap>& out, const std::shared_ptr<Resolved>& rows,
                        std::shared_ptr<ScannedRows> scanned, const Completion& done) {
    const TraceSpan span("take the scanned rows");
    const Array addresses = make_records<std::byte*>(request.ids.size(), out ? Placement::cpu() : placement());
    const ScannedRows::Others others =
        scanned->serve(request, elements<std::byte*>(addresses), source(), scan_->served_above());
    count_misses(request, request.ids.size() - others.ids.size());
    const std::span<const int64_t> positions = others.positions.values<int64_t>();
    const Array targets = make_records<std::byte*>(out ? std::ssize(positions) : 0);
    const RowMap places = out.value_or(RowMap());
    for (int64_t i = 0; i < targets.size(); ++i) elements<std::byte*>(targets)[i] = places[positions[i]];
    rows->scanned = std::move(scanned);
    claim_and_fetch(request.with_ids(others.ids), out ? std::optional(RowMap::listed(targets.data())) : std::nullopt,
                    rows, [rows, addresses, others, done](const std::exception_ptr& error) {
                      auto* const* found = elements<std::byte*>(rows->addresses);
                      for (const int64_t position : others.positions.values<int64_t>())
                        elements<std::byte*>(addresses)[position] = *found++;
                      rows->addresses = addresses;
                      done(error);
                    });
  }

  /// `resolve` without a scan. `out` is used only during the call.
  void claim_and_fetch(const Request& request, const std::optional<RowMap>& out, const std::shared_ptr<Resolved>& rows,
                       Completion done) {
    const TraceSpan span("look up on the host");
    const int64_t count = request.ids.size();
    rows->addresses = make_records<std::byte*>(count, out ? Placement::cpu() : placement());
    const auto fetch = std::make_shared<Fetch>(slots_);
    fetch->ready = [rows, done = std::move(done)](const std::exception_ptr& error) {
      if (error) rows->release();
      done(error);
    };
    const SlotTable::Purpose purpose = out ? SlotTable::Purpose::kRead : SlotTable::Purpose::kLease;
    const Claim& claim = *(rows->claim = fetch->claim = slots_->claim(request, purpose, fetch_alone_));
    rows->table = slots_;
    hits_ += count - claim.misses.size();
    count_misses(request, claim.misses.size());
    note_misses(count, claim.misses.size());

    if (const std::exception_ptr error = error_of([&] { assign_addresses(claim, out, *rows); }))
      return fetch->end(error);
    if (claim.misses.empty()) fallback_->pass_on_without_ids(request);
    Fetch::start(
        fetch, [&](int64_t position) { return elements<std::byte*>(rows->addresses)[position]; },
        [&](const Array& missed, const RowMap& targets, Completion fetched) {
          fallback_->fetch(request.with_ids(missed), targets, std::move(fetched));
        });
  }

  void count_misses(const Request& request, int64_t misses) {
    misses_ += misses;
    if (scan_ && request.announced) scan_->note_misses(misses);
    if (fill_ && request.admit) fill_->note_misses(misses);
  }

  void assign_addresses(const Claim& claim, const std::optional<RowMap>& out, Resolved& rows) const {
    const std::span<const int32_t> pinned = claim.rows.values<int32_t>();
    auto** addresses = elements<std::byte*>(rows.addresses);
    if (!out) rows.overflow = table().format().stored_rows(std::ranges::count(pinned, kNoSlot), placement());
    const RowMap overflow = out ? *out : rows_of(rows.overflow);
    const SlotTable& cached = *slots_;
    for (int64_t i = 0, overflowed = 0; i < std::ssize(pinned); ++i) {
      addresses[i] = pinned[i] != kNoSlot ? cached.address(pinned[i]) : overflow[out ? i : overflowed++];
    }
  }

  ProcessMark mark_;
  std::shared_ptr<HostTier> fallback_;
  std::shared_ptr<SlotTable> slots_;
  Policy policy_;
  int64_t batch_bytes_;
  bool is_keeper_ = false;
  /// No read waits for a fill, whose errors it would share.
  SlotTable::FetchAlone fetch_alone_ = [this](int64_t id) { return is_filling() || source().is_best_read_alone(id); };
  /// Announced batches that are waiting for rows. Their completions may outlive the tier.
  std::shared_ptr<std::atomic<int64_t>> unready_ = std::make_shared<std::atomic<int64_t>>(0);
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
  /// Of the latest batch.
  std::atomic<bool> nearly_all_hit_ = false;
  /// Last, as their background work uses the rest.
  std::unique_ptr<CacheFill> fill_;
  std::unique_ptr<Scan> scan_;
};

/// What users cannot choose.
struct CacheTuning {
  /// Of write-back. By default they follow from the capacity.
  std::optional<int64_t> batch_bytes = std::nullopt;
  int32_t spares_per_slot = CacheLayout().spares_per_slot;
};

std::shared_ptr<Feature> create_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                      const HostCacheOptions& options, const CacheTuning& tuning) {
  const std::shared_ptr<HostTier> source = HostTier::as_fallback(fallback, "HostCache");
  Table& table = source->table();
  if (options.write_back && !table.schema().updatable())
    fail<ValueError>("cannot write back to the table: {}", table.schema().read_only_reason);
  if (options.write_back && source->is_cache()) {
    fail<ValueError>(
        "a HostCache with write-back must lie directly over its table, and not over another cache; give "
        "write_back to the lowest cache");
  }
  // An array takes a row as quickly as a slot would.
  const bool writes_back = options.write_back && table.folder_source() != nullptr;
  CacheLayout layout = plan_cache(table, capacity, kHostWays, options.policy, options.lookahead, writes_back);
  layout.spares_per_slot = tuning.spares_per_slot;
  require_host_memory(layout.total_bytes(), "make a host cache of");
  const bool pinned = options.pinned && cuda::device_count() > 0;
  const int64_t usual_batch = std::clamp<int64_t>(layout.total_bytes() / 4, int64_t{4} << 20, int64_t{32} << 20);
  return make_tier<HostCacheTier>(source, layout, options, pinned ? Placement::pinned() : Placement::cpu(),
                                  writes_back ? tuning.batch_bytes.value_or(usual_batch) : 0);
}

}  // namespace

std::shared_ptr<Feature> HostCache::create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                           const HostCacheOptions& options) {
  if (!options.shared.empty()) return create_shared_cache(fallback, capacity, options);
  return create_cache(fallback, capacity, options, {});
}

std::shared_ptr<Feature> create_write_back_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                                 HostCacheOptions options, int64_t batch_bytes) {
  options.write_back = true;
  return create_cache(fallback, capacity, options, {.batch_bytes = batch_bytes});
}

std::shared_ptr<Feature> create_scanning_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                               const HostCacheOptions& options, int32_t spares_per_slot) {
  return create_cache(fallback, capacity, options, {.spares_per_slot = spares_per_slot});
}

}  // namespace featcache
