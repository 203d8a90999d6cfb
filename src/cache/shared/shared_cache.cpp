// The tier that serves SharedRows, and passes the other rows of a request on to its fallback.
#include "cache/shared/shared_cache.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/threads.h"
#include "base/trace.h"
#include "cache/cache_layout.h"
#include "cache/host/host_cache.h"
#include "cache/shared/shared_rows.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"
#include "runtime/rows.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

/// For planned reads, each process takes one part in so many of the capacity for a cache of its own, and as much again
/// for the ids that it has announced.
constexpr int32_t kCapacityPerOwnByte = 64;

/// This process's hold on the shared rows. Leases keep it.
struct HeldRows {
  HeldRows(const SharedName& shared, const RowFile& file, bool pin)
      : rows(shared.name, file, shared.budget_bytes),
        pinned(pin ? cuda::pin_in_place(rows.memory().pages(), rows.memory().bytes()) : nullptr),
        charge(MemoryUse::kCache, Placement::cpu(), rows.bytes()) {}
  HeldRows(const HeldRows&) = delete;
  HeldRows& operator=(const HeldRows&) = delete;
  ~HeldRows() { device_readers.wait(); }

  [[nodiscard]] Placement placement() const { return pinned ? Placement::pinned() : Placement::cpu(); }

  SharedRows rows;
  std::shared_ptr<std::byte> pinned;
  MemoryCharge charge;
  StreamEnds device_readers;
};

/// A request's ids, divided into those that are shared and those that are not.
struct SharedLookUp {
  /// For each id. That of a missed one is null.
  Array addresses;
  Array missed_ids;
  Array missed_positions;
};

class SharedCacheTier final : private Cache, public HostTier {
 public:
  /// The fallback is told of batches until their missed ids take `announced_bytes`, or its own window is full.
  SharedCacheTier(const std::shared_ptr<HostTier>& fallback, SharedName shared, std::shared_ptr<HeldRows> held,
                  int64_t announced_bytes)
      : HostTier(*fallback, held->placement(), *this, "HostCache"),
        fallback_(fallback),
        shared_(std::move(shared)),
        held_(std::move(held)),
        layout_{.sets = held_->rows.slots(), .ways = 1, .row_bytes = table().stored_row_bytes()},
        // The fallback may keep two copies of each id.
        most_missed_ids_(announced_bytes / (int64_t{2} * id_type_for(num_rows()).bytes)) {}
  SharedCacheTier(const SharedCacheTier&) = delete;
  SharedCacheTier& operator=(const SharedCacheTier&) = delete;
  ~SharedCacheTier() override {
    is_closing_ = true;
    if (filler_.joinable()) filler_.join();
  }

  [[nodiscard]] const SharedName& shared_name() const { return shared_; }

  void fetch(const Request& request, const RowMap& out, Completion done) override {
    const SharedLookUp found = serve(request);
    const Array targets = targets_of_misses(found, out);
    // The copy is left to a worker, to keep the caller and the disk's thread free.
    const Completion copy_then_end = [held = held_, found, targets, out, row_bytes = layout_.row_bytes,
                                      then = std::make_shared<Completion>(std::move(done))](const auto& error) {
      if (error) return (*then)(error);
      run_on_worker(
          [held, found, out, row_bytes, then] { (*then)(error_of([&] { copy_hits(found, out, row_bytes); })); });
    };
    if (found.missed_ids.size() > 0)
      return fallback_->fetch(request.with_ids(found.missed_ids), RowMap::listed(targets.data()), copy_then_end);
    fallback_->pass_on_without_ids(request);
    copy_then_end(std::exception_ptr());
  }

  void lease(const Request& request, Placement where, LeaseCompletion done) override {
    // A device cannot read pageable rows, so it gets a copy.
    if (where == Placement::pinned() && placement() != where) return HostTier::lease(request, where, std::move(done));
    const SharedLookUp found = serve(request, placement());
    const RowLease none;
    const auto finish = [held = held_, found, none, format = table().format(), done = std::move(done)](
                            RowLease missed, std::exception_ptr error) {
      RowLease lease = none;
      if (!error) error = error_of([&] { lease = joined_lease(held, format, found, missed); });
      missed = none;
      done(std::move(lease), error);
    };
    if (found.missed_ids.size() > 0) return fallback_->lease(request.with_ids(found.missed_ids), placement(), finish);
    fallback_->pass_on_without_ids(request);
    finish(none, nullptr);
  }

