// The result is made a *block* of nodes at a time, whose sums fill most of the memory. For each block the table is read
// once, in order, a *stretch* of rows at a time, and only the rows that the block needs. The edges from a stretch to
// the block are a small graph, which the usual SpMM kernel reduces. Its results are merged into the block's sums.
#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/limits.h"
#include "base/progress.h"
#include "featcache/out_of_core.h"
#include "graph/graph_access.h"
#include "io/mapped_file.h"
#include "ops/aggregation.h"
#include "passes/edges_by_source.h"
#include "passes/table_pass.h"
#include "storage/new_table_file.h"

namespace featcache {
namespace {

int floor_log2(int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(value, 1)))) - 1;
}

/// How the memory is shared out. What the block's sums leave is divided into sixteenths: up to eight for two stretches,
/// one each for the marks of wanted rows, a slice of edges and a merge's results, and the rest for the disk's staging
/// and the pool's idle blocks.
struct MemoryPlan {
  MemoryPlan(int64_t memory, const Graph& graph, int64_t row_bytes, int64_t sum_bytes, int64_t weight_bytes) {
    constexpr int64_t kMostBesideSums = int64_t{128} << 20;
    // The results of a merge should stay in the CPU's caches.
    constexpr int64_t kMostMergedBytes = int64_t{1} << 20;
    const int64_t sixteenth = std::min(memory / 4, kMostBesideSums) / 16;
    const int64_t most_nodes =
        std::clamp<int64_t>((memory - 16 * sixteenth) / std::max<int64_t>(sum_bytes, 1), 1, INT32_MAX);
    blocks = ceil_div(graph.num_nodes(), most_nodes);
    block_nodes = ceil_div(graph.num_nodes(), std::max<int64_t>(blocks, 1));
    room_bytes = std::max({block_nodes * sum_bytes, EdgesBySource::kLongestRecordBytes,
                           std::min(memory - 16 * sixteenth, graph.num_edges() * EdgesBySource::kLongestRecordBytes)});
    merged_nodes = std::max<int64_t>(std::min(sixteenth, kMostMergedBytes) / (sum_bytes + 12), 1);
    edges.stretch_bits = floor_log2(4 * sixteenth / (row_bytes + allowance::kBookkeepingPerRow));
    edges.group_bits = std::min(floor_log2(graph.num_sources() / (4 * sixteenth + 1)), edges.stretch_bits);
    edges.with_positions = weight_bytes > 0;
    edges.slice_edges = ceil_div(sixteenth + 1, EdgesBySource::kLongestRecordBytes + weight_bytes);
  }

  int64_t blocks;
  int64_t block_nodes;
  /// For a block's sums, and before them for sorting its edges.
  int64_t room_bytes;
  int64_t merged_nodes;
  EdgesBySource::Layout edges;
};

/// The results of a block of nodes so far. A mean is kept as its sum.
template <class Sum>
class BlockSums {
 public:
  BlockSums(const WorkingMemory& room, int64_t nodes, int64_t width, Reduce reduce)
      : sums_(reinterpret_cast<Sum*>(room.data())), width_(width), reduce_(reduce) {
    constexpr Sum kInfinity = std::numeric_limits<Sum>::infinity();
    const Sum start = reduce == Reduce::kMax ? -kInfinity : reduce == Reduce::kMin ? kInfinity : 0;
    parallel_for(nodes * width, kElementsPerTask,
                 [&](int64_t begin, int64_t end) { std::fill(sums_ + begin, sums_ + end, start); });
  }

  /// The nodes are distinct, and `results` has a packed row for each.
  void merge(std::span<const uint32_t> nodes, const Sum* results) {
    constexpr int64_t kNodesAhead = 4;
    parallel_for(std::ssize(nodes), kElementsPerTask / width_, [&](int64_t begin, int64_t end) {
      const int64_t prefetched = std::min<int64_t>(width_, 512 / sizeof(Sum));
      for (int64_t i = begin; i < end; ++i) {
        const Sum* ahead = row(nodes[std::min(i + kNodesAhead, end - 1)]);
        for (int64_t at = 0; at < prefetched; at += 64 / sizeof(Sum)) __builtin_prefetch(ahead + at, 1);
        merge_row(results + i * width_, row(nodes[i]));
      }
    });
  }

