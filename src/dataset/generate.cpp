#include "dataset/generate.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/threads.h"
#include "dataset/dataset_writer.h"
#include "formats/npy.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "runtime/float_arrays.h"
#include "runtime/ids.h"
#include "sampling/shuffle.h"

namespace featcache {
namespace {

constexpr int64_t kValuesPerTask = int64_t{1} << 16;

/// The independent random sequences of one dataset.
enum class Part { kRanks, kEdges, kFeatures, kLabels, kTrain };

uint64_t key_of(const GenerateOptions& options, Part part) {
  return random_word(mix(options.seed), static_cast<uint64_t>(part));
}

double uniform(uint64_t word) { return static_cast<double>(word >> 11) * 0x1p-53; }

template <class Id>
Array shuffled_nodes(int64_t nodes, uint64_t key) {
  Array order = all_ids(nodes, dtype_of<Id>());
  shuffle(std::span(elements<Id>(order), nodes), key);
  return order;
}

/// Both ends of an edge are drawn by rank, such that the top 1% of the nodes get 27% of them.
template <class Id>
Graph power_law_graph(const GenerateOptions& options, int64_t edges) {
  constexpr double kExponent = 3.52;
  const Array by_rank = shuffled_nodes<Id>(options.nodes, key_of(options, Part::kRanks));
  const Array ends = Array::empty({2 * edges}, dtype_of<Id>());
  const uint64_t key = key_of(options, Part::kEdges);
  parallel_for(2 * edges, kValuesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto rank =
          static_cast<int64_t>(std::pow(uniform(random_word(key, i)), kExponent) * static_cast<double>(options.nodes));
      elements<Id>(ends)[i] = elements<Id>(by_rank)[std::min(rank, options.nodes - 1)];
    }
  });
  return unnumbered_graph(slice(ends, 0, edges), slice(ends, edges, 2 * edges), options.nodes);
}

/// Lets store(word, address) make each element from a random word, a chunk at a time.
template <class Store>
void write_random(const std::filesystem::path& path, const Shape& shape, DType dtype, uint64_t key, const Store& store,
                  const std::function<void(int64_t, int64_t)>& progress = {}) {
  constexpr int64_t kChunk = int64_t{1} << 20;
  const int64_t count = byte_size(shape, dtype) / dtype.bytes;
  const File file = create_npy(path, shape, dtype);
  const Array chunk = Array::empty({kChunk}, dtype);
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t size = std::min(kChunk, count - first);
    parallel_for(size, kValuesPerTask, [&, to = elements<std::byte>(chunk)](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) store(random_word(key, first + i), to + i * dtype.bytes);
    });
    file.append(chunk.data(), size * dtype.bytes);
    if (progress) progress(first + size, count);
  }
  file.sync();
}

void require_between(int64_t value, int64_t least, int64_t most, const char* what) {
  if (value < least || value > most)
    fail<ValueError>("the number of {} is {}, but must be {} to {}", what, value, least, most);
}

}  // namespace

void write_random_features(const std::filesystem::path& path, const Shape& shape, DType dtype, uint64_t key,
                           const std::function<void(int64_t, int64_t)>& progress) {
  const auto store = [type = float_type(dtype, "the features")](uint64_t word, std::byte* to) {
    FloatTable{to, 0, type}.store(0, 0, 2 * uniform(word) - 1);
  };
  write_random(path, shape, dtype, key, store, progress);
}

void generate_dataset(const std::filesystem::path& folder, const GenerateOptions& options) {
  constexpr int64_t kMost = int64_t{1} << 48;
  require_between(options.nodes, 1, kMost, "nodes");
  const int64_t edges = options.edges.value_or(20 * options.nodes);
  const int64_t train_nodes = options.train_nodes.value_or(ceil_div(options.nodes, 10));
  require_between(edges, 0, kMost, "edges");
  require_between(options.width, 1, kMost, "features per node");
  require_between(options.classes, 1, kMost, "classes");
  require_between(train_nodes, 0, options.nodes, "training nodes");

  DatasetWriter writer(folder, options.replace);
  writer.require_space(byte_size({options.nodes, options.width + 4}, kFloat32));
  with_id_type(options.nodes <= INT32_MAX ? kInt32 : kInt64, [&]<class Id>(Id) {
    writer.add_graph(power_law_graph<Id>(options, edges));
    const Array train = slice(shuffled_nodes<Id>(options.nodes, key_of(options, Part::kTrain)), 0, train_nodes);
    std::sort(elements<Id>(train), elements<Id>(train) + train_nodes);
    writer.add_array("train", train);
  });
  write_random_features(writer.add_file("features"), {options.nodes, options.width}, kFloat32,
                        key_of(options, Part::kFeatures));
  write_random(
      writer.add_file("labels"), {options.nodes}, kInt64, key_of(options, Part::kLabels),
      [&](uint64_t word, std::byte* to) { *reinterpret_cast<uint64_t*>(to) = scale_to(word, options.classes); });
  writer.commit();
}

}  // namespace featcache
