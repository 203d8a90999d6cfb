// Many small graphs as one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "featcache/graph.h"

namespace featcache {

/// A division of rows into consecutive groups, such as the nodes of each graph in a batch. A group may be empty.
class Segments {
 public:
  /// No groups.
  Segments();

  /// `ids` gives each row's group as ascending int32 or int64. `count` defaults to the last id plus one. The result
  /// lies where `ids` does. Blocks until they are checked.
  static Segments from_ids(const ArrayView& ids, std::optional<int64_t> count = {}, Stream stream = {});

  [[nodiscard]] int64_t count() const { return offsets_.size() - 1; }
  [[nodiscard]] int64_t num_rows() const { return ids_.size(); }
  /// Group g has the rows offsets[g] .. offsets[g + 1]. Both arrays are int64.
  [[nodiscard]] const Array& offsets() const { return offsets_; }
  [[nodiscard]] const Array& ids() const { return ids_; }
  [[nodiscard]] Placement placement() const { return offsets_.placement(); }

  /// Blocks until the copy is complete.
  [[nodiscard]] Segments to(Placement where, Stream stream = {}) const;

 private:
  friend struct GraphAccess;
  Segments(Array offsets, Array ids, int64_t size_bound);

  Array offsets_;
  Array ids_;
  /// No group has more rows.
  int64_t size_bound_;
};

struct GraphBatch {
  /// The nodes and the edges of each graph are numbered after those of the graphs before it.
  Graph graph;
  /// The nodes of each graph.
  Segments nodes;
};

/// The graphs lie all on the host or all on one device, and are no blocks. The result has int32 ids if they all do and
/// its nodes fit. It is ready in the order of `stream`.
GraphBatch batch_graphs(std::span<const Graph> graphs, Stream stream = {});

}  // namespace featcache