  [[nodiscard]] Array uncached(const Array& ids) override { return look_up(ids).missed_ids; }

 private:
  void fetch_now(const Request& request, const RowMap& out) override {
    await([&](Completion done) { fetch(request, out, std::move(done)); });
  }

  [[nodiscard]] SharedLookUp look_up(const Array& ids, Placement addresses_in = Placement::cpu()) const {
    const std::span<const int64_t> wanted = ids.values<int64_t>();
    const Array addresses = make_records<std::byte*>(ids.size(), addresses_in);
    const std::span found(elements<std::byte*>(addresses), wanted.size());
    held_->rows.find(wanted, found.data());
    // The shared rows are the file's, whatever folder of updates each process has opened with it.
    if (source().has_updated_rows()) {
      for (size_t i = 0; i < wanted.size(); ++i) found[i] = source().is_updated(wanted[i]) ? nullptr : found[i];
    }
    const int64_t misses = std::ranges::count(found, nullptr);
    SharedLookUp result{addresses, Array::empty({misses}, kInt64), Array::empty({misses}, kInt64)};
    auto* missed_ids = elements<int64_t>(result.missed_ids);
    auto* positions = elements<int64_t>(result.missed_positions);
    for (int64_t i = 0, next = 0; next < misses; ++i) {
      missed_ids[next] = wanted[i];
      positions[next] = i;
      next += found[i] == nullptr ? 1 : 0;
    }
    return result;
  }

  /// `look_up` for a request, which counts in the stats and towards the fill.
  SharedLookUp serve(const Request& request, Placement addresses_in = Placement::cpu()) {
    const TraceSpan span("look up in the shared cache");
    SharedLookUp found = look_up(request.ids, addresses_in);
    count_served(request.ids.size() - found.missed_ids.size(), found.missed_ids.size());
    if (request.admit && !held_->rows.is_filled()) {
      held_->rows.count(request.ids.values<int64_t>());
      if (held_->rows.is_fill_due()) start_filler();
    }
    return found;
  }

  /// Every process starts one. All but one of them only wait, to take over if that one ends or fails.
  void start_filler() noexcept {
    if (has_started_filler_.exchange(true)) return;
    hint_errors()->attempt([this] {
      filler_ = start_thread(
          [this] { hint_errors()->attempt([this] { held_->rows.fill(*source().original_file(), {}, is_closing_); }); });
    });
  }

  static Array targets_of_misses(const SharedLookUp& found, const RowMap& out) {
    Array targets = make_records<std::byte*>(found.missed_positions.size());
    std::ranges::transform(found.missed_positions.values<int64_t>(), elements<std::byte*>(targets),
                           [&](int64_t position) { return out[position]; });
    return targets;
  }

  static void copy_hits(const SharedLookUp& found, const RowMap& out, int64_t row_bytes) {
    // A row whose source is its target is skipped.
    for (const int64_t position : found.missed_positions.values<int64_t>())
      elements<std::byte*>(found.addresses)[position] = out[position];
    copy_rows({.from = RowMap::listed(found.addresses.data()),
               .to = out,
               .count = found.addresses.size(),
               .row_bytes = row_bytes});
  }

  static RowLease joined_lease(const std::shared_ptr<HeldRows>& held, const RowFormat& format,
                               const SharedLookUp& found, const RowLease& missed) {
    using detail::LeaseState;
    RowLease lease = LeaseState::make({format, found.addresses, LeaseState::rows_of(missed).overflow},
                                      [held](const std::vector<cuda::Event>& events) {
                                        for (const cuda::Event& event : events) held->device_readers.add(event);
                                      });
    if (missed.num_rows() > 0) {
      LeaseState::amend(lease, found.missed_positions.values<int64_t>(), missed,
                        all_ids(missed.num_rows(), kInt64).values<int64_t>(), {});
    }
    return lease;
  }

  [[nodiscard]] int64_t window_ids() const override {
    const int64_t fallbacks_ids = fallback_->most_window_ids();
    return fallbacks_ids == 0 ? 0 : std::max(fallbacks_ids, most_missed_ids_) * ids_per_miss_;
  }

  [[nodiscard]] Array left_to_fallback(const Array& ids) override {
    constexpr int64_t kMostIdsPerMiss = 16;
    const Array missed = uncached(checked_ids(ids, table().id_range(), kInt64, Placement::cpu(), {}));
    if (ids.size() > 0) ids_per_miss_ = std::min(ids.size() / std::max<int64_t>(missed.size(), 1), kMostIdsPerMiss);
    return checked_ids(missed, table().id_range(), ids.dtype(), Placement::cpu(), {});
  }

