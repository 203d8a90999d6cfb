#pragma once

#include <span>

#include "featcache/graph.h"

namespace featcache {

/// While it lives, a mapped graph is paged in as suits a sampler.
///
/// By default a fault reads the pages around it too, up to megabytes. That is the quickest way to load a graph that
/// fits in memory and will be sampled all over. It is a waste for a few samples, and for a graph that does not fit. So
/// single pages are read until the samples have cost about as much as loading the whole graph would, and for ever if
/// that does not fit. Between samples the default holds, for operations that pass over all edges.
class GraphPaging {
 public:
  GraphPaging(const Graph& graph, int64_t seeds, std::span<const int64_t> fanouts);
  GraphPaging(const GraphPaging&) = delete;
  GraphPaging& operator=(const GraphPaging&) = delete;
  ~GraphPaging();

  /// `visits` counts the nodes whose edges have been sampled.
  static bool prefers_single_pages(int64_t graph_bytes, int64_t visits, int64_t memory_bytes);

 private:
  void read_single_pages(bool single) const;

  const Graph& graph_;
  bool single_pages_ = false;
};

}  // namespace featcache
