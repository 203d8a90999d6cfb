// A readout is a product with the graph that has an edge from each row to its group.
#include "featcache/spmm.h"
#include "graph/graph_access.h"
#include "graph/grouping.h"
#include "ops/aggregation.h"

namespace featcache {
namespace {

constexpr const char* kGroupsAre = "the groups are";

Aggregation aggregation_of(const Operation& op, const Segments& groups, Reduce reduce) {
  for (const Array* array : {&groups.offsets(), &groups.ids()}) op.use(*array, "the groups", "are");
  return {op,
          {.nodes = {elements<int64_t>(groups.offsets()), groups.count(), groups.num_rows()},
           .sources = groups.num_rows(),
           .degree_bound = GraphAccess::size_bound(groups)},
          checked_reduce(reduce)};
}

FloatRows grouped_rows(const Operation& op, const Segments& groups, const Rows& rows) {
  return {op, rows, "the rows", groups.num_rows(), "members of the groups"};
}

Array pool(const Segments& groups, const Rows& rows, const MutableArrayView* out, const ReadoutOptions& options,
           Stream stream) {
  const Operation op("readout", groups.placement(), kGroupsAre, stream);
  const FloatRows input = grouped_rows(op, groups, rows);
  const Aggregation how = aggregation_of(op, groups, options.reduce);
  Array result = result_array(op, out, with_rows(groups.count(), input.row_shape), input.result_dtype(options.dtype),
                              {input.array});
  how.forward(input, result);
  return result;
}

Array pool_grad(const Segments& groups, const Rows& rows, const ArrayView& grad, const MutableArrayView* out,
                const ReadoutOptions& options, Stream stream) {
  const Operation op("readout_grad", groups.placement(), kGroupsAre, stream);
  use_floats(op, grad, "the gradients", groups.count(), "groups");
  const Aggregation how = aggregation_of(op, groups, options.reduce);
  std::optional<FloatRows> input;
  if (FloatRows::are_given(rows) || needs_winners(how.reduce)) {
    const FloatRows& given = input.emplace(grouped_rows(op, groups, rows));
    require_like(grad, "the gradients", with_rows(groups.count(), given.row_shape), given.result_dtype(options.dtype),
                 "the result of readout");
  }
  const int64_t members = groups.num_rows();
  Array result = result_array(op, out, with_rows(members, row_shape_of(grad.shape())), grad.dtype(),
                              {&grad, input ? input->array : nullptr});
  const Array one_edge_each = op.scratch({members + 1}, kInt64);
  op.for_each(members + 1, GatherIds{{}, {}, id_sink(one_edge_each)});
  const Adjacency transposed{.nodes = {elements<int64_t>(one_edge_each), members, members},
                             .indices = id_span(groups.ids()),
                             .sources = groups.count(),
                             .degree_bound = 1};
  how.backward(transposed, grad, input ? how.winners(*input) : Array(), result);
  return result;
}

}  // namespace

Array readout(const Segments& groups, const Rows& rows, const ReadoutOptions& options, Stream stream) {
  return pool(groups, rows, nullptr, options, stream);
}

void readout_into(const Segments& groups, const Rows& rows, const MutableArrayView& out, const ReadoutOptions& options,
                  Stream stream) {
  pool(groups, rows, &out, options, stream);
}

Array readout_grad(const Segments& groups, const Rows& rows, const ArrayView& grad, const ReadoutOptions& options,
                   Stream stream) {
  return pool_grad(groups, rows, grad, nullptr, options, stream);
}

void readout_grad_into(const Segments& groups, const Rows& rows, const ArrayView& grad, const MutableArrayView& out,
                       const ReadoutOptions& options, Stream stream) {
  pool_grad(groups, rows, grad, &out, options, stream);
}

}  // namespace featcache
