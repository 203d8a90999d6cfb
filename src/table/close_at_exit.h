#pragma once

#include <memory>

#include "featcache/feature.h"

namespace featcache {

/// Closes the feature when the process exits, if it is still there. Call it once its database is open.
///
/// RocksDB's own static objects are made on first use, and so destroyed before a feature in static storage is.
void close_at_exit(const std::shared_ptr<Feature>& feature, bool read_only);

}  // namespace featcache
