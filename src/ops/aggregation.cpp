#include "ops/aggregation.h"

#include "base/fail.h"
#include "ops/ops_steps.h"

namespace featcache {
namespace {

/// Sets the problem's weights. Unless they can be used as they lie, it returns the array that holds them.
Array set_weights(const Operation& op, SpmmProblem& problem, ListWeights list) {
  const FloatType type = sum_type(problem.type);
  const FloatTable& from = list.from;
  problem.heads = list.heads;
  problem.weights = from.data;
  const bool usable = from.type == type && from.stride == list.heads * size_of(type) && from.order.data == nullptr &&
                      list.positions.data == nullptr;
  if (op.on_device() && from.data == nullptr) {  // The kernel divides, which spares a launch.
    problem.mean_offsets = list.mean_offsets;
    return {};
  }
  if (list.mean_offsets == nullptr && (from.data == nullptr || usable)) return {};
  Array listed = op.scratch({problem.graph.edges(), list.heads}, dtype_of(type));
  list.to = float_table(listed, "the weights");
  op.for_each(problem.graph.edges(), list, list.heads);
  problem.weights = listed.data();
  return listed;
}

void reduce_rows(const Aggregation& how, const FloatRows& rows, SpmmProblem problem) {
  const Array weights = set_weights(how.op, problem, {.from = how.weights.table, .heads = how.weights.heads});
  run_spmm(how.op, problem);
  rows.protect(how.op);
}

}  // namespace

void run_spmm(const Operation& op, const SpmmProblem& problem) {
  if (problem.graph.nodes.count == 0 || problem.width == 0) return;
  if (!op.on_device()) {
    spmm_cpu(problem);
  } else if constexpr (cuda::kBuilt) {
    spmm_cuda(op, problem);
  }
}

void Aggregation::forward(const FloatRows& rows, const ArrayView& out) const {
  reduce_rows(*this, rows,
              {.graph = graph,
               .rows = rows.map,
               .type = rows.type,
               .codec = rows.codec,
               .width = rows.width,
               .reduce = reduce,
               .out = rows_of(out),
               .wide_out = out.dtype() != dtype_of(rows.type)});
}

Array Aggregation::winners(const FloatRows& rows) const {
  if (!needs_winners(reduce)) return {};
  Array result = op.scratch({graph.nodes.count, rows.width}, {DType::Kind::kUInt, size_of(sum_type(rows.type))});
  reduce_rows(*this, rows,
              {.graph = graph,
               .rows = rows.map,
               .type = rows.type,
               .codec = rows.codec,
               .width = rows.width,
               .reduce = reduce,
               .winners = elements<void>(result)});
  return result;
}

void Aggregation::backward(const Adjacency& transposed, const ArrayView& grad, const Array& winners,
                           const ArrayView& out) const {
  SpmmProblem problem{.graph = transposed,
                      .rows = rows_of(grad),
                      .type = float_type(grad.dtype(), "the gradients"),
                      .width = byte_size(row_shape_of(grad.shape()), kUInt8),
                      .out = rows_of(out),
                      .mask = winners.data()};
  const Array listed = set_weights(op, problem,
                                   {.from = weights.table,
                                    .heads = weights.heads,
                                    .positions = transposed.edge_ids,
                                    .mean_offsets = reduce == Reduce::kMean ? graph.nodes.offsets : nullptr,
                                    .destinations = transposed.indices});
  run_spmm(op, problem);
}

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

Reduce checked_reduce(Reduce reduce) {
  if (reduce < Reduce::kSum || reduce > Reduce::kMin)
    fail<ValueError>("{} is not a reduction; use kSum, kMean, kMax or kMin", static_cast<int>(reduce));
  return reduce;
}

}  // namespace featcache
