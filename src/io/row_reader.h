#pragma once

#include <memory>
#include <span>

#include "io/disk.h"

namespace featcache {

/// Reads the rows of one file through its disk. It has no thread and no buffer of its own.
class RowReader {
 public:
  /// The file, which should have `file_bytes`, and the counters must outlive this object.
  RowReader(std::shared_ptr<Disk> disk, const File& file, int64_t file_bytes, const ReadGeometry& geometry,
            DiskCounters& counters);
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  /// Fails the requests that are not complete, and waits only for the reads in flight.
  ~RowReader() { disk_->close(file_); }

  /// Row ids[i] goes to out[i]. The ids must be in range, and are used only during the call.
  void read(std::span<const int64_t> ids, const RowMap& out, Priority priority, Completion done);

 private:
  std::shared_ptr<Disk> disk_;
  DiskFile file_;
};

}  // namespace featcache
