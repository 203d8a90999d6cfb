#pragma once

#include "sampling/sample_hop.h"

namespace featcache {

/// A hop as its kernels see it.
struct DrawView {
  Adjacency graph;
  HopDraws draws;
  IdSpan frontier;
  /// The block's edges by destination. Their counts are first written in place of the offsets.
  Groups block;
  int64_t* positions;
};

/// A warp runs a node's race. A hub would keep it busy long after all others are done, so a hub's edges are cut into
/// slices, which race on a warp each. The earliest edges of each slice are the candidates of the hub's own race.
struct HubSlices {
  /// The slices of each destination. Without offsets there are none.
  Groups of_nodes;
  /// Per slice: how many of its edges can be drawn, and `fanout` positions or -1.
  int64_t* admitted;
  int64_t* candidates;
};

class DeviceRace {
 public:
  /// Queues the slices. If the graph may have hubs, it waits for their number.
  DeviceRace(const Operation& op, const DrawView& hop, FirstItem* bad_weight);

  /// With weights: queues the writing of each destination's number of edges, and of a zero after those.
  void count_edges(const DrawView& hop, int64_t* counts) const;
  /// Queues the writing of the positions of the first edges to arrive, and of -1 if they are fewer than the draws.
  void finish(const DrawView& hop) const;

 private:
  Stream stream_;
  FirstItem* bad_weight_;
  Array offsets_;
  Array results_;
  HubSlices slices_{};
};

}  // namespace featcache
