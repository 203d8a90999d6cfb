#include "base/fail.h"
#include "base/serial_queue.h"
#include "base/unheard.h"
#include "cache/gpu/device_slot_table.h"
#include "cache/gpu/stepped_cache.h"
#include "featcache/tiers.h"
#include "runtime/arrays.h"
#include "table/device_tier.h"
#include "table/host_tier.h"
#include "table/update_watch.h"

namespace featcache {
namespace {

/// Each of these threads waits for a device, on behalf of any cache of the process.
constexpr int kStagerThreads = 4;
constexpr int kInputWaiterThreads = 4;

/// One read or lease, and the memory that its kernels use. All device memory is allocated for the stream `work`, so it
/// can be dropped while they are still queued.
struct DeviceRead {
  DeviceRead() = default;
  DeviceRead(const DeviceRead&) = delete;
  DeviceRead& operator=(const DeviceRead&) = delete;
  ~DeviceRead() {
    run_unattended([this] { release_pins(); });
  }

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
  /// As they are stored.
  Array rows;
  /// For a read of a quantised table, which leases its rows and decodes them into this.
  Array decoded;
  /// For a lease.
  Array slots;
  Array addresses;
  /// Set while a lease's slots are pinned, and no RowLease has taken them over.
  std::shared_ptr<DeviceSlotTable> pins_in;
  Array misses;
  DeviceBatch batch = {};

  /// What the fallback is asked, once this has the ids of the misses.
  Request passed_on;

  /// For a fallback that the device cannot read: the memory of `list`.
  Array kept_counts;
  Array listed_misses;
  MissList list = {};
  /// Set while the misses are fetched, if the table can be updated.
  std::shared_ptr<UpdateWatch> watch;

  std::function<void(DeviceRead&, DeviceWork)> succeed;
  Completion fail;
};

/// Over a pinned table a read is queued at once, and the device fetches its own misses. Any other read is *staged*: the
/// host waits for the list of misses, leases those rows from the fallback, and then queues their copy.
class GpuCacheTier final : private Cache, public DeviceTier, public SteppedCache {
 public:
  GpuCacheTier(const std::shared_ptr<HostTier>& fallback, const CacheLayout& layout, const GpuCacheOptions& options)
      : DeviceTier(*fallback, Placement::cuda(options.device), *this, "feature on a GPU"),
        fallback_(fallback),
        pinned_table_(fallback->is_cache() ? nullptr : fallback->source().pinned_rows()),
        pinned_rows_(pinned_table_ != nullptr ? pinned_table_->device_rows() : RowMap()),
        slots_(make_process_bound<DeviceSlotTable>(layout, options.policy, options.device, hint_errors())),
        peek_stream_(options.device),
        policy_(options.policy),
        writes_back_(options.write_back) {
    if (writes_back_ && is_staged()) {
      fail<ValueError>(
          "a GpuCache with write-back must lie directly over a MemoryFeature in pinned memory, which its kernels can "
          "write; over a disk, give write_back to a HostCache under it");
    }
  }
  GpuCacheTier(const GpuCacheTier&) = delete;
  GpuCacheTier& operator=(const GpuCacheTier&) = delete;

  ~GpuCacheTier() override {
    input_waiter_.close();
    stager_->close();
    if (is_writing_back_) {
      print_unheard("a GpuCache was dropped whose changed rows are lost", error_of([this] { slots_->write_back(); }));
      pinned_table_->set_write_back(nullptr);
      release_state();
    }
    slots_->wait();  // Kernels may still read the fallback's table.
  }

  void step(const std::shared_ptr<HostTier>& state, Stream stream,
            const std::function<void(const DeviceCache&)>& queue) override {
    if (state != state_) adopt_state(state);
    const auto change = [&] { return slots_->change(stream, queue); };
    pinned_table_->change_in_place([&] {
      if (!state) return change();
      cuda::Event end;
      state->source().pinned_rows()->change_in_place([&] { return end = change(); });
      return end;
    });
  }

 private:
  void start() override {
    if (!writes_back_) return;
    slots_->allow_changes(pinned_rows_);
    pinned_table_->set_write_back([slots = slots_] { slots->write_back(); });
    is_writing_back_ = true;
  }

