#include "storage/memory_source.h"

#include <shared_mutex>

#include "base/fail.h"
#include "base/threads.h"
#include "io/mapped_file.h"

namespace featcache {
namespace {

SourceInfo info_of(const Array& table) {
  require_rows(table.shape(), "the array");
  Schema schema{table.shape()[0], {row_shape_of(table.shape()), table.dtype()}};
  if (!has_packed_rows(table)) {
    fail<ValueError>("the table has the strides {}, but each row must be packed; copy it with Array::copy_of",
                     shape_text(table.strides()));
  }
  const Placement where = table.placement();
  require_reachable(where);
  if (where.on_device()) cuda::require_device(where.device);
  if (!table.writable()) {
    schema.read_only_reason = "its array was borrowed read-only; borrow a MutableArrayView, or copy it";
  } else if (schema.num_rows > 1 && table.size() > 0 && std::abs(table.strides()[0]) < schema.row_bytes()) {
    schema.read_only_reason = "the rows of its array overlap; copy it with Array::copy_of";
  }
  return {.schema = schema, .placement = where, .bound_to_process = where.on_device() ? "feature on a GPU" : nullptr};
}

TierStats memory_stats(const SourceInfo& info, int64_t rows_read) {
  TierStats stats;
  stats.name = "memory";
  stats.placement = info.placement;
  stats.hits = rows_read;
  stats.capacity_rows = info.schema.num_rows;
  stats.capacity_bytes = info.schema.bytes();
  return stats;
}

class HostMemorySource final : public HostSource, private ArrayRows, private PinnedRows {
 public:
  explicit HostMemorySource(Array table) : HostSource(info_of(table)), table_(std::move(table)) {}

  void read(const Array& ids, const RowMap& out, Priority /*priority*/, Completion done) override {
    Readers& all = readers();
    all.tasks.post([this, &all, ids, out, done = std::move(done)] { done(error_of([&] { copy(all, ids, out); })); });
  }

  void read_now(const Array& ids, const RowMap& out) override { copy(readers(), ids, out); }

  void write(Update& update) override {
    if (may_overlap(update.values, table_)) update.values = Array::copy_of(update.values);
    const auto lock = lock_to_write();
    scatter_rows(update.values, update.positions.values<int64_t>(), table_, update.ids.values<int64_t>(), {});
  }

  void sync() override {
    if (readers_.find() != nullptr) static_cast<void>(lock_to_read(0));
  }
  void release_files() override { sync(); }

  void require_intact() const override { require_unchanged(table_); }

  [[nodiscard]] ArrayRows* array_rows() override { return this; }
  [[nodiscard]] PinnedRows* pinned_rows() override {
    return table_.placement() == Placement::pinned() && table_.size() > 0 ? this : nullptr;
  }

  [[nodiscard]] TierStats stats() const override { return memory_stats(info(), rows_read_); }

 private:
  /// Whoever may be reading the table.
  struct Readers {
    Readers() = default;
    Readers(const Readers&) = delete;
    Readers& operator=(const Readers&) = delete;
    ~Readers() { kernels.wait(); }

    /// Exclusive for a write. Readers cannot starve it, as new ones wait for pending updates.
    std::shared_mutex mutex;
    std::function<void()> write_back;
    StreamEnds kernels;
    TaskGroup tasks{cpu_workers()};
  };

  Readers& readers() {
    return readers_.get([] { return std::make_unique<Readers>(); });
  }

  [[nodiscard]] const Array& array() const override { return table_; }

  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_to_read(int64_t rows) override {
    return lock_to_read(readers(), rows);
  }

  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_to_read(Readers& all, int64_t rows) {
    rows_read_ += rows;
    std::shared_lock lock(all.mutex);
    if (all.write_back) all.write_back();
    return lock;
  }

  [[nodiscard]] std::unique_lock<std::shared_mutex> lock_to_write() override {
    Readers& all = readers();
    all.kernels.wait();  // Mostly before the lock, which holds up the CPU's workers.
    std::unique_lock lock(all.mutex);
    if (all.write_back) all.write_back();
    all.kernels.wait();
    return lock;
  }

  void copy(Readers& all, const Array& ids, const RowMap& out) {
    const auto lock = lock_to_read(all, ids.size());
    copy_rows({rows_of(table_), id_span(ids), out, ids.size(), info().schema.row_bytes()});
  }

  [[nodiscard]] RowMap device_rows() const override {
    return RowMap::strided(mapped_address(table_), table_.strides()[0]);
  }

  void read_in_place(const std::function<cuda::Event()>& queue) override {
    Readers& all = readers();
    const std::shared_lock lock(all.mutex);
    all.kernels.add(queue());
  }

  void set_write_back(std::function<void()> write_back) override {
    Readers& all = readers();
    const std::lock_guard lock(all.mutex);
    all.write_back = std::move(write_back);
  }

  void change_in_place(const std::function<cuda::Event()>& queue) override {
    Readers& all = readers();
    const std::lock_guard lock(all.mutex);
    all.kernels.add(queue());
  }

  Array table_;
  std::atomic<int64_t> rows_read_ = 0;
  /// Last, as the table may be freed as soon as the source is gone.
  ProcessLocal<Readers> readers_;
};

}  // namespace

std::unique_ptr<HostSource> open_host_memory(Array table) {
  return std::make_unique<HostMemorySource>(std::move(table));
}

DeviceMemorySource::DeviceMemorySource(Array table)
    : RowSource(info_of(table)), table_(std::move(table)), own_stream_(table_.placement().device) {}

TierStats DeviceMemorySource::stats() const { return memory_stats(info(), rows_read_); }

cuda::Event DeviceMemorySource::gather(const Array& ids, BadId* bad_id, const Array& out, Stream stream) {
  const DeviceRowCopy copy{.rows = {rows_of(table_), id_span(ids), rows_of(out), ids.size(), info().schema.row_bytes()},
                           .id_bound = info().schema.num_rows,
                           .bad_id = bad_id};
  const Lock lock(order_mutex_);
  last_write_.precede(stream);
  if constexpr (cuda::kBuilt) copy_rows_cuda(copy, stream);
  rows_read_ += ids.size();
  cuda::Event done(stream);
  readers_.add(done);
  return done;
}

void DeviceMemorySource::write(Update& update) {
  const int device = table_.placement().device;
  const cuda::DeviceScope scope(device);
  if (may_overlap(update.values, table_))
    update.values = Array::copy_of(update.values, Placement::cuda(device), own_stream_);
  const Lock lock(order_mutex_);
  readers_.precede(own_stream_);
  last_write_.precede(own_stream_);
  scatter_rows(update.values, update.positions.values<int64_t>(), table_, update.ids.values<int64_t>(), own_stream_);
  const cuda::Event written = last_write_ = cuda::Event(own_stream_);
  {
    const Unlock unlock(order_mutex_);
    written.wait();
  }
  last_write_ = {};
}

void DeviceMemorySource::change_in_place(Stream stream, const std::function<void(const Array&)>& queue) {
  const Lock lock(order_mutex_);
  readers_.precede(stream);
  last_write_.precede(stream);
  note_use(table_, stream);
  queue(table_);
  last_write_ = cuda::Event(stream);
  readers_.add(last_write_);
}

void DeviceMemorySource::sync() {
  const Lock lock(order_mutex_);
  const cuda::Event written = last_write_;
  const Unlock unlock(order_mutex_);
  written.wait();
}

}  // namespace featcache
