// What becomes of tables that are still there when their process ends. Errors go to standard error.
#pragma once

#include <memory>

#include "featcache/feature.h"

namespace featcache {

enum class AtExit {
  /// For a table in memory with updates under way, which may be another process's memory too.
  kFlush,
  /// For a table whose database is open. RocksDB's own static objects are made on first use, and so destroyed before a
  /// feature in static storage is. A writer makes more of them than a reader.
  kCloseReader,
  kCloseWriter
};

void finish_at_exit(const std::shared_ptr<Feature>& feature, AtExit how);

/// Flushes all of those, for a process that will end without running its exit handlers, as Python's forked workers do.
void flush_before_exit();

}  // namespace featcache
