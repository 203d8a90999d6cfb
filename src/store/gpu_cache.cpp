#include <atomic>
#include <bit>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/threads.h"
#include "featcache/tiers.h"
#include "store/device_slot_table.h"
#include "store/device_tier.h"
#include "store/host_tier.h"
#include "store/update_watch.h"

namespace featcache {
namespace {

/// One read or lease, and the memory that its kernels use. All device memory is from the pool of the cache's stream, so
/// it can be dropped while they are still queued.
struct Request {
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { release_pins(); }

  void release_pins() {
    if (pins_in) std::exchange(pins_in, nullptr)->release(slots);
  }

  /// Set while the request has slots pinned, and no lease has taken them over.
  std::shared_ptr<DeviceSlotTable> pins_in;
  Array ids;
  bool ids_checked = false;
  /// If the batch was announced. The user may have dropped that by now.
  bool foreseen = false;
  AnnouncementToken announcement;
  Array rows;
  Array slots;
  Array addresses;
  Array scratch;
  /// Pinned copies, for a fallback that the device cannot read.
  Array host_summary;
  Array host_miss_ids;
  /// Set while the misses are fetched, if the table can be updated.
  std::shared_ptr<UpdateWatch> watch;
  DeviceBatch batch = {};
  /// A read, and not a lease.
  bool gather = false;

  std::function<void(Request&, DeviceWork)> succeed;
  Completion fail;
};

/// Gives the batch its share of `scratch`, or with a null `scratch` only measures it. Returns the bytes that must start
/// as zeros, and all bytes.
std::pair<int64_t, int64_t> carve_scratch(DeviceBatch& batch, std::byte* scratch) {
  int64_t used = 0;
  const auto take = [&]<class T>(T*& part, int64_t count) {
    part = scratch != nullptr ? reinterpret_cast<T*>(scratch + used) : nullptr;
    used += round_up(count * int64_t{sizeof(T)}, 256);  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
  };
  batch.first_seen_mask = std::bit_ceil(2 * static_cast<uint32_t>(batch.count)) - 1;
  take(batch.summary, 1);
  take(batch.first_seen, int64_t{batch.first_seen_mask} + 1);
  const int64_t zeroed = used;
  take(batch.miss_ids, batch.count);
  take(batch.miss_positions, batch.count);
  take(batch.miss_targets, batch.count);
  return {zeroed, used};
}

class GpuCacheTier final : private UpdateListener, public DeviceTier {
 public:
  GpuCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const GpuCacheOptions& options)
      : DeviceTier(*fallback, Placement::cuda(options.device), *this),
        fallback_(fallback),
        pinned_rows_(fallback->pinned_rows()),
        slots_(make_process_bound<DeviceSlotTable>(layout, options.policy, options.device)),
        stager_(std::make_shared<ThreadPool>(is_staged() ? 1 : 0)),
        policy_(options.policy) {}
  GpuCacheTier(const GpuCacheTier&) = delete;
  GpuCacheTier& operator=(const GpuCacheTier&) = delete;

  ~GpuCacheTier() override {
    stager_->stop();
    // Kernels may still read the fallback's table. If the device has failed, none does.
    error_of([this] { synchronize(placement(), slots_->stream()); });
  }

  [[nodiscard]] Stats stats() const override {
    const cuda::DeviceScope scope(device());
    TierStats own;
    own.name = "gpu_cache";
    own.placement = placement();
    own.misses = slots_->misses();
    own.hits = requested_ - own.misses;
    own.capacity_rows = slots_->layout().slots();
    own.capacity_bytes = slots_->layout().total_bytes();
    own.lookahead_ids = slots_->layout().window_ids();
    Stats stats = fallback_->stats();
    if (!is_staged()) stats.tiers.front().hits += own.misses;  // It cannot see what the device reads.
    stats.tiers.insert(stats.tiers.begin(), own);
    return stats;
  }

  /// Even without a window of its own, it must tell the cache below which batch its misses are from.
  [[nodiscard]] CacheRole cache_role() const override {
    const CacheLayout& layout = slots_->layout();
    return {fallback_.get(), layout.slots(),
            std::max<int64_t>(layout.window_ids(), fallback_->window_ids() > 0 ? 1 : 0), policy_};
  }

 private:
  [[nodiscard]] bool is_staged() const { return pinned_rows_.base == nullptr; }

  void expect(const AnnouncementToken& token, const Array& ids) override {
    const cuda::DeviceScope scope(device());
    slots_->announce(token, ids);
  }

