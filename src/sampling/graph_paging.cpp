#include "sampling/graph_paging.h"

#include <algorithm>

#include "base/limits.h"
#include "graph/graph_access.h"
#include "io/mapped_file.h"

namespace featcache {

bool GraphPaging::prefers_single_pages(int64_t graph_bytes, int64_t visits, int64_t memory_bytes) {
  // A visit waits for two pages, in which time a disk reads at least this much in sequence.
  constexpr int64_t kBytesPerVisit = int64_t{64} << 10;
  // The caches and the trainer need memory too.
  return graph_bytes > memory_bytes / 2 || visits < graph_bytes / kBytesPerVisit;
}

GraphPaging::GraphPaging(const Graph& graph, int64_t seeds, std::span<const int64_t> fanouts) : graph_(graph) {
  if (MappedFile::under(graph.indices()) == nullptr) return;
  require_unchanged(graph);
  const int64_t nodes = std::max<int64_t>(graph.num_nodes(), 1);
  const int64_t mean_degree = ceil_div(graph.num_edges(), nodes);
  int64_t visits = 0;
  int64_t frontier = std::min(seeds, nodes);
  for (const int64_t fanout : fanouts) {
    visits += frontier;
    frontier = std::min(nodes, frontier * (1 + (fanout < 0 ? mean_degree : std::min(fanout, mean_degree))));
  }
  static const int64_t memory_bytes = host_memory_limit();
  const int64_t graph_bytes = 8 * nodes + graph.num_edges() * graph.indices().dtype().bytes;
  detail::GraphFacts& facts = GraphAccess::facts(graph);
  single_pages_ = prefers_single_pages(graph_bytes, facts.sampled_visits += visits, memory_bytes);
  if (single_pages_ && facts.samplers_of_single_pages++ == 0) read_single_pages(true);
}

// If it races with a sampler that is starting, that one reads more than it needs to, once.
GraphPaging::~GraphPaging() {
  if (single_pages_ && --GraphAccess::facts(graph_).samplers_of_single_pages == 0) read_single_pages(false);
}

void GraphPaging::read_single_pages(bool single) const {
  const auto advise = [single](const Array& array) {
    if (const MappedFile* mapping = MappedFile::under(array)) mapping->read_single_pages(single);
  };
  advise(graph_.indptr());
  advise(graph_.indices());
  if (const std::optional<Array>& edge_ids = graph_.edge_ids()) advise(*edge_ids);
}

}  // namespace featcache
