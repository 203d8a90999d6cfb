// The tables, ids and graphs that cases work on. All are made on the host, and are the same in every run.
#pragma once

#include "featcache/featcache.h"

namespace featcache::bench {

/// float32 that are small whole numbers, whose sums are exact in any order.
Array make_rows(int64_t rows, int64_t width, Placement where);
/// Distinct, like the input nodes of a batch.
Array distinct_ids(int64_t count, int64_t bound, uint64_t seed);

/// Like the input block of a batch with a fanout of 10, with sources that are drawn uniformly.
Graph make_block(int64_t sources);
/// 20 edges a node, of which the busiest node has a few percent.
Graph make_hub_graph(int64_t nodes);
/// 20 edges a node, whose sources follow a power law. So batches that are sampled from it share their popular nodes.
Graph make_popular_graph(int64_t nodes);
/// The same edges, each turned round.
Graph reversed(const Graph& graph);

}  // namespace featcache::bench
