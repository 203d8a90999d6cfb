#include <atomic>
#include <condition_variable>
#include <shared_mutex>

#include "base/fail.h"
#include "base/threads.h"
#include "featcache/tiers.h"
#include "runtime/arrays.h"
#include "runtime/rows.h"
#include "table/device_tier.h"
#include "table/host_tier.h"

namespace featcache {
namespace {

Stats memory_stats(const Tier& tier, int64_t rows_read) {
  TierStats stats;
  stats.name = "memory";
  stats.placement = tier.placement();
  stats.hits = rows_read;
  stats.capacity_rows = tier.num_rows();
  stats.capacity_bytes = tier.num_rows() * tier.row_bytes();
  return {{stats}};
}

/// Counts tasks, and waits for them when it is destroyed.
class RunningTasks {
 public:
  RunningTasks() = default;
  RunningTasks(const RunningTasks&) = delete;
  RunningTasks& operator=(const RunningTasks&) = delete;
  ~RunningTasks() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return count_ == 0; });
  }

  void add(int64_t change) {
    const std::lock_guard lock(mutex_);
    count_ += change;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t count_ = 0;
};

class HostMemoryFeature final : private UpdateTarget, public HostTier {
 public:
  HostMemoryFeature(TableShape shape, Array table)
      : HostTier(std::move(shape), table.placement(), *this), table_(std::move(table)) {}

  void fetch(const Array& ids, const RowMap& out, Completion done) override {
    RunningTasks& tasks = readers().tasks;
    ThreadPool& workers = cpu_workers();
    ThreadPool::Task task = [this, &tasks, ids, out, done = std::move(done)] {
      const std::exception_ptr error = error_of([&] { fetch_now(ids, out); });
      tasks.add(-1);
      done(error);
    };
    tasks.add(1);
    workers.post(std::move(task));
  }

  [[nodiscard]] RowMap pinned_rows() const override {
    if (placement() != Placement::pinned() || table_.size() == 0) return {};
    const std::byte* address = mapped_address(table_);
    if (address == nullptr) return {};
    return RowMap::strided(address, table_.strides()[0]);
  }

  void read_in_place(const std::function<cuda::Event()>& queue) override {
    Readers& all = readers();
    const std::shared_lock lock(all.mutex);
    all.kernels.add(queue());
  }

  [[nodiscard]] Stats stats() const override { return memory_stats(*this, rows_read_); }

 private:
  /// Whoever may be reading the table.
  struct Readers {
    Readers() = default;
    Readers(const Readers&) = delete;
    Readers& operator=(const Readers&) = delete;
    ~Readers() { kernels.wait(); }

    /// Exclusive for a write. Readers cannot starve it, as new ones wait for pending updates.
    std::shared_mutex mutex;
    StreamEnds kernels;
    RunningTasks tasks;
  };

  Readers& readers() {
    return readers_.get([] { return std::make_unique<Readers>(); });
  }

  void write(Update& update) override {
    if (may_overlap(update.values, table_)) update.values = Array::copy_of(update.values);
    Readers& all = readers();
    all.kernels.wait();  // Mostly before the lock, which holds up the CPU's workers.
    const std::lock_guard lock(all.mutex);
    all.kernels.wait();
    scatter_rows(update.values, update.positions.values<int64_t>(), table_, update.ids.values<int64_t>(), {});
  }

  void fetch_now(const Array& ids, const RowMap& out) override {
    rows_read_ += ids.size();
    const std::shared_lock lock(readers().mutex);
    copy_rows({rows_of(table_), id_span(ids), out, ids.size(), row_bytes()});
  }

  void require_own_process() const override { require_reachable(placement()); }

  Array table_;
  std::atomic<int64_t> rows_read_ = 0;
  /// Last, as the table may be freed as soon as the feature is gone.
  ProcessLocal<Readers> readers_;
};

/// Reads run on the caller's stream, unless they have to wait for an update.
class DeviceMemoryFeature final : private UpdateTarget, public DeviceTier {
 public:
  DeviceMemoryFeature(TableShape shape, Array table)
      : DeviceTier(std::move(shape), table.placement(), *this), table_(std::move(table)), own_stream_(device()) {}
  DeviceMemoryFeature(const DeviceMemoryFeature&) = delete;
  DeviceMemoryFeature& operator=(const DeviceMemoryFeature&) = delete;
  // The table may be freed as soon as the feature is gone.
  ~DeviceMemoryFeature() override { readers_.wait(); }

