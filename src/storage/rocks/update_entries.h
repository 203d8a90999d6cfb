// An update as the entries of a database, in the two forms that RocksDB takes atomically.
#pragma once

#include <rocksdb/options.h>
#include <rocksdb/write_batch.h>

#include <functional>
#include <string>

#include "storage/update.h"

namespace featcache::rocks {

/// Whether a row is being written for the first time. Null for a database that keeps no lists of such ids.
using IsNewId = std::function<bool(int64_t id)>;

/// Whether the update should skip the log. On that way its rows are held twice more, with about 100 bytes for each.
bool is_too_large_for_the_log(const Update& update, int64_t row_bytes);

/// `number` counts the database's updates from 1.
rocksdb::Status fill_batch(const Update& update, const IsNewId& is_new, uint64_t number, rocksdb::WriteBatch& batch);
/// Writes and syncs a table file for the database to ingest. That takes about 10 bytes of memory for each row.
rocksdb::Status write_table_file(const Update& update, const IsNewId& is_new, const rocksdb::Options& options,
                                 const std::string& path);

}  // namespace featcache::rocks
