// The rows of an array.
#pragma once

#include <atomic>
#include <memory>

#include "base/mutex.h"
#include "runtime/stream_ends.h"
#include "storage/row_source.h"

namespace featcache {

/// Throws unless the array, in pageable or pinned memory, can be a table.
std::unique_ptr<HostSource> open_host_memory(Array table);

/// An array in device memory. Each read's kernel runs wholly before or wholly after each write's.
class DeviceMemorySource final : public RowSource {
 public:
  /// Throws unless the array can be a table.
  explicit DeviceMemorySource(Array table);
  // The table may be freed as soon as the source is gone.
  ~DeviceMemorySource() override { readers_.wait(); }

  /// Queues the copy of row ids[i] to row i of `out`, and returns its end. The device must be current. An id out of
  /// range gives a row of zeros, and is reported to `bad_id` if that is set.
  cuda::Event gather(const Array& ids, BadId* bad_id, const Array& out, Stream stream);
  void write(Update& update) override;
  /// In the place of a `write`: calls `queue` with the table, which queues work on the stream that changes it. The
  /// device must be current. It does not wait, but `sync` does.
  void change_in_place(Stream stream, const std::function<void(const Array& table)>& queue);
  void sync() override;
  void release_files() override { sync(); }
  [[nodiscard]] const Array& array() const { return table_; }
  [[nodiscard]] TierStats stats() const override;
  /// The stream of its writes, for reads that cannot use their caller's.
  [[nodiscard]] Stream own_stream() const { return own_stream_; }

 private:
  Array table_;
  cuda::OwnedStream own_stream_;
  std::atomic<int64_t> rows_read_ = 0;
  /// Held while a kernel is queued and its end is noted.
  Mutex order_mutex_;
  cuda::Event last_write_ GUARDED_BY(order_mutex_);
  StreamEnds readers_;
};

}  // namespace featcache
