#include "featcache/knn.h"

#include "base/fail.h"
#include "ops/knn_kernels.h"
#include "ops/operands.h"
#include "runtime/ids.h"

namespace featcache {
namespace {

/// Points or centres, and the names by which the caller knows them.
struct Cloud {
  const ArrayView& points;
  const std::optional<Array>& batch;
  const char* name;
  const char* batch_name;
};

/// The consecutive points of one example.
struct Members {
  int64_t example;
  int64_t first;
  int64_t count;
};

void check_cloud(const Operation& op, const Cloud& cloud) {
  const std::string what = fmt::format("the points of {}", cloud.name);
  const Shape& shape = cloud.points.shape();
  if (shape.size() != 2) fail<ValueError>("{} must have the shape (N, D), not {}", what, shape_text(shape));
  use_floats(op, cloud.points, what, shape[0], "points");
}

/// Only the examples that have points, so that ids may be any size.
std::vector<Members> members_of(const Cloud& cloud, Stream stream) {
  const int64_t count = cloud.points.shape()[0];
  if (!cloud.batch) return count > 0 ? std::vector<Members>{{0, 0, count}} : std::vector<Members>();
  check_id_array(*cloud.batch, fmt::format("{}'s id", cloud.batch_name));
  if (cloud.batch->size() != count)
    fail<ValueError>("{} has {} points, but {} has {} ids", cloud.name, count, cloud.batch_name, cloud.batch->size());
  const Array on_host = readable_on_host(*cloud.batch, stream);
  const IdSpan ids = id_span(on_host);
  std::vector<Members> members;
  for (int64_t i = 0; i < count; ++i) {
    if (ids[i] < (i > 0 ? ids[i - 1] : 0)) {
      fail<ValueError>("{} must ascend from 0 or more, but has {} at position {}; sort the points by example",
                       cloud.batch_name, ids[i], i);
    }
    if (i == 0 || ids[i] != ids[i - 1]) members.push_back({ids[i], i, 0});
    ++members.back().count;
  }
  return members;
}

Array in_blocks(const Operation& op, const Cloud& cloud, bool cosine) {
  const FloatTable points = float_table(cloud.points, cloud.name);
  const int64_t count = cloud.points.shape()[0];
  const int64_t dimensions = cloud.points.shape()[1];
  const int64_t padded = round_up(count, kPointsPerBlock);
  op.refuse_capture("the host checks its points");
  Array blocks = op.empty({1, padded, dimensions + (cosine ? 1 : 0)}, dtype_of(sum_type(points.type)));
  const Array record = op.zeroed(op.records<FirstItem>(1));
  op.for_each(
      padded,
      BlockPoints{points, count, dimensions, cosine, float_table(blocks, cloud.name), elements<FirstItem>(record)},
      dimensions);
  if (const FirstItem bad = op.fetch(elements<FirstItem>(record)); bad.found())
    fail<ValueError>("point {} of {} has a coordinate that is infinite or NaN", bad.item(), cloud.name);
  return blocks;
}

/// Without `y`, the points are also the centres.
Array nearest(const Cloud& x, const Cloud* y, int64_t k, bool loop, bool cosine, Stream stream) {
  if (k < 0) fail<ValueError>("k is {}, but must not be negative", k);
  const bool y_decides = y != nullptr && x.points.data() == nullptr;
  const Operation op(y != nullptr ? "knn" : "knn_graph", (y_decides ? *y : x).points.placement(),
                     y_decides ? "y is" : "x is", stream);
  check_cloud(op, x);
  if (y != nullptr) {
    check_cloud(op, *y);
    require_like(y->points, "the points of y", {y->points.shape()[0], x.points.shape()[1]}, x.points.dtype(),
                 "those of x");
  }
  const std::vector<Members> points = members_of(x, stream);
  std::vector<KnnExample> examples;
  int64_t edges = 0;
  for (const Members& centres : y != nullptr ? members_of(*y, stream) : points) {
    const auto found = std::ranges::lower_bound(points, centres.example, {}, &Members::example);
    if (found == points.end() || found->example != centres.example) continue;
    if (found->count > INT32_MAX)
      fail<ValueError>("an example has {} points, but may have {}", found->count, INT32_MAX);
    const int64_t degree = std::min(k, found->count - (y == nullptr && !loop ? 1 : 0));
    examples.push_back({found->first, found->count, centres.first, centres.count, degree - (loop ? 1 : 0), edges});
    edges += byte_size({centres.count, degree}, kUInt8);
  }

  const Array point_blocks = in_blocks(op, x, cosine);
  const Array centre_blocks = y != nullptr ? in_blocks(op, *y, cosine) : point_blocks;
  Array result = op.empty({2, edges}, kInt64);
  if (edges == 0) return result;
  const KnnProblem problem{.points = point_blocks.data(),
                           .centres = centre_blocks.data(),
                           .type = float_type(point_blocks.dtype(), x.name),
                           .dimensions = point_blocks.shape()[2],
                           .skip_self = y == nullptr,
                           .loop = loop,
                           .sources = elements<int64_t>(result),
                           .destinations = elements<int64_t>(result) + edges};
  if (!op.on_device()) {
    knn_cpu(problem, examples);
  } else if constexpr (cuda::kBuilt) {
    knn_cuda(op, problem, examples);
  }
  return result;
}

}  // namespace

std::vector<int64_t> tile_offsets(std::span<const KnnExample> examples, int64_t size) {
  std::vector<int64_t> offsets{0};
  for (const KnnExample& example : examples)
    offsets.push_back(offsets.back() + ceil_div(example.first_centre + example.centres, size) -
                      example.first_centre / size);
  return offsets;
}

Array knn(const ArrayView& x, const ArrayView& y, int64_t k, const KnnOptions& options, Stream stream) {
  if (options.batch_x.has_value() != options.batch_y.has_value())
    fail<ValueError>("give both batch_x and batch_y, or neither");
  const Cloud centres{y, options.batch_y, "y", "batch_y"};
  return nearest({x, options.batch_x, "x", "batch_x"}, &centres, k, false, options.cosine, stream);
}

Array knn_graph(const ArrayView& x, int64_t k, const KnnGraphOptions& options, Stream stream) {
  return nearest({x, options.batch, "x", "batch"}, nullptr, k, options.loop, options.cosine, stream);
}

}  // namespace featcache
