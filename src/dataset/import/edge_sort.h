#pragma once

#include <memory>

#include "dataset/import/edge_spool.h"
#include "dataset/import/workspace.h"

namespace featcache {

struct SortLimits {
  int64_t memory_bytes;
  /// Use 64-bit records even where 32 bits would do.
  bool wide = false;
};

/// No time is this far from 0, so that the difference of two is an int64 too.
inline constexpr int64_t kTimeLimit = int64_t{1} << 62;

/// What a relation of a typed graph needs beyond a plain graph.
struct RelationLayout {
  /// It must hold the sources. By default they are the destinations, and it is the least type that does.
  std::optional<DType> node_type = {};
  /// The spool's edges are turned round.
  bool reversed = false;
  /// The spool will be read again.
  bool keeps_spool = false;
  /// Each is a .npy of int64. A node's edges are ordered by the later of their own times and their sources'.
  std::optional<std::filesystem::path> edge_times = {};
  std::optional<std::filesystem::path> source_times = {};

  [[nodiscard]] bool has_times() const { return edge_times || source_times; }
};

/// Writes the dataset's graph, with the options' changes to its edges. Without any, each node's edges keep their order
/// and their numbers; with one, they are ordered by source. The spool is dropped as soon as it has been read.
void write_sorted_graph(Workspace& work, std::shared_ptr<const EdgeSpool> edges, int64_t nodes, SortLimits limits,
                        const RelationLayout& layout = {});

}  // namespace featcache
