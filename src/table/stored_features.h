// The factories of the tables on a disk, with what tests need to put between them and the system.
#pragma once

#include "featcache/tiers.h"
#include "formats/table_files.h"
#include "storage/file_source.h"

namespace rocksdb {
class FileSystem;
}

namespace featcache {

class FolderSource;

TableLocation location_of(std::vector<std::filesystem::path> files, const DiskOptions& options);

/// The location takes the place of what the options say of the files. `files`, if set, stands between RocksDB and the
/// system.
std::shared_ptr<Feature> open_disk_feature(const TableLocation& location, const DiskOptions& options,
                                           const DiskFinder& find_disk,
                                           const std::shared_ptr<rocksdb::FileSystem>& files);
std::shared_ptr<Feature> open_kv_feature(const std::filesystem::path& folder, const KvOptions& options,
                                         const std::shared_ptr<rocksdb::FileSystem>& files);
/// A KvFeature of zeros in the leader's folder and in its group, under one of `rocks::kFollowerNames`.
std::shared_ptr<Feature> open_follower(FolderSource& leader, const std::string& name, const RowFormat& format);

}  // namespace featcache