  void adopt_state(const std::shared_ptr<HostTier>& state) {
    slots_->set_state({}, 0);
    release_state();
    if (!state) return;
    state->table().add_cache(/*excludes_others=*/true);
    state_ = state;
    const std::exception_ptr error = error_of([&] {
      PinnedRows& rows = *state->source().pinned_rows();
      rows.set_write_back([slots = slots_] { slots->write_back(); });
      slots_->set_state(rows.device_rows(), state->table().stored_row_bytes());
    });
    if (!error) return;
    release_state();
    std::rethrow_exception(error);
  }

  /// No slot may be changed.
  void release_state() {
    if (!state_) return;
    state_->source().pinned_rows()->set_write_back(nullptr);
    std::exchange(state_, nullptr)->table().remove_cache();
  }

  [[nodiscard]] bool writes_back() const override { return writes_back_; }
  [[nodiscard]] bool is_staged() const { return pinned_rows_.base == nullptr; }

  [[nodiscard]] const CacheLayout& layout() const override { return slots_->layout(); }
  [[nodiscard]] int64_t slots() const override { return slots_->layout().slots(); }
  [[nodiscard]] Policy policy() const override { return policy_; }
  [[nodiscard]] int64_t window_ids() const override { return slots_->layout().window_ids(); }
  [[nodiscard]] int64_t announced_ids() override { return slots_->announced_ids(); }

  void expect(const AnnouncedBatch& batch, const Array& ids) override {
    const cuda::DeviceScope scope(device());
    slots_->announce(batch, ids);
  }

  [[nodiscard]] std::shared_ptr<const void> make_room_for_residents() override {
    const cuda::DeviceScope scope(device());
    const Lock lock(admission_mutex_);
    std::shared_ptr<const void> mark = residents_.lock();
    if (mark) return mark;
    slots_->clear();
    residents_ = mark = std::make_shared<bool>();
    return mark;
  }

  [[nodiscard]] bool has_residents() override {
    const Lock lock(admission_mutex_);
    return !residents_.expired();
  }

  void count_served(int64_t hits, int64_t misses) override {
    served_hits_ += hits;
    served_misses_ += misses;
  }

  [[nodiscard]] Array ids_by_score() override {
    const cuda::DeviceScope scope(device());
    return slots_->cached_ids();
  }

  [[nodiscard]] std::vector<TierStats> tier_stats() override {
    const cuda::DeviceScope scope(device());
    TierStats own;
    own.name = "gpu_cache";
    own.placement = placement();
    const CacheTotals totals = slots_->totals();
    own.misses = static_cast<int64_t>(totals.misses);
    own.hits = static_cast<int64_t>(totals.looked_up + totals.peeked) - own.misses;
    own.misses += served_misses_;
    own.hits += served_hits_;
    own.capacity_rows = slots();
    own.capacity_bytes = slots_->layout().total_bytes();
    own.lookahead_ids = window_ids();
    own.held_bytes = slots_->held_bytes();
    std::vector<TierStats> tiers = fallback_->stack_stats();
    if (!is_staged()) tiers.front().hits += own.misses;  // It cannot see what the device reads.
    tiers.insert(tiers.begin(), own);
    return tiers;
  }

  std::shared_ptr<Promise<Array>> queue_read(const Request& request, const std::optional<Array>& out,
                                             Stream stream) override {
    auto promise = std::make_shared<Promise<Array>>();
    const auto read = std::make_shared<DeviceRead>();
    read->succeed = [this, promise](DeviceRead& done, DeviceWork work) {
      if (codec() == Codec::kNone) return promise->set_value(done.rows, std::move(work));
      detail::LeaseState::gather_into(take_lease(done), done.batch.count, rows_of(done.decoded), done.work);
      work.done = cuda::Event(done.work);
      promise->set_value(done.decoded, std::move(work));
    };
    read->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(read, request, out, false, stream);
    return promise;
  }

