#include "featcache/edges.h"
#include "graph/graph_access.h"
#include "ops/edge_softmax_kernels.h"
#include "ops/operands.h"

namespace featcache {
namespace {

/// The forward pass without `grad`.
Array softmax_pass(const Graph& graph, const ArrayView& values, const ArrayView* grad, const MutableArrayView* out,
                   Stream stream) {
  const Operation op(grad != nullptr ? "edge_softmax_grad" : "edge_softmax", graph.placement(), "the graph is", stream);
  const Adjacency edges = adjacency_of(op, graph);
  use_floats(op, values, grad != nullptr ? "the values of the softmax" : "the scores", edges.edges(), "edges");
  if (grad != nullptr) {
    use_floats(op, *grad, "the gradients", edges.edges(), "edges");
    require_like(*grad, "the gradients", values.shape(), values.dtype(), "the softmax");
  }
  Array result = result_array(op, out, values.shape(), values.dtype(), {&values, grad});
  if (result.size() == 0) return result;
  const SoftmaxProblem problem{edges, values.size() / edges.edges(), by_position(values, edges),
                               grad != nullptr ? by_position(*grad, edges) : FloatTable(), by_position(result, edges)};
  if (!op.on_device()) {
    edge_softmax_cpu(problem);
  } else if constexpr (cuda::kBuilt) {
    edge_softmax_cuda(op, problem);
  }
  return result;
}

}  // namespace

Array edge_softmax(const Graph& graph, const ArrayView& scores, Stream stream) {
  return softmax_pass(graph, scores, nullptr, nullptr, stream);
}

void edge_softmax_into(const Graph& graph, const ArrayView& scores, const MutableArrayView& out, Stream stream) {
  softmax_pass(graph, scores, nullptr, &out, stream);
}

Array edge_softmax_grad(const Graph& graph, const ArrayView& softmax, const ArrayView& grad, Stream stream) {
  return softmax_pass(graph, softmax, &grad, nullptr, stream);
}

void edge_softmax_grad_into(const Graph& graph, const ArrayView& softmax, const ArrayView& grad,
                            const MutableArrayView& out, Stream stream) {
  softmax_pass(graph, softmax, &grad, &out, stream);
}

}  // namespace featcache
