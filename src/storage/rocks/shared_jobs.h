#pragma once

#include <rocksdb/env.h>

#include <memory>

namespace featcache::rocks {

/// `inner`, but its flushes and compactions run on threads that all databases of the process share. Those of RocksDB's
/// default environment would be dead in a forked child.
std::unique_ptr<rocksdb::Env> with_shared_threads(std::unique_ptr<rocksdb::Env> inner);

}  // namespace featcache::rocks