  std::shared_ptr<Promise<RowLease>> queue_lease(const Request& request, Stream stream) override {
    auto promise = std::make_shared<Promise<RowLease>>();
    const auto read = std::make_shared<DeviceRead>();
    read->succeed = [this, promise](DeviceRead& done, DeviceWork work) {
      promise->set_value(take_lease(done), std::move(work));
    };
    read->fail = [promise](const std::exception_ptr& error) { promise->set_error(error); };
    start(read, request, std::nullopt, true, stream);
    return promise;
  }

  /// It takes the pins over.
  RowLease take_lease(DeviceRead& read) const {
    detail::LeaseState::Release release;
    if (read.pins_in) {
      release = [table = std::exchange(read.pins_in, nullptr), slots = read.slots](std::vector<cuda::Event> events) {
        table->release(slots, std::move(events));
      };
    }
    return make_lease(read.addresses, read.rows, release);
  }

  void start(const std::shared_ptr<DeviceRead>& read, const Request& request, const std::optional<Array>& out,
             bool leases, Stream stream) {
    const Array& ids = request.ids;
    if (ids.size() > kMaxDeviceBatch)
      fail<ValueError>("a GpuCache takes {} ids at once, not {}", kMaxDeviceBatch, ids.size());
    if (is_staged()) {
      cuda::refuse_capture(stream, "a read of a GpuCache that is not directly over pinned memory",
                           "the host fetches its misses");
    }
    if (writes_back_)
      cuda::refuse_capture(stream, "a read of a GpuCache with write-back", "a replay could miss the changed rows");
    const bool must_wait = updates().has_pending() && !cuda::stream_info(stream).capturing;
    const bool follows_stream = ids.placement().on_device() || out.has_value();
    // A replay is no read that the host could keep track of.
    read->passed_on = (cuda::stream_info(stream).capturing ? Request{ids} : identify(request)).with_ids({});
    choose_stream(*read, follows_stream ? std::optional(stream) : std::nullopt, must_wait);
    allocate(*read, ids, out, leases, stream);
    if (follows_stream && read->work.handle() != stream.handle()) read->inputs = cuda::Event(stream);
    if (read->passed_on.announced) slots_->arrive(read->passed_on.announced);
    if (!must_wait) return serve(read);
    updates().start_later(
        static_cast<Tier*>(this), [this, read] { serve(read); },
        [read](const std::exception_ptr& error) { abandon(*read, error); });
  }

  /// `inputs` is the caller's stream, if the request has to wait for that.
  ///
  /// Misses keep the bus busy for long, so they belong on the cache's stream, beside the caller's other work. Hits take
  /// little more time than the hops between two streams would, so while batches hit they stay on the caller's.
  void choose_stream(DeviceRead& read, std::optional<Stream> inputs, bool starts_later) {
    read.work = slots_->stream();
    // A peek admits nothing.
    read.peeks = !is_staged() && !read.passed_on.admit;
    if (is_staged() || starts_later) return;
    const std::optional<cuda::StreamInfo> info = inputs ? std::optional(cuda::stream_info(*inputs)) : std::nullopt;
    // Under write-back a peek would have to wait all the same, for the changed rows to reach the table.
    read.peeks |= (info && info->capturing) ||
                  (!writes_back_ && slots_->is_held_up(info ? std::optional(info->id) : std::nullopt));
    if (inputs && (read.peeks || slots_->is_hitting())) {
      read.work = *inputs;
    } else if (read.peeks) {
      read.work = peek_stream_;
    }
  }

