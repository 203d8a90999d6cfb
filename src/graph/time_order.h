// Putting each node's edges in the order of their times, so that those up to any time are found by bisection.
#pragma once

#include "featcache/graph.h"
#include "runtime/row_map.h"

namespace featcache {

/// Times that are looked up by position, such as that of an edge in its graph.
struct TimeList {
  /// Null if there are none. Every position then has the earliest time.
  const int64_t* times = nullptr;
  int64_t count = 0;
  /// For each position, its entry among the times.
  IdSpan entries = {};

  /// A mapped graph may be damaged. An edge without an entry counts as the latest, and whoever draws it finds the
  /// fault.
  FEATCACHE_HOST_DEVICE int64_t operator[](int64_t position) const {
    if (times == nullptr) return INT64_MIN;
    const int64_t entry = entries.or_position(position);
    return in_range(entry, count) ? times[entry] : INT64_MAX;
  }
};

/// From when a relation's edges can be seen, by their positions: once both they and their sources exist.
struct EdgeTimes {
  TimeList own;
  TimeList of_sources;

  [[nodiscard]] FEATCACHE_HOST_DEVICE bool exist() const { return own.times != nullptr || of_sources.times != nullptr; }
  FEATCACHE_HOST_DEVICE int64_t operator[](int64_t position) const {
    const int64_t edge = own[position];
    const int64_t source = of_sources[position];
    return edge > source ? edge : source;
  }
};

/// The graph itself if it is in the order of its EdgeTimes already, and otherwise a copy, whose edges keep their
/// numbers. Among equal times the lower number comes first. The times are packed int64, by an edge's number and by its
/// source; either may be empty. All lie on the host.
Graph in_time_order(const Graph& graph, const Array& edge_times, const Array& source_times);

}  // namespace featcache
