#pragma once

#include <functional>

#include "featcache/tiers.h"
#include "io/reader.h"

namespace rocksdb {
class FileSystem;
}

namespace featcache {

/// Puts something between a DiskFeature and the system, such as faults or delays.
using ReaderWrapper = std::function<std::unique_ptr<Reader>(std::unique_ptr<Reader>)>;

/// DiskFeature::open, with its reader wrapped, and with `files` between RocksDB and the system.
std::shared_ptr<Feature> open_disk_feature(const std::filesystem::path& path, const DiskOptions& options,
                                           const ReaderWrapper& wrap,
                                           const std::shared_ptr<rocksdb::FileSystem>& files);

}  // namespace featcache