  [[nodiscard]] Stats stats() const override { return memory_stats(*this, rows_read_); }

 private:
  std::shared_ptr<Promise<Array>> start_read(const Array& ids, const std::optional<Array>& out,
                                             Stream stream) override {
    const Array rows = out ? *out : empty_rows(ids.size(), Placement::cuda(device()), stream);
    return start(rows, ids, rows, stream);
  }

  std::shared_ptr<Promise<RowLease>> start_lease(const Array& ids, Stream stream) override {
    const Array rows = empty_rows(ids.size(), Placement::cuda(device()), stream);
    const Array addresses = make_records<std::byte*>(ids.size(), rows.placement(), stream);
    if constexpr (cuda::kBuilt) list_rows_cuda(rows_of(rows), ids.size(), elements<std::byte*>(addresses), stream);
    return start(make_lease(addresses, rows), ids, rows, stream);
  }

  template <class Result>
  std::shared_ptr<Promise<Result>> start(const Result& result, const Array& given_ids, const Array& rows,
                                         Stream stream) {
    auto promise = std::make_shared<Promise<Result>>();
    const DeviceIds ids = bring_ids(given_ids, stream, stream);
    if (!updates().has_pending() || cuda::stream_info(stream).capturing) {
      promise->set_value(result, gather(ids, rows, stream));
      return promise;
    }
    updates().start_later(
        static_cast<Tier*>(this),
        [=, this, queued = cuda::Event(stream)] {
          const cuda::DeviceScope scope(device());
          queued.precede(own_stream_);
          for (const Array* used : {&ids.array, &rows}) note_use(*used, own_stream_);
          promise->set_value(result, gather(ids, rows, own_stream_));
        },
        [promise](const std::exception_ptr& error) { promise->set_error(error); });
    return promise;
  }

  DeviceWork gather(const DeviceIds& ids, const Array& rows, Stream stream) {
    const DeviceRowCopy copy{
        .rows = {rows_of(table_), id_span(ids.array), rows_of(rows), ids.array.size(), row_bytes()},
        .id_bound = num_rows(),
        .bad_id = ids.bad_id()};
    const std::lock_guard lock(order_mutex_);
    last_write_.precede(stream);
    if constexpr (cuda::kBuilt) copy_rows_cuda(copy, stream);
    rows_read_ += ids.array.size();
    const cuda::Event done(stream);
    readers_.add(done);
    keep_until(ids, done);
    return queued_work(ids, done, stream);
  }

  void write(Update& update) override {
    const cuda::DeviceScope scope(device());
    if (may_overlap(update.values, table_))
      update.values = Array::copy_of(update.values, Placement::cuda(device()), own_stream_);
    std::unique_lock lock(order_mutex_);
    readers_.precede(own_stream_);
    scatter_rows(update.values, update.positions.values<int64_t>(), table_, update.ids.values<int64_t>(), own_stream_);
    const cuda::Event written = last_write_ = cuda::Event(own_stream_);
    lock.unlock();
    written.wait();
    const std::lock_guard relock(order_mutex_);
    last_write_ = {};
  }

  Array table_;
  cuda::OwnedStream own_stream_;
  std::atomic<int64_t> rows_read_ = 0;
  /// With it, each read's kernel runs wholly before or wholly after each write's.
  std::mutex order_mutex_;
  cuda::Event last_write_;
  StreamEnds readers_;
};

}  // namespace

std::shared_ptr<Feature> MemoryFeature::create(Array table) {
  require_rows(table.shape(), "the array");
  TableShape shape{table.shape()[0], row_shape_of(table.shape()), table.dtype()};
  if (!has_packed_rows(table)) {
    fail<ValueError>("the table has the strides {}, but each row must be packed; copy it with Array::copy_of",
                     shape_text(table.strides()));
  }
  require_reachable(table.placement());
  if (!table.writable()) {
    shape.read_only_reason = "its array was borrowed read-only; borrow a MutableArrayView, or copy it";
  } else if (shape.num_rows > 1 && table.size() > 0 &&
             std::abs(table.strides()[0]) < byte_size(shape.row_shape, shape.dtype)) {
    shape.read_only_reason = "the rows of its array overlap; copy it with Array::copy_of";
  }
  if (!table.placement().on_device())
    return make_tier<HostMemoryFeature>(IfInherited::kDestroy, std::move(shape), std::move(table));
  cuda::require_device(table.placement().device);
  return make_tier<DeviceMemoryFeature>(IfInherited::kAbandon, std::move(shape), std::move(table));
}

}  // namespace featcache
