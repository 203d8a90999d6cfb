#include "bench/verifier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "runtime/arrays.h"
#include "runtime/codes.h"
#include "runtime/coding.h"
#include "runtime/ids.h"

namespace featcache::tools {
namespace {

template <class... Args>
[[noreturn]] void mismatch(fmt::format_string<Args...> message, Args&&... args) {
  fail<Error>("verification failed: {}", fmt::format(message, std::forward<Args>(args)...));
}

std::vector<int64_t> host_ids(const Array& ids) {
  const Array host = readable_on_host(ids, {});
  std::vector<int64_t> values(host.size());
  const IdSpan span = id_span(host);
  for (size_t i = 0; i < values.size(); ++i) values[i] = span[static_cast<int64_t>(i)];
  return values;
}

int64_t row_bytes_of(const ArrayView& array) { return byte_size(row_shape_of(array.shape()), array.dtype()); }

double half_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

void decode(const uint8_t* row, const RowFormat& format, float* out) {
  RowScale own{};
  if (has_scale(format.codec)) std::memcpy(&own, row, sizeof own);
  const uint8_t* codes = row + codes_offset(format.codec);
  for (int64_t i = 0, width = format.width(); i < width; ++i) {
    const int code = format.codec == Codec::kInt4 ? codes[i / 2] >> i % 2 * 4 & 15 : codes[i];
    out[i] = has_scale(format.codec) ? std::fma(own.scale, static_cast<float>(code), own.offset) : from_float8(code);
  }
}

/// A packed host array of any float type.
struct Matrix {
  explicit Matrix(const Array& array)
      : values(array.to(Placement::cpu())), bytes(array.dtype().bytes), width(row_bytes_of(array) / bytes) {}

  [[nodiscard]] bool is_bfloat() const { return values.dtype() == kBFloat16; }
  [[nodiscard]] double at(int64_t row, int64_t column) const {
    const int64_t index = row * width + column;
    if (is_bfloat()) return std::bit_cast<float>(uint32_t{elements<uint16_t>(values)[index]} << 16);
    if (bytes == 2) return half_value(elements<uint16_t>(values)[index]);
    return bytes == 4 ? elements<float>(values)[index] : elements<double>(values)[index];
  }

