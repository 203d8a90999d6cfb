#include "base/fail.h"
#include "featcache/edges.h"
#include "graph/graph_access.h"
#include "ops/operands.h"
#include "ops/sddmm_kernels.h"

namespace featcache {
namespace {

Array edge_products(const Graph& graph, const Rows& sources, const Rows& destinations, const MutableArrayView* out,
                    Stream stream) {
  const Operation op("sddmm", graph.placement(), "the graph is", stream);
  const FloatRows from(op, sources, "the sources' features", graph.num_sources(), "sources");
  const FloatRows to(op, destinations, "the destinations' features", graph.num_nodes(), "destinations");
  if (from.row_shape != to.row_shape || from.row_shape.empty()) {
    fail<ValueError>("sddmm needs rows of one shape, with a dimension to add up, but has {} and {}",
                     shape_text(from.row_shape), shape_text(to.row_shape));
  }
  require_same_or_wide(dtype_of(to.type), "the destinations' features", from.type, "those of the sources");
  const Shape heads(from.row_shape.begin(), from.row_shape.end() - 1);
  const Adjacency edges = adjacency_of(op, graph);
  Array result = result_array(op, out, with_rows(edges.edges(), heads), dtype_of(to.type), {from.array, to.array});
  // A destination serves all of its edges, so it is decoded once and not for each.
  const Array decoded = to.codec != Codec::kNone ? to.decoded(op) : Array();
  run_sddmm(op, {.graph = edges,
                 .sources = from.map,
                 .type = from.type,
                 .codec = from.codec,
                 .destinations = to.codec != Codec::kNone ? rows_of(decoded) : to.map,
                 .wide_destinations = to.type != from.type,
                 .heads = byte_size(heads, kUInt8),
                 .head_width = from.row_shape.back(),
                 .out = by_position(result, edges)});
  from.protect(op);
  to.protect(op);
  return result;
}

}  // namespace

void run_sddmm(const Operation& op, const SddmmProblem& problem) {
  if (problem.heads == 0) return;
  if (!op.on_device()) {
    sddmm_cpu(problem);
  } else if constexpr (cuda::kBuilt) {
    sddmm_cuda(problem, op.stream());
  }
}

Array sddmm(const Graph& graph, const Rows& sources, const Rows& destinations, Stream stream) {
  return edge_products(graph, sources, destinations, nullptr, stream);
}

void sddmm_into(const Graph& graph, const Rows& sources, const Rows& destinations, const MutableArrayView& out,
                Stream stream) {
  edge_products(graph, sources, destinations, &out, stream);
}

}  // namespace featcache
