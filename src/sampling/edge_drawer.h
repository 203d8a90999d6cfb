#pragma once

#include "featcache/sample.h"
#include "runtime/ids.h"
#include "sampling/sample_hop.h"
#include "sampling/sample_steps.h"

namespace featcache {

/// The address by which the operation reads an array of a graph. A device reads pinned memory in place.
const std::byte* address_for(const Operation& op, const Array& array);

/// Checked ids of that type, where the operation runs.
Array placed_ids(const Operation& op, const ArrayView& ids, const IdRange& range, DType dtype);

/// As `number_sources_cpu`, wherever the operation runs.
Array number_sources(const Operation& op, const Array& known, const Array& sources, int64_t bound);

/// The key of a sample's negatives.
uint64_t negatives_key(const SampleOptions& options);

/// Draws the edges of one graph, or of one relation, for one sample. Its arguments must outlive it.
class EdgeDrawer {
 public:
  /// Relations of different numbers are drawn independently, and number 0 as a plain graph is.
  EdgeDrawer(const Operation& op, const Graph& graph, const std::optional<Array>& weights, const SampleOptions& options,
             size_t relation = 0);

  /// As the operation reads it.
  [[nodiscard]] const Adjacency& graph() const { return graph_; }
  [[nodiscard]] HopDraws draws_of(int64_t hop, int64_t fanout) const;

  /// As `Hop` has the arguments. If `offsets` are given, they take the place of the graph's.
  [[nodiscard]] DrawnEdges draw(const Array& frontier, const HopDraws& draws, const Array* known_sources,
                                const int64_t* offsets = nullptr) const;
  /// Leaves out those of the first `seeds` destinations that are among `excluded`, which are sorted EdgeEnds.
  [[nodiscard]] DrawnEdges without(const Array& excluded, const Array& frontier, int64_t seeds,
                                   const DrawnEdges& edges) const;
  /// Only if the options ask for them.
  [[nodiscard]] Array edge_ids_of(const DrawnEdges& edges) const;

 private:
  const Operation& op_;
  const SampleOptions& options_;
  const std::optional<Array>& given_weights_;
  Adjacency graph_;
  uint64_t key_;
  FloatTable weights_;
  Array bad_weight_;
};

}  // namespace featcache
