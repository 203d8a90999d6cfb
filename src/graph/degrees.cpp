#include <algorithm>
#include <numeric>
#include <vector>

#include "base/fail.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"

namespace featcache {

Array nodes_by_degree(const Graph& graph, int64_t count, Stream stream) {
  constexpr int64_t kEdgesAtOnce = int64_t{1} << 20;
  constexpr int64_t kAhead = 32;
  if (count < 0) fail<ValueError>("cannot list {} nodes", count);
  require_reachable(graph.placement());
  count = std::min(count, graph.num_sources());
  // Two bytes a node. Degrees beyond that count as equal.
  std::vector<uint16_t> degrees(graph.num_sources());
  const IdRange range = source_range(graph.num_sources());
  for (int64_t first = 0; first < graph.num_edges(); first += kEdgesAtOnce) {
    const Array part = slice(graph.indices(), first, std::min(graph.num_edges(), first + kEdgesAtOnce));
    const Array checked = checked_ids(part, range, kInt64, Placement::cpu(), stream);
    const std::span<const int64_t> sources = checked.values<int64_t>();
    for (size_t edge = 0; edge < sources.size(); ++edge) {
      if (edge + kAhead < sources.size()) __builtin_prefetch(&degrees[sources[edge + kAhead]], 1);
      uint16_t& degree = degrees[sources[edge]];
      degree += degree < UINT16_MAX ? 1 : 0;
    }
  }

  // A counting sort, of which only the start is written.
  std::vector<int64_t> next(UINT16_MAX + 1);
  for (const uint16_t degree : degrees) ++next[UINT16_MAX - degree];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
  Array nodes = Array::empty({count}, kInt64);
  for (int64_t node = 0; node < graph.num_sources(); ++node) {
    if (const int64_t place = next[UINT16_MAX - degrees[node]]++; place < count) elements<int64_t>(nodes)[place] = node;
  }
  return nodes;
}

}  // namespace featcache