  /// Takes all the memory that the request needs, so that running out of it leaves the cache as it was.
  void allocate(DeviceRead& read, const Array& ids, const std::optional<Array>& out, bool leases, Stream stream) {
    const int64_t count = ids.size();
    const Stream work = read.work;
    read.ids = bring_ids(ids, stream, work);
    const bool decodes = !leases && codec() != Codec::kNone;
    if (!leases) {
      Array& result = decodes ? read.decoded : read.rows;
      result = out ? *out : empty_rows(count, placement(), work);
      note_use(result, stream);
    }
    if (leases || decodes) {
      read.rows = table().format().stored_rows(count, placement(), work);
      read.slots = Array::empty({count}, kInt32, placement(), work);
      read.addresses = make_records<std::byte*>(count, placement(), work);
    }
    if (!read.peeks) read.misses = make_records<Miss>(count, placement(), work);
    if (is_staged()) {
      read.kept_counts = make_records<MissCounts>(1, placement(), work);
      read.listed_misses = Array::empty({1 + count}, kInt64, Placement::pinned());
      read.list = {elements<MissCounts>(read.kept_counts), elements<int64_t>(read.listed_misses)};
    }
    read.batch = {.ids = id_span(read.ids.array),
                  .count = static_cast<int32_t>(count),
                  .num_rows = num_rows(),
                  .bad_id = read.ids.bad_id(),
                  .row_bytes = slots_->layout().row_bytes,
                  .out = rows_of(read.rows),
                  .addresses = elements<std::byte*>(read.addresses),
                  .slots = elements<int32_t>(read.slots),
                  .misses = elements<Miss>(read.misses)};
  }

  void serve(const std::shared_ptr<DeviceRead>& read) {
    const cuda::DeviceScope scope(device());
    if (!is_staged()) {
      read_in_place(*read);
    } else if (!read->inputs.is_on_users_stream() || read->inputs.reached()) {
      look_up(read);
    } else {
      // Were the cache's stream to wait for the user's, so would every later batch.
      input_waiter_.post([this, read] {
        run_step(*read, [&] {
          read->inputs.wait();
          look_up(read);
        });
      });
    }
  }

  void read_in_place(DeviceRead& read) {
    cuda::Event done;
    pinned_table_->read_in_place([&] {
      return done = read.peeks ? slots_->peek(read.batch, pinned_rows_, read.work)
                               : slots_->read_in_place(read.batch, pinned_rows_, read.work, read.inputs);
    });
    looked_up(read, done);
    read.succeed(read, queued_work(read.ids, done, read.work));
  }

  void looked_up(DeviceRead& read, const cuda::Event& done) {
    if (read.batch.slots != nullptr && !read.peeks) read.pins_in = slots_;
    keep_until(read.ids, done);
    read.ids.array = {};
  }

  void look_up(const std::shared_ptr<DeviceRead>& read) {
    const cuda::Event listed = slots_->look_up(read->batch, read->list, read->inputs);
    note_use(read->listed_misses, listed);
    looked_up(*read, listed);
    stager_->post([this, read, listed] { run_step(*read, [&] { ask_fallback(read, listed); }); });
  }

  /// On the stager. This is the one wait for the device that a staged read has.
  void ask_fallback(const std::shared_ptr<DeviceRead>& read, const cuda::Event& listed) {
    listed.wait();
    const int64_t misses = read->list.on_host[0];
    if (misses == 0) {
      fallback_->pass_on_without_ids(read->passed_on);
      read->succeed(*read, queued_work(read->ids, listed, read->work));
      return;
    }
    const Array missed = slice(read->listed_misses, 1, 1 + misses);
    if (table().schema().updatable()) {
      read->watch = std::make_shared<UpdateWatch>(missed);
      const Lock lock(admission_mutex_);
      std::erase_if(watches_, [](const auto& watch) { return watch.expired(); });
      watches_.push_back(read->watch);
    }
    // The cache may be gone when the rows arrive. Its stager is then closed, and drops the task.
    fallback_->lease(
        read->passed_on.with_ids(missed), Placement::pinned(),
        [this, read, stager = stager_](RowLease rows, std::exception_ptr error) {
          if (!error) {
            error = error_of([&] {
              stager->post([this, read, rows = std::move(rows)] { run_step(*read, [&] { admit(*read, rows); }); });
            });
          }
          if (error) abandon(*read, error);
        });
  }

