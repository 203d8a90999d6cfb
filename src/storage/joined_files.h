#pragma once

#include "formats/table_files.h"
#include "storage/file_source.h"

namespace featcache {

/// The rows of a table's files, one after the other. A read is dealt out to all of them at once, so those on different
/// disks work side by side. Of the options it takes those that say how to read.
std::unique_ptr<RowFile> open_table_source(TableFiles files, const std::string& read_only_reason,
                                           const DiskOptions& options, const DiskFinder& find_disk);

}  // namespace featcache