  [[nodiscard]] int64_t own_announced_ids() override {
    const cuda::DeviceScope scope(device());
    return slots_->announced_ids();
  }

  [[nodiscard]] Array own_cached_ids() override {
    const cuda::DeviceScope scope(device());
    return slots_->cached_ids();
  }

  std::shared_ptr<Promise<Array>> start_read(const Array& ids, const std::optional<Array>& out,
                                             Stream stream) override {
    auto promise = std::make_shared<Promise<Array>>();
    const std::shared_ptr<Request> request = prepare(ids, out, stream);
    note_use(request->rows, stream);
    request->gather = true;
    request->succeed = [promise](const Request& done, DeviceWork work) {
      promise->set_value(done.rows, std::move(work));
    };
    request->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(request);
    return promise;
  }

  std::shared_ptr<Promise<RowLease>> start_lease(const Array& ids, Stream stream) override {
    auto promise = std::make_shared<Promise<RowLease>>();
    const std::shared_ptr<Request> request = prepare(ids, std::nullopt, stream);
    request->succeed = [this, promise](Request& done, DeviceWork work) {
      const auto release = [table = std::exchange(done.pins_in, nullptr), slots = done.slots](
                               std::vector<cuda::Event> events) { table->release(slots, std::move(events)); };
      promise->set_value(make_lease(done.addresses, done.rows, release), std::move(work));
    };
    request->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(request);
    return promise;
  }

  /// Takes all the memory that the request needs, so that running out of it leaves the cache as it was.
  std::shared_ptr<Request> prepare(const Array& given_ids, const std::optional<Array>& out, Stream stream) {
    const int64_t count = given_ids.size();
    if (count > kMaxDeviceBatch) fail<ValueError>("a GpuCache takes {} ids at once, not {}", kMaxDeviceBatch, count);
    const Stream work = slots_->stream();
    auto request = std::make_shared<Request>();
    const DeviceIds ids = bring_ids(given_ids, stream, work);
    request->ids = ids.array;
    request->ids_checked = ids.checked;
    request->rows = out ? *out : empty_rows(count, placement(), work);
    request->slots = Array::empty({count}, kInt32, placement(), work);
    request->addresses = make_records<std::byte*>(count, placement(), work);

    DeviceBatch& batch = request->batch;
    batch.ids = id_span(ids.array);
    batch.count = static_cast<int32_t>(count);
    batch.num_rows = num_rows();
    batch.row_bytes = row_bytes();
    batch.overflow = rows_of(request->rows);
    batch.slots = elements<int32_t>(request->slots);
    batch.addresses = elements<std::byte*>(request->addresses);
    const auto [zeroed, bytes] = carve_scratch(batch, nullptr);
    request->scratch = Array::empty({bytes}, kUInt8, placement(), work);
    carve_scratch(batch, elements<std::byte>(request->scratch));
    cuda::fill(batch.summary, 0, zeroed, work);
    if (is_staged()) {
      request->host_summary = make_records<BatchSummary>(1, Placement::pinned());
      request->host_miss_ids = Array::empty({count}, kInt64, Placement::pinned());
      batch.host_miss_ids = elements<int64_t>(request->host_miss_ids);
    }
    request->announcement = slots_->arrive(given_ids);
    request->foreseen = !request->announcement.expired();
    return request;
  }

  void start(const std::shared_ptr<Request>& request) {
    start_after_updates([this, request] { look_up(request); },
                        [request](const std::exception_ptr& error) { abandon(*request, error); });
  }

  void look_up(const std::shared_ptr<Request>& request) {
    const cuda::DeviceScope scope(device());
    const Stream work = slots_->stream();
    requested_ += request->batch.count;
    slots_->look_up(request->batch);
    request->pins_in = slots_;
    keep_until_done({std::exchange(request->ids, {}), request->ids_checked}, work);
    if (!is_staged()) {
      fallback_->read_in_place([&] { return complete(*request, {pinned_rows_, true, request->batch.count}); });
      return;
    }
    cuda::copy(elements<void>(request->host_summary), request->batch.summary, sizeof(BatchSummary), work);
    note_use(request->host_summary, work);
    note_use(request->host_miss_ids, work);
    stager_->post([this, request, looked_up = cuda::Event(work)] {
      if (const std::exception_ptr error = error_of([&] { fetch_misses(request, looked_up); }))
        abandon(*request, error);
    });
  }

