#pragma once

#include "featcache/tiers.h"

namespace rocksdb {
class FileSystem;
}

namespace featcache {

/// KvFeature::open, with `files` between RocksDB and the system.
std::shared_ptr<Feature> open_kv_feature(const std::filesystem::path& folder, const KvOptions& options,
                                         const std::shared_ptr<rocksdb::FileSystem>& files);

}  // namespace featcache