  /// Turns the sums into packed results of that type, in the same memory.
  void finish(const Adjacency& graph, int64_t first_node, int64_t nodes, FloatType type) {
    parallel_for(nodes, kElementsPerTask / width_, [&](int64_t begin, int64_t end) {
      for (int64_t node = begin; node < end; ++node) {
        const int64_t degree = graph.degree(first_node + node);
        if (degree == 0) std::fill_n(row(node), width_, 0);
        if (degree <= 1 || reduce_ != Reduce::kMean) continue;
        for (Sum& sum : std::span(row(node), width_)) sum /= static_cast<Sum>(degree);
      }
    });
    if (size_of(type) == sizeof(Sum)) return;
    // Each narrow element overwrites only sums that have been read.
    auto* bytes = reinterpret_cast<std::byte*>(sums_);
    for (int64_t i = 0; i < nodes * width_; ++i) {
      const auto sum = static_cast<float>(sums_[i]);
      const uint16_t half = type == FloatType::kFloat16 ? to_float16(sum) : to_bfloat16(sum);
      std::memcpy(bytes + i * sizeof half, &half, sizeof half);
    }
  }

 private:
  static constexpr int64_t kElementsPerTask = int64_t{1} << 15;

  [[nodiscard]] Sum* row(int64_t node) const { return sums_ + node * width_; }

  void merge_row(const Sum* __restrict later, Sum* __restrict sums) const {
    const int64_t width = width_;
    if (!needs_winners(reduce_)) {
      for (int64_t i = 0; i < width; ++i) sums[i] += later[i];
      return;
    }
    const Sum sign = reduce_ == Reduce::kMin ? -1 : 1;
    for (int64_t i = 0; i < width; ++i) sums[i] = beats(sign * later[i], sign * sums[i]) ? later[i] : sums[i];
  }

  Sum* sums_;
  int64_t width_;
  Reduce reduce_;
};

template <class Sum>
class Propagation {
 public:
  Propagation(const Operation& op, const Graph& graph, Tier& input, const EdgeWeights& weights, Reduce reduce,
              int64_t memory)
      : op_(op),
        graph_(adjacency_of(op, graph)),
        input_(input),
        format_(input.table().format()),
        type_(float_type(format_.dtype, "the rows")),
        width_(format_.width()),
        weights_(weights),
        reduce_(reduce),
        plan_(memory, graph, format_.row_bytes(), width_ * sizeof(Sum),
              weights.table.data != nullptr ? weights.heads * sizeof(Sum) : 0),
        room_(plan_.room_bytes),
        addresses_(std::min(size_t{1} << plan_.edges.stretch_bits, static_cast<size_t>(graph.num_sources()))),
        results_(Array::empty({plan_.merged_nodes, width_}, dtype_of<Sum>())) {}

  void write(NewTableFile& out) {
    for (int64_t block = 0; block < plan_.blocks && width_ > 0; ++block) {
      const int64_t first = std::min(block * plan_.block_nodes, out.num_rows());
      const int64_t nodes = std::min(plan_.block_nodes, out.num_rows() - first);
      EdgesBySource edges(graph_, first, first + nodes, plan_.edges, room_, out.scratch_file());
      BlockSums<Sum> sums(room_, nodes, width_, reduce_);
      pass_over_table(edges, sums, block);
      sums.finish(graph_, first, nodes, float_type(out.format().dtype, "the result"));
      out.write(first, nodes, room_.data());
    }
  }

 private:
  struct Stretch {
    int64_t number;
    Array ids;
    Future<RowLease> rows;
  };

  /// The first from this one on that has edges.
  std::optional<Stretch> start_reading(const EdgesBySource& edges, int64_t from) {
    const std::optional<int64_t> number = edges.stretch_from(from);
    if (!number) return std::nullopt;
    const Array ids = edges.wanted_sources(*number);
    return Stretch{*number, ids, input_.acquire_without_admitting(ids)};
  }

  void pass_over_table(EdgesBySource& edges, BlockSums<Sum>& sums, int64_t block) {
    for (std::optional<Stretch> next = start_reading(edges, 0); next;) {
      check_interrupt();
      const Stretch stretch = std::move(*next);
      next = start_reading(edges, stretch.number + 1);
      const RowLease leased = stretch.rows.wait();
      const bool on_device = leased.placement().on_device();
      const Array copy = on_device ? leased.gather().to(Placement::cpu()) : Array();
      const RowMap rows = on_device ? rows_of(copy) : rows_of(leased);
      const int64_t first_source = stretch.number << plan_.edges.stretch_bits;
      for (int64_t i = 0; const int64_t id : stretch.ids.template values<int64_t>())
        addresses_[id - first_source] = rows[i++];
      edges.take_next_stretch([&](const EdgesBySource::Slice& slice) { reduce_slice(slice, sums); });
      progress_.show("propagating", block * graph_.sources + first_source, plan_.blocks * graph_.sources);
    }
  }