  [[nodiscard]] bool is_filled_once() const override { return true; }
  void fill_once(std::span<const int64_t> wanted) override {
    held_->rows.fill(*source().original_file(), wanted, is_closing_);
  }
  [[nodiscard]] Array ids_by_score() override { return held_->rows.ready_ids(); }

  [[nodiscard]] const CacheLayout& layout() const override { return layout_; }
  [[nodiscard]] int64_t slots() const override { return layout_.slots(); }
  [[nodiscard]] Policy policy() const override { return Policy::kLfu; }
  void count_served(int64_t hits, int64_t misses) override {
    hits_ += hits;
    misses_ += misses;
  }

  [[nodiscard]] std::vector<TierStats> tier_stats() override {
    TierStats own;
    own.name = "shared_cache";
    own.placement = placement();
    own.hits = hits_;
    own.misses = misses_;
    own.capacity_rows = slots();
    own.capacity_bytes = own.held_bytes = held_->rows.bytes();
    own.lookahead_ids = window_ids();
    own.swept_rows = held_->rows.rows_read();
    std::vector<TierStats> tiers = fallback_->stack_stats();
    tiers.insert(tiers.begin(), own);
    return tiers;
  }

  // Nothing is ever evicted, so it needs no announcements and no room for residents. The table takes no updates.
  void start() override {}
  [[nodiscard]] int64_t announced_ids() override { return 0; }
  void expect(const AnnouncedBatch& /*batch*/, const Array& /*ids*/) override {}
  [[nodiscard]] std::shared_ptr<const void> make_room_for_residents() override { return nullptr; }
  [[nodiscard]] bool has_residents() override { return false; }
  [[nodiscard]] bool writes_back() const override { return false; }
  void updated(const Update& /*update*/) override {}
  void distrust_all(const std::exception_ptr& /*error*/) noexcept override {}

  std::shared_ptr<HostTier> fallback_;
  const SharedName shared_;
  const std::shared_ptr<HeldRows> held_;
  /// It only states the size: any row can have any slot.
  const CacheLayout layout_;
  const int64_t most_missed_ids_;
  /// Of the latest batch that was announced.
  std::atomic<int64_t> ids_per_miss_ = 1;
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
  std::atomic<bool> has_started_filler_ = false;
  std::atomic<bool> is_closing_ = false;
  std::thread filler_;
};

}  // namespace

std::string why_not_shared(Feature& feature) {
  const Table& table = Tier::of(feature).table();
  if (table.host_source() == nullptr || table.host_source()->original_file() == nullptr)
    return "its table must be a DiskFeature, by whose files the processes know that they mean the same rows";
  if (table.schema().updatable())
    return "its table takes updates, which other processes would not see; open it without updates, or with read_only";
  return {};
}

std::shared_ptr<Feature> create_shared_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                             const HostCacheOptions& options) {
  std::shared_ptr<HostTier> below = HostTier::as_fallback(fallback, "HostCache");
  if (const std::string reason = why_not_shared(*below); !reason.empty())
    fail<ValueError>("cannot share the cache {:?}: {}", options.shared, reason);
  if (options.write_back) fail<ValueError>("a shared cache is read-only, so it cannot write back");
  if (options.policy != Policy::kLfu)
    fail<ValueError>("a shared cache keeps the most frequent rows and never evicts, so its policy must be lfu");

  const SharedName shared{options.shared, capacity.bytes(below->table().schema().bytes())};
  const auto held = make_process_bound<HeldRows>(shared, *below->source().original_file(),
                                                 options.pinned && cuda::device_count() > 0);
  const int64_t own_bytes = held->rows.bytes() / kCapacityPerOwnByte;
  const bool plans_reads = options.lookahead && !below->is_cache() && held->rows.slots() < below->num_rows();
  // Its scans may then hold about as many rows as the shared cache has, if a loader's batches in flight would.
  if (plans_reads)
    below = HostTier::as_fallback(create_scanning_cache(below, own_bytes, options, kCapacityPerOwnByte), "HostCache");
  return make_tier<SharedCacheTier>(below, shared, held, plans_reads ? own_bytes : 0);
}

std::optional<SharedName> shared_name_of(Feature& feature) {
  const auto* tier = dynamic_cast<const SharedCacheTier*>(&feature);
  return tier != nullptr ? std::optional(tier->shared_name()) : std::nullopt;
}

}  // namespace featcache
