#include "support/graphs.h"

#include <bit>
#include <cmath>

#include "runtime/arrays.h"

namespace featcache::test {
namespace {

struct HalfFormat {
  int fraction_bits;
  int bias;
};

HalfFormat format_of(DType dtype) { return dtype == kFloat16 ? HalfFormat{10, 15} : HalfFormat{7, 127}; }

int infinity_of(HalfFormat format) { return (2 * format.bias + 1) << format.fraction_bits; }

uint16_t to_half(double value, HalfFormat format) {
  if (!std::isfinite(value)) return std::isnan(value) ? 0x7fff : (value < 0 ? 0x8000 : 0) | infinity_of(format);
  const int exponent = std::max(value == 0 ? INT32_MIN : std::ilogb(value), 1 - format.bias);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  return (value < 0 ? 0x8000 : 0) | (((exponent + format.bias - 1) << format.fraction_bits) + steps);
}

double from_half(uint16_t bits, HalfFormat format) {
  if (const int size = bits & 0x7fff; size >= infinity_of(format))
    return size > infinity_of(format) ? NAN : bits >= 0x8000 ? -INFINITY : INFINITY;
  const int one = 1 << format.fraction_bits;
  const int exponent = (bits & 0x7fff) / one;
  const double magnitude =
      std::ldexp(bits % one + (exponent > 0 ? one : 0), std::max(exponent, 1) - format.bias - format.fraction_bits);
  return bits >= 0x8000 ? -magnitude : magnitude;
}

}  // namespace

Array typed_ids(const Ids& ids, DType dtype) {
  return dtype == kInt64 ? Array(ids) : Array(std::vector<int32_t>(ids.begin(), ids.end()));
}

Graph graph_of(const Ids& src, const Ids& dst, int64_t nodes, DType id_type) {
  return Graph::from_edges(typed_ids(src, id_type), typed_ids(dst, id_type), nodes);
}

Graph skewed_graph(int64_t nodes, int64_t edges, DType id_type, uint64_t seed) {
  Ids dst = random_ids(edges, nodes, seed + 1);
  for (int64_t& node : dst) node = node * node / nodes * node / nodes * node / nodes;
  return graph_of(random_ids(edges, nodes, seed), dst, nodes, id_type);
}

std::vector<Ids> sources_by_node(const Graph& block, const Ids& nodes) {
  const Ids indptr = ids_of(block.indptr());
  const Ids indices = ids_of(block.indices());
  std::vector<Ids> sources(block.num_nodes());
  for (size_t node = 0; node < sources.size(); ++node) {
    for (int64_t edge = indptr[node]; edge < indptr[node + 1]; ++edge)
      sources[node].push_back(nodes.at(indices.at(edge)));
  }
  return sources;
}

std::vector<Ids> flatten(const Sample& sample) {
  std::vector<Ids> arrays{ids_of(sample.seeds), ids_of(sample.input_nodes)};
  for (const Graph& block : sample.blocks) {
    arrays.insert(arrays.end(), {ids_of(block.indptr()), ids_of(block.indices()), {block.num_sources()}});
  }
  for (const Array& ids : sample.edge_ids) arrays.push_back(ids_of(ids));
  arrays.push_back(ids_of(sample.pairs));
  return arrays;
}

Array floats_as(const std::vector<double>& values, DType dtype, const Shape& shape) {
  Array array = Array::empty(shape, dtype);
  for (size_t i = 0; i < values.size(); ++i) {
    if (dtype == kFloat64) elements<double>(array)[i] = values[i];
    if (dtype == kFloat32) elements<float>(array)[i] = static_cast<float>(values[i]);
    if (dtype.bytes == 2) elements<uint16_t>(array)[i] = to_half(values[i], format_of(dtype));
  }
  return array;
}

std::vector<double> doubles_of(const ArrayView& array) {
  const Array host = Array::copy_of(array);
  const DType dtype = host.dtype();
  std::vector<double> values(host.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (dtype == kFloat64) values[i] = elements<double>(host)[i];
    if (dtype == kFloat32) values[i] = elements<float>(host)[i];
    if (dtype.bytes == 2) values[i] = from_half(elements<uint16_t>(host)[i], format_of(dtype));
  }
  return values;
}

std::vector<double> random_values(int64_t count, uint64_t seed) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(random_word(seed, i) >> 11) * 0x1p-52 - 1;
  return values;
}

}  // namespace featcache::test
