#include "featcache/spmm.h"

#include "core/arrays.h"
#include "core/fail.h"
#include "core/lease_state.h"
#include "graph/graph_access.h"
#include "ops/spmm_kernels.h"

namespace featcache {
namespace {

/// The rows of an array or of a lease.
struct Input {
  RowMap rows;
  Shape shape;
  DType dtype;
  Placement placement;
};

FloatType float_type(DType dtype) {
  if (dtype == kFloat16) return FloatType::kFloat16;
  if (dtype == kBFloat16) return FloatType::kBFloat16;
  if (dtype == kFloat32) return FloatType::kFloat32;
  if (dtype == kFloat64) return FloatType::kFloat64;
  fail<ValueError>("spmm takes rows of float16, bfloat16, float32 or float64, not {}", dtype.name());
}

void check_aligned(const ArrayView& array, const char* what) {
  if (common_alignment(rows_of(array), {}, 0) < array.dtype().bytes) {
    fail<ValueError>("{} must be aligned to its {}-byte elements", what, array.dtype().bytes);
  }
}

void check_together(const Graph& graph, Placement where, const char* what) {
  if (result_placement(where) != result_placement(graph.placement())) {
    fail<PlacementError>("the graph is on {}, but {} on {}; move one of them with to()", graph.placement().name(), what,
                         where.name());
  }
}

Input checked(const Graph& graph, Input input) {
  float_type(input.dtype);
  if (input.shape[0] != graph.num_sources()) {
    fail<ValueError>("spmm needs a row for each of the graph's {} sources, but has {}", graph.num_sources(),
                     input.shape[0]);
  }
  check_together(graph, input.placement, "the rows are");
  require_reachable(input.placement);
  require_reachable(graph.placement());
  return input;
}

Input input_of(const Graph& graph, const ArrayView& rows) {
  if (!has_packed_rows(rows)) {
    fail<ValueError>("spmm needs packed rows, not the shape {} with the strides {}; copy them with Array::copy_of",
                     shape_text(rows.shape()), shape_text(rows.strides()));
  }
  Input input = checked(graph, {rows_of(rows), rows.shape(), rows.dtype(), rows.placement()});
  check_aligned(rows, "the input");
  return input;
}

Input input_of(const Graph& graph, const RowLease& rows) {
  return checked(graph, {rows_of(rows), with_rows(rows.num_rows(), rows.row_shape()), rows.dtype(), rows.placement()});
}

Array empty_result(const Graph& graph, const Input& input, Stream stream) {
  return Array::empty(with_rows(graph.num_nodes(), row_shape_of(input.shape)), input.dtype,
                      result_placement(input.placement), stream);
}

[[maybe_unused]] void protect(const ArrayView& rows, Stream stream) { note_use(rows, stream); }
[[maybe_unused]] void protect(const RowLease& rows, Stream stream) { rows.record(stream); }

template <class Rows>
void run(const Graph& graph, const Rows& rows, const MutableArrayView& out, const SpmmOptions& options, Stream stream) {
  const Input input = input_of(graph, rows);
  const Shape row_shape = row_shape_of(input.shape);
  check_output(out, with_rows(graph.num_nodes(), row_shape), input.dtype);
  check_aligned(out, "the output");
  check_together(graph, out.placement(), "the output is");
  const SpmmProblem problem{.indptr = elements<int64_t>(graph.indptr()),
                            .indices = id_span(graph.indices()),
                            .destinations = graph.num_nodes(),
                            .edges = graph.num_edges(),
                            .degree_bound = require_checked(graph),
                            .rows = input.rows,
                            .out = rows_of(out),
                            .width = byte_size(row_shape, kUInt8),
                            .type = float_type(input.dtype),
                            .mean = options.reduce == Reduce::kMean};
  if (out.size() == 0) return;
  if (!input.placement.on_device()) {
    spmm_cpu(problem);
  } else if constexpr (cuda::kBuilt) {
    cuda::require_device(input.placement.device);
    const cuda::DeviceScope scope(input.placement.device, stream);
    spmm_cuda(problem, input.placement.device, stream);
    note_use(graph.indptr(), stream);
    note_use(graph.indices(), stream);
    note_use(out, stream);
    protect(rows, stream);
  }
}

/// Two column slices of one array interleave, but share no byte.
bool overlap(const ArrayView& a, const ArrayView& b) {
  const auto [a_low, a_high] = address_range(a);
  const auto [b_low, b_high] = address_range(b);
  if (a_high <= b_low || b_high <= a_low) return false;
  const int64_t stride = a.strides()[0];
  if (stride <= 0 || stride != b.strides()[0]) return true;
  const int64_t row_bytes = byte_size(row_shape_of(a.shape()), a.dtype());
  const int64_t distance = std::abs(a_low - b_low) % stride;
  return distance < row_bytes || stride - distance < row_bytes;
}

}  // namespace

Array spmm(const Graph& graph, const ArrayView& rows, const SpmmOptions& options, Stream stream) {
  Array out = empty_result(graph, input_of(graph, rows), stream);
  run(graph, rows, out.mutable_view(), options, stream);
  return out;
}

Array spmm(const Graph& graph, const RowLease& rows, const SpmmOptions& options, Stream stream) {
  Array out = empty_result(graph, input_of(graph, rows), stream);
  run(graph, rows, out.mutable_view(), options, stream);
  return out;
}

void spmm_into(const Graph& graph, const ArrayView& rows, const MutableArrayView& out, const SpmmOptions& options,
               Stream stream) {
  if (has_packed_rows(rows) && has_packed_rows(out) && overlap(rows, out))
    fail<ValueError>("the output of spmm overlaps its input");
  run(graph, rows, out, options, stream);
}

void spmm_into(const Graph& graph, const RowLease& rows, const MutableArrayView& out, const SpmmOptions& options,
               Stream stream) {
  run(graph, rows, out, options, stream);
}

}  // namespace featcache