  void reduce_slice(const EdgesBySource::Slice& slice, BlockSums<Sum>& sums) {
    for (int64_t begin = 0, end = 0; begin < slice.size(); begin = end) {
      nodes_.clear();
      offsets_.assign(1, 0);
      int64_t degree_bound = 0;
      while (end < slice.size() && std::ssize(nodes_) < plan_.merged_nodes) {
        nodes_.push_back(slice[end].node);
        while (end < slice.size() && slice[end].node == nodes_.back()) ++end;
        degree_bound = std::max(degree_bound, end - begin - offsets_.back());
        offsets_.push_back(end - begin);
      }
      const EdgesBySource::Slice edges = slice.part(begin, end);
      run_spmm(op_, {.graph = {.nodes = {offsets_.data(), std::ssize(nodes_), edges.size()},
                               .indices = edges.sources(),
                               .sources = std::ssize(addresses_),
                               .degree_bound = degree_bound},
                     .rows = RowMap::listed(static_cast<const void*>(addresses_.data())),
                     .type = type_,
                     .codec = format_.codec,
                     .width = width_,
                     .reduce = reduce_ == Reduce::kMean ? Reduce::kSum : reduce_,
                     .weights = list_weights(edges),
                     .heads = weights_.heads,
                     .out = rows_of(results_),
                     .wide_out = true});
      sums.merge(nodes_, elements<Sum>(results_));
    }
  }

  /// Null if there are none.
  const Sum* list_weights(const EdgesBySource::Slice& edges) {
    if (!plan_.edges.with_positions) return nullptr;
    listed_weights_.resize(edges.size() * weights_.heads);
    const IdSpan positions = edges.positions();
    for (int64_t edge = 0, at = 0; edge < edges.size(); ++edge) {
      for (int64_t head = 0; head < weights_.heads; ++head)
        listed_weights_[at++] = weights_.table.template load<Sum>(positions[edge], head);
    }
    return listed_weights_.data();
  }

  const Operation& op_;
  const Adjacency graph_;
  Tier& input_;
  const RowFormat format_;
  const FloatType type_;
  const int64_t width_;
  const EdgeWeights weights_;
  const Reduce reduce_;
  const MemoryPlan plan_;
  const WorkingMemory room_;
  Progress progress_;
  /// Of the current stretch's rows. Only those of wanted sources are valid.
  std::vector<std::byte*> addresses_;
  /// The small graph that is being reduced, and its results.
  std::vector<uint32_t> nodes_;
  std::vector<int64_t> offsets_;
  std::vector<Sum> listed_weights_;
  const Array results_;
};

}  // namespace

std::shared_ptr<Feature> propagate(const Graph& graph, const std::shared_ptr<Feature>& feature,
                                   const std::filesystem::path& file, const PropagateOptions& options, Stream stream) {
  constexpr int64_t kLeastMemory = int64_t{64} << 10;
  Tier& input = input_of_pass(feature, file, "propagate");
  if (input.num_rows() != graph.num_sources())
    fail<ValueError>("there are {} sources, but the feature has {} rows", graph.num_sources(), input.num_rows());
  const Reduce reduce = checked_reduce(options.reduce);
  const FloatType type = float_type(input.dtype(), "the rows");
  const DType dtype = options.dtype.value_or(input.dtype());
  require_same_or_wide(dtype, "the result", type, "the rows");
  const int64_t memory = options.memory.bytes(byte_size(with_rows(graph.num_nodes(), input.row_shape()), dtype));
  if (memory < kLeastMemory)
    fail<ValueError>("the memory is {} bytes, but must be at least {} KiB", memory, kLeastMemory >> 10);
  require_host_memory(
      std::min(memory, byte_size(with_rows(graph.num_nodes(), input.row_shape()), dtype_of(sum_type(type)))),
      "propagate in");

  const Graph host_graph = graph.placement().on_device() ? graph.to(Placement::cpu(), stream) : graph;
  std::optional<Array> weights = options.weights;
  if (weights && weights->placement().on_device()) weights = weights->to(Placement::cpu(), stream);
  const Operation op("propagate", Placement::cpu(), "it runs", {});
  const EdgeWeights checked =
      weights ? checked_weights(op, adjacency_of(op, host_graph), *weights, input.row_shape()) : EdgeWeights();

  NewTableFile out(file, graph.num_nodes(), {input.row_shape(), dtype});
  with_sum_type(type,
                [&]<class Sum>(Sum) { Propagation<Sum>(op, host_graph, input, checked, reduce, memory).write(out); });
  require_unchanged(host_graph);
  if (weights) require_unchanged(*weights);
  out.publish();
  return DiskFeature::open(out.path());
}

}  // namespace featcache