  Array values;
  int64_t bytes;
  int64_t width;
};

void check_mean(const Graph& block, const Matrix& input, const Matrix& output, std::span<const int64_t> nodes) {
  if (output.values.shape()[0] != block.num_nodes() || output.width != input.width) {
    mismatch("an aggregate has the shape {}", shape_text(output.values.shape()));
  }
  // The worst case of rounding: once per addition, and once in the element type, down to its smallest step.
  const double per_addition = input.bytes == 8 ? 0x1p-52 : 0x1p-23;
  const double per_result = input.is_bfloat() ? 0x1p-7 : input.bytes == 2 ? 0x1p-10 : per_addition;
  const double smallest = input.is_bfloat() ? 0x1p-133 : input.bytes == 2 ? 0x1p-24 : 0x1p-149;
  const std::span<const int64_t> indptr = block.indptr().values<int64_t>();
  const IdSpan sources = id_span(block.indices());
  for (int64_t node = 0; node < block.num_nodes(); ++node) {
    const auto degree = static_cast<double>(std::max<int64_t>(indptr[node + 1] - indptr[node], 1));
    for (int64_t column = 0; column < input.width; ++column) {
      double sum = 0;
      double magnitude = 0;
      for (int64_t edge = indptr[node]; edge < indptr[node + 1]; ++edge) {
        const double value = input.at(sources[edge], column);
        sum += value;
        magnitude += std::abs(value);
      }
      const double expected = sum / degree;
      const double actual = output.at(node, column);
      const double tolerance = magnitude * per_addition + std::abs(expected) * per_result + smallest;
      const bool overflowed =
          input.bytes < 8 && magnitude > std::numeric_limits<float>::max() && !std::isfinite(actual);
      const bool close = std::isfinite(expected) ? std::abs(actual - expected) <= tolerance
                                                 : actual == expected || (std::isnan(actual) && std::isnan(expected));
      if (!close && !overflowed)
        mismatch("the mean for node {} has {} in column {}, not {}", nodes[node], actual, column, expected);
    }
  }
}

}  // namespace

Verifier::Verifier(const Dataset& data, const TableLocation& features, std::vector<int64_t> fanouts)
    : graph_(data.graph), labels_(data.labels), fanouts_(std::move(fanouts)), table_(features) {}

void Verifier::check(const Batch& batch, const std::vector<Array>& layers) const {
  const std::vector<int64_t> nodes = host_ids(batch.input_nodes);
  const std::vector<int64_t> seeds = host_ids(batch.seeds);
  if (seeds.size() > nodes.size() || !std::equal(seeds.begin(), seeds.end(), nodes.begin())) {
    mismatch("the input nodes do not start with the seeds");
  }
  if (batch.blocks.size() != fanouts_.size())
    mismatch("there are {} blocks for {} fanouts", batch.blocks.size(), fanouts_.size());
  check_labels(batch, seeds);

  Array rows = read_rows(nodes);
  const Array served = batch.lease.gather().to(Placement::cpu());
  if (served.shape() != rows.shape()) mismatch("the rows have the shape {}", shape_text(served.shape()));
  const int64_t row_bytes = row_bytes_of(rows);
  for (int64_t i = 0; i < std::ssize(nodes); ++i) {
    if (std::memcmp(rows_of(served)[i], rows_of(rows)[i], row_bytes) != 0)
      mismatch("the row of node {} is not {}", nodes[i],
               origins_.contains(nodes[i]) ? "its last update" : "the file's");
  }

  int64_t sources = std::ssize(nodes);
  for (size_t layer = 0; layer < batch.blocks.size(); ++layer) {
    const Graph block = batch.blocks[layer].to(Placement::cpu());
    if (block.num_sources() != sources || block.num_nodes() > sources)
      mismatch("block {} does not fit the one before", layer);
    check_block(block, std::span(nodes).first(sources), fanouts_[fanouts_.size() - 1 - layer]);
    sources = block.num_nodes();
    if (layers.empty()) continue;
    const Matrix mean(layers[layer]);
    check_mean(block, Matrix(rows), mean, nodes);
    rows = mean.values;
  }
  if (sources != std::ssize(seeds)) mismatch("the last block has {} destinations for {} seeds", sources, seeds.size());
}

void Verifier::note_update(const Array& nodes, const Array& sources) {
  const std::vector<int64_t> targets = host_ids(nodes);
  std::vector<Origin> origins;
  for (const int64_t source : host_ids(sources)) origins.push_back(origin_of(source));
  for (size_t i = 0; i < targets.size(); ++i) origins_[targets[i]] = {origins[i].row, origins[i].updates + 1};
}

Verifier::Origin Verifier::origin_of(int64_t node) const {
  const auto found = origins_.find(node);
  return found != origins_.end() ? found->second : Origin{node};
}

void Verifier::check_block(const Graph& block, std::span<const int64_t> nodes, int64_t fanout) const {
  const std::span<const int64_t> indptr = block.indptr().values<int64_t>();
  const std::span<const int64_t> graph_indptr = graph_.indptr().values<int64_t>();
  const IdSpan sources = id_span(block.indices());
  const IdSpan neighbours = id_span(graph_.indices());
  std::vector<int64_t> unmatched;
  for (int64_t i = 0; i < block.num_nodes(); ++i) {
    const int64_t node = nodes[i];
    const int64_t degree = graph_indptr[node + 1] - graph_indptr[node];
    const int64_t expected = fanout < 0 ? degree : std::min(degree, fanout);
    if (indptr[i + 1] - indptr[i] != expected)
      mismatch("node {} has {} sampled edges, not {}", node, indptr[i + 1] - indptr[i], expected);
    unmatched.clear();
    for (int64_t edge = indptr[i]; edge < indptr[i + 1]; ++edge) {
      if (!in_range(sources[edge], std::ssize(nodes))) mismatch("a block has the source {}", sources[edge]);
      unmatched.push_back(nodes[sources[edge]]);
    }
    // Each edge of the graph accounts for one sampled edge at most.
    std::ranges::sort(unmatched);
    for (int64_t edge = graph_indptr[node]; edge < graph_indptr[node + 1] && !unmatched.empty(); ++edge) {
      const auto found = std::ranges::lower_bound(unmatched, neighbours[edge]);
      if (found != unmatched.end() && *found == neighbours[edge]) unmatched.erase(found);
    }
    if (!unmatched.empty())
      mismatch("the edge {} -> {} was sampled more often than the graph has it", unmatched[0], node);
  }
}

void Verifier::check_labels(const Batch& batch, std::span<const int64_t> seeds) const {
  if (!labels_) return;
  const Array labels = batch.labels.to(Placement::cpu());
  if (labels.shape()[0] != std::ssize(seeds))
    mismatch("there are {} labels for {} seeds", labels.shape()[0], seeds.size());
  for (int64_t i = 0; i < std::ssize(seeds); ++i) {
    if (std::memcmp(rows_of(labels)[i], rows_of(*labels_)[seeds[i]], row_bytes_of(labels)) != 0) {
      mismatch("the label of node {} is not the file's", seeds[i]);
    }
  }
}

Array Verifier::read_rows(std::span<const int64_t> nodes) const {
  const RowFormat& format = table_.format();
  Array rows = Array::empty(with_rows(std::ssize(nodes), format.row_shape), format.dtype);
  const Array codes = format.stored_rows(1);
  for (int64_t i = 0; i < std::ssize(nodes); ++i) {
    if (!in_range(nodes[i], graph_.num_nodes())) mismatch("there is no node {}", nodes[i]);
    const Origin origin = origin_of(nodes[i]);
    table_.read(origin.row, 1, format.is_quantized() ? elements<std::byte>(codes) : rows_of(rows)[i]);
    for (int64_t update = 0; format.is_quantized() && update <= origin.updates; ++update) {
      if (update > 0) encode_rows(slice(rows, i, i + 1), format.codec, rows_of(codes), nodes[i]);
      decode(elements<uint8_t>(codes), format, reinterpret_cast<float*>(rows_of(rows)[i]));
    }
  }
  return rows;
}

}  // namespace featcache::tools