  /// On the stager. A row that was updated on its way here serves this request, which is older, but is not cached.
  void admit(DeviceRead& read, const RowLease& rows) {
    const Lock lock(admission_mutex_);
    const std::shared_ptr<UpdateWatch> watch = std::exchange(read.watch, nullptr);
    const UpdatedIds changed = watch ? watch->changes() : UpdatedIds();
    Array not_admitted;
    if (!changed.positions.empty() || !read.passed_on.admit) {
      not_admitted = Array::empty({rows.num_rows()}, kUInt8, Placement::pinned());
      std::fill_n(elements<uint8_t>(not_admitted), not_admitted.size(), read.passed_on.admit ? 0 : 1);
      for (const int64_t position : changed.positions) elements<uint8_t>(not_admitted)[position] = 1;
    }
    const cuda::Event done = slots_->fetch_misses(
        read.batch, read.list, {.rows = rows_of(rows), .not_admitted = elements<uint8_t>(not_admitted)});
    rows.record(read.work);
    note_use(not_admitted, done);
    read.succeed(read, queued_work(read.ids, done, read.work));
  }

  /// For background threads: runs `step` with the device current, and fails the request if that throws.
  template <class Step>
  void run_step(DeviceRead& read, const Step& step) {
    const std::exception_ptr error = error_of([&] {
      const cuda::DeviceScope scope(device());
      step();
    });
    if (error) abandon(read, error);
  }

  void updated(const Update& update) override {
    if (update.kept_by == static_cast<SteppedCache*>(this)) return;
    const cuda::DeviceScope scope(device());
    const Lock lock(admission_mutex_);
    tell_watches([&](UpdateWatch& watch) { watch.updated(update); });
    slots_->update(update);
  }

  void distrust_all(const std::exception_ptr& error) noexcept override {
    hint_errors()->add(error);
    const Lock lock(admission_mutex_);
    tell_watches([&](UpdateWatch& watch) { watch.distrust_all(error); });
    // If this fails too then so has the device, and it serves nothing.
    error_of([this] {
      const cuda::DeviceScope scope(device());
      slots_->clear();
    });
  }

  template <class Tell>
  void tell_watches(const Tell& tell) REQUIRES(admission_mutex_) {
    for (const std::weak_ptr<UpdateWatch>& entry : watches_) {
      if (const std::shared_ptr<UpdateWatch> watch = entry.lock()) tell(*watch);
    }
  }

  static void abandon(DeviceRead& read, const std::exception_ptr& error) {
    run_unattended([&] { read.release_pins(); });
    read.fail(error);
  }

  std::shared_ptr<HostTier> fallback_;
  PinnedRows* pinned_table_;
  RowMap pinned_rows_;
  std::shared_ptr<DeviceSlotTable> slots_;
  /// For the peeks of ids on the host, as the cache's own stream is held up then.
  cuda::OwnedStream peek_stream_;
  /// Runs the host's steps of staged reads. It is shared, as rows may arrive after the cache is gone.
  std::shared_ptr<SerialQueue> stager_ =
      std::make_shared<SerialQueue>(shared_threads<struct StagingMisses, kStagerThreads>());
  /// Holds a staged read back until its ids are ready.
  SerialQueue input_waiter_{shared_threads<struct WaitingForInputs, kInputWaiterThreads>()};
  Policy policy_;
  const bool writes_back_;
  bool is_writing_back_ = false;
  /// The optimiser state that the changed slots hold. Only steps, which come one at a time, change it.
  std::shared_ptr<HostTier> state_;
  /// With it, an update either marks a fetched row as outdated, or has its kernels queued after that row's admission.
  Mutex admission_mutex_;
  std::vector<std::weak_ptr<UpdateWatch>> watches_ GUARDED_BY(admission_mutex_);
  std::weak_ptr<const void> residents_ GUARDED_BY(admission_mutex_);
  std::atomic<int64_t> served_hits_ = 0;
  std::atomic<int64_t> served_misses_ = 0;
};

}  // namespace

std::shared_ptr<Feature> GpuCache::create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                          const GpuCacheOptions& options) {
  const std::shared_ptr<HostTier> source = HostTier::as_fallback(fallback, "GpuCache");
  if (const Schema& table = source->table().schema(); options.write_back && !table.updatable())
    fail<ValueError>("cannot write back to the table: {}", table.read_only_reason);
  cuda::require_device(options.device);
  const cuda::DeviceScope scope(options.device);
  const CacheLayout layout = plan_cache(source->table(), capacity, kDeviceWays, options.policy, options.lookahead);
  return make_tier<GpuCacheTier>(source, layout, options);
}

}  // namespace featcache
