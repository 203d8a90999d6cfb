#include "base/fail.h"
#include "base/threads.h"
#include "cache/gpu/device_slot_table.h"
#include "featcache/tiers.h"
#include "runtime/arrays.h"
#include "table/device_tier.h"
#include "table/host_tier.h"
#include "table/update_watch.h"

namespace featcache {
namespace {

/// One read or lease, and the memory that its kernels use. All device memory is allocated for the stream `work`, so it
/// can be dropped while they are still queued.
struct Request {
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { release_pins(); }

  void release_pins() {
    if (pins_in) std::exchange(pins_in, nullptr)->release(slots);
  }

  /// If it is the caller's stream, all work is queued before the call returns.
  Stream work;
  /// It is served out of turn, by DeviceSlotTable::peek.
  bool peeks = false;
  /// The point on the caller's stream that `work` must wait for, if that is another stream.
  cuda::Event inputs;

  DeviceTier::DeviceIds ids;
  Array rows;
  /// For a lease.
  Array slots;
  Array addresses;
  /// Set while a lease's slots are pinned, and no RowLease has taken them over.
  std::shared_ptr<DeviceSlotTable> pins_in;
  Array misses;
  DeviceBatch batch = {};

  /// If the batch was announced. The user may have dropped that by now.
  bool announced = false;
  AnnouncementToken announcement;

  /// For a fallback that the device cannot read: the memory of `list`.
  Array kept_counts;
  Array listed_misses;
  MissList list = {};
  /// Set while the misses are fetched, if the table can be updated.
  std::shared_ptr<UpdateWatch> watch;

  std::function<void(Request&, DeviceWork)> succeed;
  Completion fail;
};

class GpuCacheTier final : private UpdateListener, public DeviceTier {
 public:
  GpuCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const GpuCacheOptions& options)
      : DeviceTier(*fallback, Placement::cuda(options.device), *this),
        fallback_(fallback),
        pinned_rows_(fallback->pinned_rows()),
        slots_(make_process_bound<DeviceSlotTable>(layout, options.policy, options.device)),
        peek_stream_(options.device),
        stager_(std::make_shared<ThreadPool>(is_staged() ? 1 : 0)),
        policy_(options.policy) {}
  GpuCacheTier(const GpuCacheTier&) = delete;
  GpuCacheTier& operator=(const GpuCacheTier&) = delete;

  ~GpuCacheTier() override {
    input_waiter_.stop();
    stager_->stop();
    slots_->wait();  // Kernels may still read the fallback's table.
  }

