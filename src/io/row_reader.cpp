#include "io/row_reader.h"

#include "base/trace.h"

namespace featcache {

RowReader::RowReader(std::shared_ptr<Disk> disk, const File& file, int64_t file_bytes, const ReadGeometry& geometry,
                     DiskCounters& counters)
    : disk_(std::move(disk)), file_{file, file_bytes, geometry, counters} {
  disk_->expect_file();
}

void RowReader::read(std::span<const int64_t> ids, const RowMap& out, Priority priority, Completion done) {
  if (ids.empty() || file_.geometry.row_bytes == 0) return done(nullptr);
  if (Trace::is_on()) {
    done = [name = priority == Priority::kNow ? "read from the disk" : "scan", begin = Trace::now(),
            rows = std::ssize(ids), then = std::move(done)](const std::exception_ptr& error) {
      Trace::add({name, begin, Trace::now(), Trace::kNoThread, rows});
      then(error);
    };
  }
  disk_->add(file_, std::make_shared<RowRequest>(file_.geometry, ids, out, std::move(done)), priority);
}

}  // namespace featcache
