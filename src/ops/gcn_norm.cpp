#include "base/fail.h"
#include "featcache/edges.h"
#include "graph/graph_access.h"
#include "ops/aggregation.h"
#include "ops/ops_steps.h"

namespace featcache {
namespace {

/// Holds each node's 1 / sqrt(degree), as a source and as a destination.
class Normalisation {
 public:
  Normalisation(const Operation& op, const Graph& graph, const ArrayView* weights)
      : op_(op), edges_(adjacency_of(op, graph)) {
    if (weights != nullptr) take_weights(*weights);
    transposed_ = transposed_of(op, graph);
    if (weights != nullptr) {
      const Array values = op.scratch({edges_.edges()}, kFloat64);
      op.for_each(edges_.edges(), ListWeights{.from = weights_, .to = float_table(values, "the weights")});
      roots_ = sums_of(values);
    } else {
      roots_ = {op.scratch({edges_.sources}, kFloat64), op.scratch({edges_.nodes.count}, kFloat64)};
    }
    for (const auto& [side, roots] : {std::pair(&transposed_, &roots_.sources), {&edges_, &roots_.destinations}}) {
      auto* values = elements<double>(*roots);
      op.for_each(side->nodes.count, InvertDegrees{*side, weights != nullptr ? values : nullptr, values});
    }
  }

  void write(const ArrayView& out) const { op_.for_each(edges_.nodes, step(weights_, {}, by_position(out, edges_))); }

  /// A weight acts on its own edge, and through two degrees on every edge at its ends.
  void write_grad(const FloatTable& grad, const ArrayView& out) const {
    const Array products = op_.scratch({edges_.edges()}, kFloat64);
    op_.for_each(edges_.nodes, step(weights_, grad, float_table(products, "the products")));
    const PerNode sums = sums_of(products);
    NormaliseEdges finish = step(grad, {}, by_position(out, edges_));
    finish.source_sums = elements<double>(sums.sources);
    finish.destination_sums = elements<double>(sums.destinations);
    op_.for_each(edges_.nodes, finish);
  }

  [[nodiscard]] FloatTable per_edge(const ArrayView& array, const char* what) const {
    use_floats(op_, array, what, edges_.edges(), "edges");
    if (array.size() != edges_.edges())
      fail<ValueError>("{} of gcn_norm must have one value per edge, not the shape {}", what,
                       shape_text(array.shape()));
    return by_position(array, edges_);
  }

 private:
  struct PerNode {
    Array sources;
    Array destinations;
  };

  void take_weights(const ArrayView& weights) {
    weights_ = per_edge(weights, "the weights");
    if (op_.is_captured()) return;  // A replay has no one to report a bad weight to.
    const Array record = op_.zeroed(op_.records<FirstItem>(1));
    op_.for_each(edges_.edges(), CheckWeights{float_table(weights, "the weights"), elements<FirstItem>(record)});
    if (const FirstItem bad = op_.fetch(elements<FirstItem>(record)); bad.found())
      reject_weight(weights, bad.item(), op_.stream());
  }

  [[nodiscard]] NormaliseEdges step(const FloatTable& first, const FloatTable& second, const FloatTable& out) const {
    return {edges_, elements<double>(roots_.sources), elements<double>(roots_.destinations), first, second, out};
  }

  /// Of a double for each edge, in stored order.
  [[nodiscard]] PerNode sums_of(const Array& values) const {
    const auto add_up = [&](Adjacency side, const IdSpan& positions) {
      side.indices = positions;
      Array sums = op_.scratch({side.nodes.count}, kFloat64);
      run_spmm(op_,
               {.graph = side, .rows = rows_of(values), .type = FloatType::kFloat64, .width = 1, .out = rows_of(sums)});
      return sums;
    };
    return {add_up(transposed_, transposed_.edge_ids), add_up(edges_, {})};
  }

  const Operation& op_;
  Adjacency edges_;
  Adjacency transposed_;
  FloatTable weights_;
  PerNode roots_;
};

Array normalised(const Graph& graph, const MutableArrayView* out, const GcnNormOptions& options, Stream stream) {
  const Operation op("gcn_norm", graph.placement(), "the graph is", stream);
  const Normalisation normalisation(op, graph, pointer_to(options.weights));
  const DType dtype = options.dtype.value_or(options.weights ? options.weights->dtype() : kFloat32);
  float_type(dtype, "the result of gcn_norm");
  Array result = result_array(op, out, {graph.num_edges()}, dtype, {pointer_to(options.weights)});
  normalisation.write(result);
  return result;
}

Array normalised_grad(const Graph& graph, const ArrayView& weights, const ArrayView& grad, const MutableArrayView* out,
                      Stream stream) {
  const Operation op("gcn_norm_grad", graph.placement(), "the graph is", stream);
  const Normalisation normalisation(op, graph, &weights);
  const FloatTable grads = normalisation.per_edge(grad, "the gradients");
  Array result = result_array(op, out, weights.shape(), weights.dtype(), {&weights, &grad});
  normalisation.write_grad(grads, result);
  return result;
}

}  // namespace

Array gcn_norm(const Graph& graph, const GcnNormOptions& options, Stream stream) {
  return normalised(graph, nullptr, options, stream);
}

void gcn_norm_into(const Graph& graph, const MutableArrayView& out, const GcnNormOptions& options, Stream stream) {
  normalised(graph, &out, options, stream);
}

Array gcn_norm_grad(const Graph& graph, const ArrayView& weights, const ArrayView& grad, Stream stream) {
  return normalised_grad(graph, weights, grad, nullptr, stream);
}

void gcn_norm_grad_into(const Graph& graph, const ArrayView& weights, const ArrayView& grad,
                        const MutableArrayView& out, Stream stream) {
  normalised_grad(graph, weights, grad, &out, stream);
}

}  // namespace featcache