  [[nodiscard]] Stats stats() const override {
    const cuda::DeviceScope scope(device());
    TierStats own;
    own.name = "gpu_cache";
    own.placement = placement();
    const CacheTotals totals = slots_->totals();
    own.misses = static_cast<int64_t>(totals.misses);
    own.hits = static_cast<int64_t>(totals.looked_up + totals.peeked) - own.misses;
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

  [[nodiscard]] int64_t own_announced_ids() override { return slots_->announced_ids(); }

  [[nodiscard]] Array own_cached_ids() override {
    const cuda::DeviceScope scope(device());
    return slots_->cached_ids();
  }

  std::shared_ptr<Promise<Array>> start_read(const Array& ids, const std::optional<Array>& out,
                                             Stream stream) override {
    auto promise = std::make_shared<Promise<Array>>();
    const auto request = std::make_shared<Request>();
    request->succeed = [promise](const Request& done, DeviceWork work) {
      promise->set_value(done.rows, std::move(work));
    };
    request->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(request, ids, out, false, stream);
    return promise;
  }

  std::shared_ptr<Promise<RowLease>> start_lease(const Array& ids, Stream stream) override {
    auto promise = std::make_shared<Promise<RowLease>>();
    const auto request = std::make_shared<Request>();
    request->succeed = [this, promise](Request& done, DeviceWork work) {
      detail::LeaseState::Release release;
      if (done.pins_in) {
        release = [table = std::exchange(done.pins_in, nullptr), slots = done.slots](std::vector<cuda::Event> events) {
          table->release(slots, std::move(events));
        };
      }
      promise->set_value(make_lease(done.addresses, done.rows, release), std::move(work));
    };
    request->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(request, ids, std::nullopt, true, stream);
    return promise;
  }

  void start(const std::shared_ptr<Request>& request, const Array& ids, const std::optional<Array>& out, bool leases,
             Stream stream) {
    if (ids.size() > kMaxDeviceBatch)
      fail<ValueError>("a GpuCache takes {} ids at once, not {}", kMaxDeviceBatch, ids.size());
    if (is_staged()) {
      cuda::refuse_capture(stream, "a read of a GpuCache that is not directly over pinned memory",
                           "the host fetches its misses");
    }
    const bool must_wait = updates().has_pending() && !cuda::stream_info(stream).capturing;
    const bool follows_stream = ids.placement().on_device() || out.has_value();
    choose_stream(*request, follows_stream ? std::optional(stream) : std::nullopt, must_wait);
    allocate(*request, ids, out, leases, stream);
    if (follows_stream && request->work.handle() != stream.handle()) request->inputs = cuda::Event(stream);
    if (!cuda::stream_info(stream).capturing) request->announcement = slots_->arrive(ids);
    request->announced = !request->announcement.expired();
    if (!must_wait) return serve(request);
    updates().start_later(
        static_cast<Tier*>(this), [this, request] { serve(request); },
        [request](const std::exception_ptr& error) { abandon(*request, error); });
  }

  /// `inputs` is the caller's stream, if the request has to wait for that.
  ///
  /// Misses keep the bus busy for long, so they belong on the cache's stream, beside the caller's other work. Hits take
  /// little more time than the hops between two streams would, so while batches hit they stay on the caller's.
  void choose_stream(Request& request, std::optional<Stream> inputs, bool starts_later) {
    request.work = slots_->stream();
    if (is_staged() || starts_later) return;
    const std::optional<cuda::StreamInfo> info = inputs ? std::optional(cuda::stream_info(*inputs)) : std::nullopt;
    request.peeks = (info && info->capturing) || slots_->is_held_up(info ? std::optional(info->id) : std::nullopt);
    if (inputs && (request.peeks || slots_->is_hitting())) {
      request.work = *inputs;
    } else if (request.peeks) {
      request.work = peek_stream_;
    }
  }

  /// Takes all the memory that the request needs, so that running out of it leaves the cache as it was.
  void allocate(Request& request, const Array& ids, const std::optional<Array>& out, bool leases, Stream stream) {
    const int64_t count = ids.size();
    const Stream work = request.work;
    request.ids = bring_ids(ids, stream, work);
    request.rows = out ? *out : empty_rows(count, placement(), work);
    if (leases) {
      request.slots = Array::empty({count}, kInt32, placement(), work);
      request.addresses = make_records<std::byte*>(count, placement(), work);
    } else {
      note_use(request.rows, stream);
    }
    if (!request.peeks) request.misses = make_records<Miss>(count, placement(), work);
    if (is_staged()) {
      request.kept_counts = make_records<MissCounts>(1, placement(), work);
      request.listed_misses = Array::empty({1 + count}, kInt64, Placement::pinned());
      request.list = {elements<MissCounts>(request.kept_counts), elements<int64_t>(request.listed_misses)};
    }
    request.batch = {.ids = id_span(request.ids.array),
                     .count = static_cast<int32_t>(count),
                     .num_rows = num_rows(),
                     .bad_id = request.ids.bad_id(),
                     .row_bytes = row_bytes(),
                     .out = rows_of(request.rows),
                     .addresses = elements<std::byte*>(request.addresses),
                     .slots = elements<int32_t>(request.slots),
                     .misses = elements<Miss>(request.misses)};
  }

  void serve(const std::shared_ptr<Request>& request) {
    const cuda::DeviceScope scope(device());
    if (!is_staged()) {
      read_in_place(*request);
    } else if (!request->inputs.is_on_users_stream() || request->inputs.reached()) {
      look_up(request);
    } else {
      // Were the cache's stream to wait for the user's, so would every later batch.
      input_waiter_.grow_to(1);
      input_waiter_.post([this, request] {
        run_step(*request, [&] {
          request->inputs.wait();
          look_up(request);
        });
      });
    }
  }

  void read_in_place(Request& request) {
    cuda::Event done;
    fallback_->read_in_place([&] {
      return done = request.peeks ? slots_->peek(request.batch, pinned_rows_, request.work)
                                  : slots_->read_in_place(request.batch, pinned_rows_, request.work, request.inputs);
    });
    looked_up(request, done);
    request.succeed(request, queued_work(request.ids, done, request.work));
  }

  void looked_up(Request& request, const cuda::Event& done) {
    if (request.batch.slots != nullptr && !request.peeks) request.pins_in = slots_;
    keep_until(request.ids, done);
    request.ids.array = {};
  }

  void look_up(const std::shared_ptr<Request>& request) {
    const cuda::Event listed = slots_->look_up(request->batch, request->list, request->inputs);
    note_use(request->listed_misses, listed);
    looked_up(*request, listed);
    stager_->post([this, request, listed] { run_step(*request, [&] { ask_fallback(request, listed); }); });
  }

  /// On the stager. This is the one wait for the device that a staged read has.
  void ask_fallback(const std::shared_ptr<Request>& request, const cuda::Event& listed) {
    listed.wait();
    const int64_t misses = request->list.on_host[0];
    if (request->announced) fallback_->arrive(request->announcement, misses);
    if (misses == 0) {
      request->succeed(*request, queued_work(request->ids, listed, request->work));
      return;
    }
    const Array missed = slice(request->listed_misses, 1, 1 + misses);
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
                         error ? abandon(*request, error) : run_step(*request, [&] { admit(*request, rows); });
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
    }
    const cuda::Event done = slots_->fetch_misses(request.batch, request.list,
                                                  {.rows = rows_of(rows), .outdated = elements<uint8_t>(outdated)});
    rows.record(request.work);
    note_use(outdated, done);
    request.succeed(request, queued_work(request.ids, done, request.work));
  }

  /// For the cache's own threads: runs `step` with the device current, and fails the request if that throws.
  template <class Step>
  void run_step(Request& request, const Step& step) {
    const std::exception_ptr error = error_of([&] {
      const cuda::DeviceScope scope(device());
      step();
    });
    if (error) abandon(request, error);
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
  /// For the peeks of ids on the host, as the cache's own stream is held up then.
  cuda::OwnedStream peek_stream_;
  std::shared_ptr<ThreadPool> stager_;
  /// Holds a staged read back until its ids are ready. Its thread starts with the first such read.
  ThreadPool input_waiter_{0};
  Policy policy_;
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
