// One disk, as all the files on it share it.
//
//   RowReader (per file) --requests--> Disk: two elevators per file --extents--> DiskQueue (a thread and a Reader)
//
// Queues take extents from the files in turn. A queue is in one of two states: *full*, when it has no room for another
// read and will ask again as soon as one completes, or *starved*, when it last found nothing to read and must be woken.
// Invariant: while a file has unplanned pieces, some queue is not starved. A queue that fills up wakes another, or
// starts one if the disk was measured to need it.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "io/disk_speed.h"
#include "io/elevator.h"
#include "io/file.h"
#include "io/priority.h"

namespace featcache {

class DiskQueue;

struct DiskCounters {
  std::atomic<int64_t> reads = 0;
  std::atomic<int64_t> bytes = 0;
};

/// A file that is being read. Its `file` and `counters` must outlive it.
struct DiskFile {
  const File& file;
  /// The size that the file should have.
  int64_t bytes;
  ReadGeometry geometry;
  DiskCounters& counters;

  // The disk's lock guards the rest.
  /// By Priority. A request takes a whole round of its elevator, so the few rows that a batch still lacks must not
  /// share one with the many that are fetched for later batches.
  std::array<Elevator, 2> elevators{Elevator(geometry), Elevator(geometry)};
  /// Planned, and not yet settled.
  int64_t open_extents = 0;
};

/// Any thread may call any method. A forked child must not use its parent's.
class Disk {
 public:
  /// The process's one Disk for the device that holds the file, and that way of reading. Throws an IoError with the
  /// reason if io_uring is wanted and does not work.
  static std::shared_ptr<Disk> of(const File& file, bool uring);

  /// A disk's speed, which outlives its threads.
  struct Measurement {
    Mutex mutex;
    std::optional<DiskSpeed> speed GUARDED_BY(mutex);
    /// That of `speed`, for those who must not wait while it is measured.
    std::atomic<int> queues = 1;
  };

  /// Each queue gets a reader from the factory.
  explicit Disk(ReaderFactory make_reader, int most_queues = affordable_queues(),
                std::shared_ptr<Measurement> measurement = std::make_shared<Measurement>());
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;
  /// All files must be closed.
  ~Disk();

  /// The first call measures it, on this file. See `measure_disk`.
  DiskSpeed speed(const MeasuredFile& file);

  /// Precedes the first `add` of each file.
  void expect_file();
  void add(DiskFile& file, std::shared_ptr<RowRequest> request, Priority priority);
  /// Fails the file's requests that are not complete, and waits until their completions have been called.
  void close(DiskFile& file) noexcept;

  // For queues.
  /// Returns the extent's file, or null if there is nothing to read. The queue is then starved.
  DiskFile* plan_next(DiskQueue& queue, Extent& extent) noexcept;
  /// Says that an extent of the file has been settled.
  void settled(DiskFile& file) noexcept;
  /// Says that a queue is full.
  void share_out() noexcept;

 private:
  /// The files that have unplanned pieces of one priority. It has room for all open files.
  struct Backlog {
    std::vector<DiskFile*> files;
    size_t turn = 0;
  };

  [[nodiscard]] bool has_backlog() const REQUIRES(mutex_);
  Priority choose_priority() REQUIRES(mutex_);
  void start_queue() REQUIRES(mutex_);
  /// Returns false if no queue is starved.
  bool wake_queue() REQUIRES(mutex_);

  const ReaderFactory make_reader_;
  const int most_queues_;
  const std::shared_ptr<Measurement> measurement_;

  Mutex mutex_;
  Condition extent_settled_;
  size_t open_files_ GUARDED_BY(mutex_) = 0;
  /// By Priority.
  std::array<Backlog, 2> backlogs_ GUARDED_BY(mutex_);
  int urgent_in_a_row_ GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<DiskQueue>> queues_ GUARDED_BY(mutex_);
  /// It has room for all queues.
  std::vector<DiskQueue*> starved_ GUARDED_BY(mutex_);
  bool cannot_start_queues_ GUARDED_BY(mutex_) = false;
};

}  // namespace featcache
