// Writing the times of a type, as the file of the role "times": an int64 for each node or edge.
#pragma once

#include "dataset/import/edge_spool.h"
#include "dataset/import/node_table.h"

namespace featcache {

enum class TimeKind : uint8_t { kNumbers, kDates };

/// From one column. Whole numbers stay as they are, and dates become ticks since 1970.
TimeKind write_times(Workspace& work, NodeTables inputs, Nodes& nodes);
TimeKind write_times(Workspace& work, const StoredArray& array, Nodes& nodes);
/// `key` has an edge from each node in turn, whose destination's time it gets.
void write_times_by_key(Workspace& work, const EdgeSpool& key, const std::filesystem::path& times_of_targets);

}  // namespace featcache
