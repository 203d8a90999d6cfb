#include "featcache/spmm.h"

#include "base/fail.h"
#include "graph/graph_access.h"
#include "graph/graph_steps.h"
#include "ops/aggregation.h"
#include "ops/ops_steps.h"
#include "ops/sddmm_kernels.h"

namespace featcache {
namespace {

constexpr const char* kGraphIs = "the graph is";

Aggregation aggregation_of(const Operation& op, const Graph& graph, const SpmmOptions& options,
                           const Shape& row_shape) {
  Adjacency edges = adjacency_of(op, graph);
  if (options.per_edge) {  // Each edge is then the source of its own message.
    edges.indices = edges.edge_ids;
    edges.sources = edges.edges();
  }
  return {op, edges, checked_reduce(options.reduce),
          options.weights ? checked_weights(op, edges, *options.weights, row_shape) : EdgeWeights()};
}

FloatRows message_rows(const Operation& op, const Graph& graph, const Rows& rows, const SpmmOptions& options) {
  if (options.per_edge) return {op, rows, "the rows", graph.num_edges(), "edges"};
  return {op, rows, "the rows", graph.num_sources(), "sources"};
}

/// The gradient by per-edge rows. In the transposed graph each edge is a node, whose one neighbour is its destination.
void per_edge_backward(const Aggregation& how, const ArrayView& grad, const Array& winners, const ArrayView& out) {
  const Operation& op = how.op;
  const int64_t edges = how.graph.edges();
  const Array one_edge_each = op.scratch({edges + 1}, kInt64);
  const Array destinations = op.scratch({edges}, id_type_for(how.graph.nodes.count));
  const Array positions = op.scratch({edges}, id_type_for(edges));
  op.for_each(edges + 1, GatherIds{{}, {}, id_sink(one_edge_each)});
  op.for_each(how.graph.nodes, ListEdgesByNumber{how.graph.edge_ids, id_sink(destinations), id_sink(positions)});
  const Adjacency transposed{.nodes = {elements<int64_t>(one_edge_each), edges, edges},
                             .indices = id_span(destinations),
                             .edge_ids = id_span(positions),
                             .sources = how.graph.nodes.count,
                             .degree_bound = 1};
  how.backward(transposed, grad, winners, out);
}

void check_grad(const ArrayView& grad, const Graph& graph, const FloatRows& rows, const SpmmOptions& options) {
  require_like(grad, "the gradients", with_rows(graph.num_nodes(), rows.row_shape), rows.result_dtype(options.dtype),
               "the result of spmm");
}

Array product(const Graph& graph, const Rows& rows, const MutableArrayView* out, const SpmmOptions& options,
              Stream stream) {
  const Operation op("spmm", graph.placement(), kGraphIs, stream);
  const FloatRows input = message_rows(op, graph, rows, options);
  const Aggregation how = aggregation_of(op, graph, options, input.row_shape);
  Array result = result_array(op, out, with_rows(graph.num_nodes(), input.row_shape), input.result_dtype(options.dtype),
                              {input.array, pointer_to(options.weights)});
  how.forward(input, result);
  return result;
}

Array product_rows_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView* out,
                        const SpmmOptions& options, Stream stream) {
  const Operation op("spmm_rows_grad", graph.placement(), kGraphIs, stream);
  use_floats(op, grad, "the gradients", graph.num_nodes(), "destinations");
  const Shape row_shape = row_shape_of(grad.shape());
  const Aggregation how = aggregation_of(op, graph, options, row_shape);
  std::optional<FloatRows> input;
  if (FloatRows::are_given(rows) || needs_winners(how.reduce))
    check_grad(grad, graph, input.emplace(message_rows(op, graph, rows, options)), options);
  Array result = result_array(op, out, with_rows(how.graph.sources, row_shape), grad.dtype(),
                              {&grad, pointer_to(options.weights), input ? input->array : nullptr});
  const Array winners = input ? how.winners(*input) : Array();
  if (options.per_edge) {
    per_edge_backward(how, grad, winners, result);
  } else {
    how.backward(transposed_of(op, graph), grad, winners, result);
  }
  return result;
}

Array product_weights_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView* out,
                           const SpmmOptions& options, Stream stream) {
  if (!options.weights) fail<ValueError>("spmm_weights_grad needs the weights, in its options");
  const Operation op("spmm_weights_grad", graph.placement(), kGraphIs, stream);
  const FloatRows input = message_rows(op, graph, rows, options);
  const FloatTable grads = use_floats(op, grad, "the gradients", graph.num_nodes(), "destinations");
  check_grad(grad, graph, input, options);
  const Aggregation how = aggregation_of(op, graph, options, input.row_shape);
  Array result = result_array(op, out, options.weights->shape(), options.weights->dtype(),
                              {&grad, &*options.weights, input.array});
  if (result.size() == 0) return result;
  const Array winners = how.winners(input);
  run_sddmm(op, {.graph = how.graph,
                 .sources = input.map,
                 .type = input.type,
                 .codec = input.codec,
                 .destinations = rows_of(grad),
                 .wide_destinations = grads.type != input.type,
                 .heads = how.weights.heads,
                 .head_width = input.width / how.weights.heads,
                 .out = by_position(result, how.graph),
                 .mean = how.reduce == Reduce::kMean,
                 .mask = winners.data()});
  input.protect(op);
  return result;
}

}  // namespace

Array spmm(const Graph& graph, const Rows& rows, const SpmmOptions& options, Stream stream) {
  return product(graph, rows, nullptr, options, stream);
}

void spmm_into(const Graph& graph, const Rows& rows, const MutableArrayView& out, const SpmmOptions& options,
               Stream stream) {
  product(graph, rows, &out, options, stream);
}

Array spmm_rows_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const SpmmOptions& options,
                     Stream stream) {
  return product_rows_grad(graph, rows, grad, nullptr, options, stream);
}

void spmm_rows_grad_into(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                         const SpmmOptions& options, Stream stream) {
  product_rows_grad(graph, rows, grad, &out, options, stream);
}

Array spmm_weights_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const SpmmOptions& options,
                        Stream stream) {
  return product_weights_grad(graph, rows, grad, nullptr, options, stream);
}

void spmm_weights_grad_into(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                            const SpmmOptions& options, Stream stream) {
  product_weights_grad(graph, rows, grad, &out, options, stream);
}

}  // namespace featcache
