#include <atomic>
#include <condition_variable>

#include "core/arrays.h"
#include "core/fail.h"
#include "core/rows.h"
#include "core/threads.h"
#include "featcache/tiers.h"
#include "store/device_tier.h"
#include "store/host_tier.h"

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

class HostMemoryFeature final : public HostTier {
 public:
  HostMemoryFeature(TableShape shape, Array table)
      : HostTier(std::move(shape), table.placement()), table_(std::move(table)) {}

  void fetch(const Array& ids, const RowMap& out, Completion done) override {
    RunningTasks& tasks = tasks_.get([] { return std::make_unique<RunningTasks>(); });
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
    // Only its start may be pinned, or it may be in pieces that the device sees at unrelated addresses.
    const auto [low, high] = address_range(table_);
    const std::byte* first = cuda::device_address(low);
    if (first == nullptr || cuda::device_address(high - 1) != first + (high - 1 - low)) return {};
    return RowMap::strided(first + (static_cast<const std::byte*>(table_.data()) - low), table_.strides()[0]);
  }

  [[nodiscard]] Stats stats() const override { return memory_stats(*this, rows_read_); }

 private:
  void fetch_now(const Array& ids, const RowMap& out) override {
    rows_read_ += ids.size();
    copy_rows({rows_of(table_), id_span(ids), out, ids.size(), row_bytes()});
  }

  void require_usable() const override { require_reachable(placement()); }

  Array table_;
  std::atomic<int64_t> rows_read_ = 0;
  /// Last, as the table may be freed as soon as the feature is gone.
  ProcessLocal<RunningTasks> tasks_;
};

/// It has no state to guard, so it works on the caller's stream.
class DeviceMemoryFeature final : public DeviceTier {
 public:
  DeviceMemoryFeature(TableShape shape, Array table)
      : DeviceTier(std::move(shape), table.placement()), table_(std::move(table)) {
    cuda::require_device(device());
  }

  [[nodiscard]] Stats stats() const override { return memory_stats(*this, rows_read_); }

 private:
  std::shared_ptr<Promise<Array>> start_read(const Array& ids, const std::optional<Array>& out,
                                             Stream stream) override {
    const Array rows = out ? *out : empty_rows(ids.size(), Placement::cuda(device()), stream);
    auto promise = std::make_shared<Promise<Array>>();
    promise->set_value(rows, gather(ids, rows, stream));
    return promise;
  }

  std::shared_ptr<Promise<RowLease>> start_lease(const Array& ids, Stream stream) override {
    const Array rows = empty_rows(ids.size(), Placement::cuda(device()), stream);
    const Array addresses = make_records<std::byte*>(ids.size(), rows.placement(), stream);
    if constexpr (cuda::kBuilt) list_rows_cuda(rows_of(rows), ids.size(), elements<std::byte*>(addresses), stream);
    auto promise = std::make_shared<Promise<RowLease>>();
    promise->set_value(make_lease(addresses, rows), gather(ids, rows, stream));
    return promise;
  }

  DeviceWork gather(const Array& given_ids, const Array& rows, Stream stream) {
    const DeviceIds ids = bring_ids(given_ids, stream, stream);
    DeviceRowCopy copy{.rows = {rows_of(table_), id_span(ids.array), rows_of(rows), ids.array.size(), row_bytes()},
                       .id_bound = num_rows()};
    Array report;
    if (!ids.checked) {
      report = make_records<BadId>(1, Placement::cuda(device()), stream);
      copy.bad_id = elements<BadId>(report);
      cuda::fill(copy.bad_id, 0, sizeof(BadId), stream);
    }
    if constexpr (cuda::kBuilt) copy_rows_cuda(copy, stream);
    rows_read_ += ids.array.size();
    keep_until_done(ids, stream);
    DeviceWork work = queued_work(copy.bad_id, stream);
    table_in_use_.take_finished();
    table_in_use_.add(true, {work.done});
    return work;
  }

  Array table_;
  std::atomic<int64_t> rows_read_ = 0;
  /// Last, as the table may be freed as soon as the feature is gone.
  Deferred<bool> table_in_use_;
};

}  // namespace

std::shared_ptr<Feature> MemoryFeature::create(Array table) {
  TableShape shape = TableShape::of(table.shape(), table.dtype(), "the array");
  if (!has_packed_rows(table)) {
    fail<ValueError>("the table has the strides {}, but each row must be packed; copy it with Array::copy_of",
                     shape_text(table.strides()));
  }
  require_reachable(table.placement());
  if (table.placement().on_device()) return make_process_bound<DeviceMemoryFeature>(std::move(shape), std::move(table));
  return std::make_shared<HostMemoryFeature>(std::move(shape), std::move(table));
}

}  // namespace featcache
