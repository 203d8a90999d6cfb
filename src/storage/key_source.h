#pragma once

#include <memory>

#include "featcache/tiers.h"
#include "storage/database_source.h"

namespace rocksdb {
class FileSystem;
}

namespace featcache {

/// The rows of a KvFeature. `files`, if set, stands between RocksDB and the system.
std::unique_ptr<DatabaseSource> open_key_source(const std::filesystem::path& folder, const KvOptions& options,
                                                const std::shared_ptr<rocksdb::FileSystem>& files);

}  // namespace featcache
