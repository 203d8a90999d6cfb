// The usual kind of sample on a device: uniform draws with small fanouts. A hop's size then has a bound that is known
// in advance. So its arrays are allocated at that bound, the real sizes stay on the device, and the host waits only
// once, after the last hop.
#pragma once

#include <span>

#include "featcache/sample.h"
#include "sampling/sample_hop.h"

namespace featcache {

/// Whether the hops are of that kind, and their bounds are small enough to allocate.
bool are_bounded(const Adjacency& graph, int64_t seeds, std::span<const HopDraws> hops);

/// `seeds` have passed `check_id_array`, and lie on the host or the operation's device. The result has no pairs, and
/// its blocks are in the order of the hops.
Sample sample_bounded_cuda(const Operation& op, const Adjacency& graph, const ArrayView& seeds,
                           std::span<const HopDraws> hops, bool with_edge_ids);

}  // namespace featcache
