#include "bridge.h"

namespace featcache::python {
namespace {

using In = const Array&;
using Maybe = const std::optional<Array>&;
using AnyRows = const std::optional<std::variant<Array, RowLease>>&;
using Name = const std::optional<std::string>&;

Rows rows_from(AnyRows rows) {
  return rows ? std::visit([](const auto& source) { return Rows(source); }, *rows) : Rows();
}

/// The result of `make`, or `out` once `into` has written it.
template <class Make, class Into>
Array produce(Maybe out, const Make& make, const Into& into) {
  if (!out) return make();
  into(out->mutable_view());
  return *out;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name, and lists in parentheses.
#define FEATCACHE_LIST(...) __VA_ARGS__
/// Calls `name` or `name_into`, whose output goes between the two lists of arguments.
#define FEATCACHE_PRODUCE(name, before, after)                                \
  produce(                                                                    \
      out, [&] { return name(FEATCACHE_LIST before, FEATCACHE_LIST after); }, \
      [&](const MutableArrayView& view) { name##_into(FEATCACHE_LIST before, view, FEATCACHE_LIST after); })
// NOLINTEND(bugprone-macro-parentheses)

void bind_aggregation(nb::module_& module) {
  nb::enum_<Reduce>(module, "Reduce")
      .value("sum", Reduce::kSum)
      .value("mean", Reduce::kMean)
      .value("max", Reduce::kMax)
      .value("min", Reduce::kMin);
  module.def(
      "spmm",
      [](const Graph& graph, AnyRows rows, Reduce reduce, Maybe weights, Name dtype, bool per_edge, Maybe out,
         Stream stream) {
        const SpmmOptions options{reduce, weights, dtype_named(dtype), per_edge};
        return FEATCACHE_PRODUCE(spmm, (graph, rows_from(rows)), (options, stream));
      },
      Working());
  module.def(
      "spmm_rows_grad",
      [](const Graph& graph, AnyRows rows, In grad, Reduce reduce, Maybe weights, bool per_edge, Maybe out,
         Stream stream) {
        const SpmmOptions options{reduce, weights, grad.dtype(), per_edge};
        return FEATCACHE_PRODUCE(spmm_rows_grad, (graph, rows_from(rows), grad), (options, stream));
      },
      Working());
  module.def(
      "spmm_weights_grad",
      [](const Graph& graph, AnyRows rows, In grad, Reduce reduce, In weights, bool per_edge, Maybe out,
         Stream stream) {
        const SpmmOptions options{reduce, weights, grad.dtype(), per_edge};
        return FEATCACHE_PRODUCE(spmm_weights_grad, (graph, rows_from(rows), grad), (options, stream));
      },
      Working());
  module.def(
      "readout",
      [](const Segments& groups, AnyRows rows, Reduce reduce, Name dtype, Maybe out, Stream stream) {
        const ReadoutOptions options{reduce, dtype_named(dtype)};
        return FEATCACHE_PRODUCE(readout, (groups, rows_from(rows)), (options, stream));
      },
      Working());
  module.def(
      "readout_grad",
      [](const Segments& groups, AnyRows rows, In grad, Reduce reduce, Maybe out, Stream stream) {
        const ReadoutOptions options{reduce, grad.dtype()};
        return FEATCACHE_PRODUCE(readout_grad, (groups, rows_from(rows), grad), (options, stream));
      },
      Working());
}

void bind_edges(nb::module_& module) {
  module.def(
      "sddmm",
      [](const Graph& graph, AnyRows sources, AnyRows destinations, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(sddmm, (graph, rows_from(sources), rows_from(destinations)), (stream));
      },
      Working());
  module.def(
      "edge_softmax",
      [](const Graph& graph, In scores, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(edge_softmax, (graph, scores), (stream));
      },
      Working());
  module.def(
      "edge_softmax_grad",
      [](const Graph& graph, In softmax, In grad, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(edge_softmax_grad, (graph, softmax, grad), (stream));
      },
      Working());
  module.def(
      "gcn_norm",
      [](const Graph& graph, Maybe weights, Name dtype, Maybe out, Stream stream) {
        const GcnNormOptions options{weights, dtype_named(dtype)};
        return FEATCACHE_PRODUCE(gcn_norm, (graph), (options, stream));
      },
      Working());
  module.def(
      "gcn_norm_grad",
      [](const Graph& graph, In weights, In grad, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(gcn_norm_grad, (graph, weights, grad), (stream));
      },
      Working());
}

void bind_sparse_bmm(nb::module_& module) {
  module.def(
      "sparse_bmm",
      [](In indices, In values, const Shape& shape, In dense, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(sparse_bmm, (indices, values, shape, dense), (stream));
      },
      Working());
  module.def(
      "sparse_bmm_dense_grad",
      [](In indices, In values, const Shape& shape, In grad, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(sparse_bmm_dense_grad, (indices, values, shape, grad), (stream));
      },
      Working());
  module.def(
      "sparse_bmm_values_grad",
      [](In indices, const Shape& shape, In dense, In grad, Maybe out, Stream stream) {
        return FEATCACHE_PRODUCE(sparse_bmm_values_grad, (indices, shape, dense, grad), (stream));
      },
      Working());
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_aggregation(module);
  bind_edges(module);
  bind_sparse_bmm(module);
  module.def(
      "knn",
      [](In x, In y, int64_t k, Maybe batch_x, Maybe batch_y, bool cosine, Stream stream) {
        return knn(x, y, k, {batch_x, batch_y, cosine}, stream);
      },
      Working());
  module.def(
      "knn_graph",
      [](In x, int64_t k, Maybe batch, bool loop, bool cosine, Stream stream) {
        return knn_graph(x, k, {batch, loop, cosine}, stream);
      },
      Working());
}

}  // namespace featcache::python
