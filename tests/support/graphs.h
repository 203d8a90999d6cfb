#pragma once

#include "support/tables.h"

namespace featcache::test {

Array typed_ids(const Ids& ids, DType dtype);
Graph graph_of(const Ids& src, const Ids& dst, int64_t nodes, DType id_type = kInt64);
/// A few nodes have many in-edges, and some have none.
Graph skewed_graph(int64_t nodes, int64_t edges, DType id_type = kInt64, uint64_t seed = 0);

/// The graph's sources of each destination of a block whose sources are `nodes`.
std::vector<Ids> sources_by_node(const Graph& block, const Ids& nodes);
/// All of a sample's arrays, to compare two.
std::vector<Ids> flatten(const Sample& sample);

/// Rounds to nearest even. A finite value must be within the range of the dtype.
Array floats_as(const std::vector<double>& values, DType dtype, const Shape& shape);
std::vector<double> doubles_of(const ArrayView& array);
/// Uniform in [-1, 1).
std::vector<double> random_values(int64_t count, uint64_t seed = 0);

}  // namespace featcache::test
