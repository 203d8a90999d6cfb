#pragma once

#include <memory>

namespace rocksdb {
class FileSystem;
}

namespace featcache::rocks {

/// RocksDB 9.10 never finishes reading a log or a manifest in which damage has given a record the type of a recycled
/// log's. No log here is recycled, so these files show it another type, and it finds the checksum wrong.
std::shared_ptr<rocksdb::FileSystem> guard_logs(const std::shared_ptr<rocksdb::FileSystem>& files);

}  // namespace featcache::rocks
