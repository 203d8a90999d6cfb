#pragma once

#include <functional>
#include <memory>

#include "featcache/tiers.h"
#include "io/disk.h"
#include "storage/row_source.h"

namespace featcache {

/// Where a file's rows lie: row i starts at `data_offset + i * row_bytes`.
struct FileLayout {
  /// It must say why the rows cannot be updated.
  Schema schema;
  int64_t data_offset = 0;
};

/// As `Disk::of`. Tests give one of their own, to put faults or delays between a source and the system.
using DiskFinder = std::function<std::shared_ptr<Disk>(const File& file, bool uring)>;

/// A source whose rows lie packed in one file, or in several.
class RowFile : public HostSource {
 public:
  /// As `File::stamp`. It also differs between two tables in one file.
  [[nodiscard]] virtual std::string stamp() const = 0;
  /// The one that it was opened on, or its largest file was. It serves only to tell disks apart.
  [[nodiscard]] virtual const Disk* disk() const = 0;
  /// Adds to the stats the rows that were read from a copy.
  virtual void count_served(int64_t rows) = 0;
  /// Opens a file that holds copies of this one's rows, laid out for long reads and with checksums. It is read in the
  /// same way, and its reads count in this source's stats.
  [[nodiscard]] virtual std::unique_ptr<HostSource> open_copy(File file, const FileLayout& layout) const = 0;

 protected:
  using HostSource::HostSource;
};

/// The rows of a file, which is never written. Of the options it takes those that say how to read.
std::unique_ptr<RowFile> open_file_source(File file, const FileLayout& layout, const DiskOptions& options,
                                          DiskFinder find_disk);

}  // namespace featcache
