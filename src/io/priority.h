#pragma once

namespace featcache {

enum class Priority {
  /// A batch is waiting for the rows.
  kNow,
  /// The rows are fetched ahead of their batch.
  kAhead,
};

}  // namespace featcache
