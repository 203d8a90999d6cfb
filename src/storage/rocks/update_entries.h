// An update as the entries of a database, in the two forms that RocksDB takes atomically.
#pragma once

#include <rocksdb/options.h>
#include <rocksdb/write_batch.h>

#include <string>

#include "storage/rocks/changes.h"

namespace featcache::rocks {

/// Whether an update of so many rows should skip the log. On that way they are held twice more, with about 100 bytes
/// for each.
bool is_too_large_for_the_log(int64_t rows, int64_t row_bytes);

/// `number` counts the database's updates from 1.
rocksdb::Status fill_batch(const Changes& changes, int64_t row_bytes, uint64_t number, rocksdb::WriteBatch& batch);
/// Writes and syncs a table file for the database to ingest. That takes about 10 bytes of memory for each row.
rocksdb::Status write_table_file(const Changes& changes, int64_t row_bytes, const rocksdb::Options& options,
                                 const std::string& path);

}  // namespace featcache::rocks
