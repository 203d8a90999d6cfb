// The factories of the tables on a disk, with what tests need to put between them and the system.
#pragma once

#include "featcache/tiers.h"
#include "storage/file_source.h"

namespace rocksdb {
class FileSystem;
}

namespace featcache {

/// `files`, if set, stands between RocksDB and the system.
std::shared_ptr<Feature> open_disk_feature(const std::filesystem::path& path, const DiskOptions& options,
                                           const DiskFinder& find_disk,
                                           const std::shared_ptr<rocksdb::FileSystem>& files);
std::shared_ptr<Feature> open_kv_feature(const std::filesystem::path& folder, const KvOptions& options,
                                         const std::shared_ptr<rocksdb::FileSystem>& files);

}  // namespace featcache