  /// On the stager. This is the one wait for the device that a staged read has.
  void fetch_misses(const std::shared_ptr<Request>& request, const cuda::Event& looked_up) {
    cuda::bind_thread(device());
    looked_up.wait();
    const int64_t misses = elements<BatchSummary>(request->host_summary)->misses;
    if (request->foreseen) fallback_->arrive(request->announcement, misses);
    if (misses == 0) {
      complete(*request, {});
      return;
    }
    const Array missed = slice(request->host_miss_ids, 0, misses);
    if (table().updatable()) {
      request->watch = std::make_shared<UpdateWatch>(missed);
      const std::lock_guard lock(admission_mutex_);
      std::erase_if(watches_, [](const auto& watch) { return watch.expired(); });
      watches_.push_back(request->watch);
    }
    // The cache may be gone when the rows arrive. Its stager has then stopped, and drops the task.
    fallback_->lease(missed, Placement::pinned(),
                     [this, request, stager = stager_](RowLease rows, const std::exception_ptr& error) {
                       stager->post([this, request, rows = std::move(rows), error] {
                         const std::exception_ptr failure = error ? error : error_of([&] { admit(*request, rows); });
                         if (failure) abandon(*request, failure);
                       });
                     });
  }

  /// On the stager. A row that was updated on its way here serves this request, which is older, but is not cached.
  void admit(Request& request, const RowLease& rows) {
    const std::lock_guard lock(admission_mutex_);
    const std::shared_ptr<UpdateWatch> watch = std::exchange(request.watch, nullptr);
    const UpdatedIds changed = watch ? watch->changes() : UpdatedIds();
    Array outdated;
    if (!changed.positions.empty()) {
      outdated = Array::empty({rows.num_rows()}, kUInt8, Placement::pinned());
      std::fill_n(elements<uint8_t>(outdated), outdated.size(), 0);
      for (const int64_t position : changed.positions) elements<uint8_t>(outdated)[position] = 1;
      request.batch.outdated = elements<uint8_t>(outdated);
    }
    complete(request, {rows_of(rows), false, rows.num_rows()}, [&](Stream work) {
      rows.record(work);
      note_use(outdated, work);
    });
  }

  /// `protect` is told of the kernels that read the source. Returns their end.
  cuda::Event complete(Request& request, const MissSource& source, const std::function<void(Stream)>& protect = {}) {
    const Stream work = slots_->stream();
    slots_->complete(request.batch, source, request.gather);
    if (request.gather) request.pins_in = nullptr;
    if (protect) protect(work);
    const DeviceWork queued = queued_work(request.ids_checked ? nullptr : &request.batch.summary->bad_id, work);
    request.succeed(request, queued);
    return queued.done;
  }

  void updated(const Update& update) override {
    const cuda::DeviceScope scope(device());
    const std::lock_guard lock(admission_mutex_);
    tell_watches([&](UpdateWatch& watch) { watch.updated(update); });
    slots_->update(update);
  }

  void distrust_all() noexcept override {
    const std::lock_guard lock(admission_mutex_);
    tell_watches([](UpdateWatch& watch) { watch.distrust_all(); });
    // If this fails too then so has the device, and it serves nothing.
    error_of([this] {
      const cuda::DeviceScope scope(device());
      slots_->clear();
    });
  }

  template <class Tell>
  void tell_watches(const Tell& tell) {
    for (const std::weak_ptr<UpdateWatch>& entry : watches_) {
      if (const std::shared_ptr<UpdateWatch> watch = entry.lock()) tell(*watch);
    }
  }

  static void abandon(Request& request, const std::exception_ptr& error) {
    request.release_pins();
    request.fail(error);
  }

  std::shared_ptr<HostTier> fallback_;
  RowMap pinned_rows_;
  std::shared_ptr<DeviceSlotTable> slots_;
  std::shared_ptr<ThreadPool> stager_;
  Policy policy_;
  std::atomic<int64_t> requested_ = 0;
  /// With it, an update either marks a fetched row as outdated, or has its kernels queued after that row's admission.
  std::mutex admission_mutex_;
  std::vector<std::weak_ptr<UpdateWatch>> watches_;
};

}  // namespace

std::shared_ptr<Feature> GpuCache::create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                          const GpuCacheOptions& options) {
  const std::shared_ptr<HostTier> source = HostTier::as_fallback(fallback, "GpuCache");
  cuda::require_device(options.device);
  const cuda::DeviceScope scope(options.device);
  const CacheLayout layout = plan_cache(*source, capacity, kDeviceWays, options.policy, options.lookahead);
  return make_tier<GpuCacheTier>(IfInherited::kAbandon, source, layout, options);
}

}  // namespace featcache
