#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "io/elevator.h"
#include "io/file.h"
#include "io/reader.h"

namespace featcache {

/// Reads in flight at once. With the largest read, it sets the staging memory: 32 MiB.
inline constexpr int kReadDepth = 128;
inline constexpr int64_t kMaxReadBytes = int64_t{256} << 10;

struct DiskCounters {
  std::atomic<int64_t> reads = 0;
  std::atomic<int64_t> bytes = 0;
};

/// A request takes a whole round of its sweep. So the few rows that a batch still lacks must not share one with the
/// many that are fetched for later batches.
enum class Need { kNow, kLater };

/// Reads rows on one thread of its own, which keeps the reader's queue full across requests.
class RowReader {
 public:
  /// The file, which should have `file_bytes`, and the counters must outlive this object.
  RowReader(const File& file, int64_t file_bytes, const ReadGeometry& geometry, std::unique_ptr<Reader> reader,
            DiskCounters& counters);
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  /// Fails the requests that are not complete, and waits only for the reads in flight.
  ~RowReader();

  /// Row ids[i] goes to out[i]. The ids must be in range, and are used only during the call.
  void read(std::span<const int64_t> ids, const RowMap& out, Completion done, Need need = Need::kNow);

 private:
  /// An extent in flight.
  struct Transfer {
    Extent extent;
    /// Aligned, so that the rest can be asked for from there.
    int64_t received = 0;
    int stalls = 0;
  };

  void run();
  /// Returns false once the reader is closing.
  bool take_requests();
  bool plan_next(Extent& extent);
  void push(size_t index);
  void complete(size_t index, int64_t result);
  void deliver(size_t index, int64_t valid_bytes, const std::exception_ptr& error);
  [[nodiscard]] std::exception_ptr explain(const Transfer& transfer, int64_t result) const;
  [[nodiscard]] std::byte* buffer(size_t index) const { return staging_.get() + index * geometry_.max_read_bytes; }

  const File& file_;
  int64_t file_bytes_;
  ReadGeometry geometry_;
  DiskCounters& counters_;
  std::shared_ptr<std::byte> staging_;
  std::unique_ptr<Reader> reader_;

  // Only the thread uses these.
  /// By Need.
  std::array<Sweep, 2> sweeps_;
  int urgent_in_a_row_ = 0;
  std::vector<Transfer> transfers_;
  std::vector<size_t> idle_;

  std::mutex mutex_;
  std::vector<std::pair<std::shared_ptr<RowRequest>, Need>> incoming_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace featcache
