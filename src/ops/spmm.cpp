#include "featcache/spmm.h"

#include "base/fail.h"
#include "graph/graph_access.h"
#include "ops/aggregation.h"
#include "ops/sddmm_kernels.h"

namespace featcache {
namespace {

constexpr const char* kGraphIs = "the graph is";

EdgeWeights checked_weights(const Operation& op, const Adjacency& graph, const ArrayView& weights,
                            const Shape& row_shape) {
  use_floats(op, weights, "the weights", graph.edges(), "edges");
  Shape heads = row_shape_of(weights.shape());
  while (!heads.empty() && heads.back() == 1) heads.pop_back();
  if (heads.size() > row_shape.size() || !std::equal(heads.begin(), heads.end(), row_shape.begin())) {
    fail<ValueError>("weights of shape {} do not fit rows of shape {}; give (E), or (E, H) for rows of (H, ...)",
                     shape_text(weights.shape()), shape_text(row_shape));
  }
  return {by_position(weights, graph), byte_size(heads, kUInt8)};
}

Aggregation aggregation_of(const Operation& op, const Graph& graph, const SpmmOptions& options,
                           const Shape& row_shape) {
  const Adjacency edges = adjacency_of(op, graph);
  return {op, edges, checked_reduce(options.reduce),
          options.weights ? checked_weights(op, edges, *options.weights, row_shape) : EdgeWeights()};
}

FloatRows source_rows(const Operation& op, const Graph& graph, const Rows& rows) {
  return {op, rows, "the rows", graph.num_sources(), "sources"};
}

void check_grad(const ArrayView& grad, const Graph& graph, const FloatRows& rows, const SpmmOptions& options) {
  require_like(grad, "the gradients", with_rows(graph.num_nodes(), rows.row_shape), rows.result_dtype(options.dtype),
               "the result of spmm");
}

Array product(const Graph& graph, const Rows& rows, const MutableArrayView* out, const SpmmOptions& options,
              Stream stream) {
  const Operation op("spmm", graph.placement(), kGraphIs, stream);
  const FloatRows input = source_rows(op, graph, rows);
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
    check_grad(grad, graph, input.emplace(source_rows(op, graph, rows)), options);
  Array result = result_array(op, out, with_rows(graph.num_sources(), row_shape), grad.dtype(),
                              {&grad, pointer_to(options.weights), input ? input->array : nullptr});
  how.backward(transposed_of(op, graph), grad, input ? how.winners(*input) : Array(), result);
  return result;
}

Array product_weights_grad(const Graph& graph, const Rows& rows, const ArrayView& grad, const MutableArrayView* out,
                           const SpmmOptions& options, Stream stream) {
  if (!options.weights) fail<ValueError>("spmm_weights_grad needs the weights, in its options");
  const Operation op("spmm_weights_grad", graph.placement(), kGraphIs, stream);
  const FloatRows input = source_rows(op, graph, rows);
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
