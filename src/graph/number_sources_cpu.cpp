#include <bit>
#include <cstring>
#include <limits>

#include "core/ids.h"
#include "graph/sample_hop.h"

namespace featcache {
namespace {

constexpr size_t kLookUpsAhead = 16;

/// Replaces each source by its index in `nodes`, which becomes the frontier followed by the other sources in order of
/// first appearance. Returns how many nodes there are. `nodes` needs room for one more.
template <class Id>
int64_t compact(std::span<const Id> frontier, std::span<Id> sources, int64_t max_distinct, Id* nodes) {
  struct Entry {
    Id node;
    Id index;
  };
  const uint64_t size = std::bit_ceil(static_cast<uint64_t>(max_distinct + max_distinct / 2 + 2));
  const int shift = 64 - std::countr_zero(size);
  const Array storage = make_records<Entry>(static_cast<int64_t>(size));
  auto* table = elements<Entry>(storage);
  std::memset(table, 0xff, size * sizeof(Entry));
  const auto start = [shift](Id node) { return static_cast<uint64_t>(node) * 0x9e3779b97f4a7c15ULL >> shift; };
  const auto find = [&](Id node) -> Entry& {
    uint64_t at = start(node);
    // One test, which seldom fails, for "this node or empty": whether a node is new is too random to branch on.
    while (((table[at].node ^ node) & ~(table[at].node >> (8 * sizeof(Id) - 1))) != 0) at = (at + 1) & (size - 1);
    return table[at];
  };

  int64_t count = 0;
  for (const Id node : frontier) {
    if (Entry& entry = find(node); entry.node < 0) entry = {node, static_cast<Id>(count)};
    nodes[count++] = node;
  }
  for (size_t edge = 0; edge < sources.size(); ++edge) {
    if (edge + kLookUpsAhead < sources.size()) __builtin_prefetch(table + start(sources[edge + kLookUpsAhead]));
    const Id node = sources[edge];
    Entry& entry = find(node);
    const Id is_new = entry.index >> (8 * sizeof(Id) - 1);  // All ones, or zero.
    const Id index = (static_cast<Id>(count) & is_new) | (entry.index & ~is_new);
    entry = {node, index};
    sources[edge] = index;
    nodes[count] = node;
    count -= is_new;
  }
  return count;
}

}  // namespace

Array number_sources_cpu(const Array& frontier, const Array& sources, int64_t num_nodes) {
  return with_id_type(frontier.dtype(), [&]<class Id>(Id) {
    const int64_t count = frontier.size();
    const int64_t edges = sources.size();
    const int64_t max_new = std::min(edges, num_nodes);
    check_block_size(count, max_new, std::numeric_limits<Id>::max());
    const Array nodes = Array::empty({count + max_new + 1}, dtype_of<Id>());
    return slice(nodes, 0,
                 compact(frontier.values<Id>(), std::span(elements<Id>(sources), edges),
                         std::min(count + edges, num_nodes), elements<Id>(nodes)));
  });
}

}  // namespace featcache
