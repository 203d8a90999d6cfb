#pragma once

#include <memory>

namespace rocksdb {
class FileSystem;
}

namespace featcache::rocks {

/// RocksDB 9.10 never finishes reading a log or a manifest in which damage has given a record the type of a recycled
/// log's. No log here is recycled, so these files show it another type, and it finds the checksum wrong.
std::shared_ptr<rocksdb::FileSystem> guard_logs(const std::shared_ptr<rocksdb::FileSystem>& files);

/// While it lives, those files delete no table for the calling thread.
///
/// If the manifest cannot be synced, RocksDB deletes the table that it was ingesting, although the manifest may name
/// it. The database could then never be opened again. A table that is not named goes at the next opening for writing.
class KeepTables {
 public:
  KeepTables();
  KeepTables(const KeepTables&) = delete;
  KeepTables& operator=(const KeepTables&) = delete;
  ~KeepTables();
};

}  // namespace featcache::rocks
