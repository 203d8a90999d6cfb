// Work is divided along the merge path, the sequence in which each node is followed by its edges. A group of threads
// takes a tile of the columns, and the chunks (see chunks.h) that start within its share of that path. So every group
// has about as much to do, whether it gets many small nodes or a piece of a hub. It reads their edges as one stream,
// with several rows in flight, and stores a result whenever the stream leaves a node.
#include <string>

#include "featcache/error.h"
#include "ops/spmm_tile.cuh"
#include "runtime/launch.cuh"
#include "runtime/tuning.h"

namespace featcache {
namespace {

/// A group finds the rows of this many edges per thread at once. It is also the most nodes per thread in a share.
constexpr int kStagedPerThread = 4;

struct Division {
  int group_bits;
  uint32_t tiles_per_row = 0;
  int64_t shares = 0;
  /// A share's length on the merge path, at most that of a chunk. Without `first_nodes`, its number of nodes.
  int share_length = 0;
  /// For each share and one more, the first node that starts in it or later. Null if all nodes are short.
  int64_t* first_nodes = nullptr;

  Chunks chunks;
  /// A row for each slot of level 0. A part of a higher level takes the place of its first chunk.
  void* part_sums = nullptr;
  void* part_winners = nullptr;
  /// For each slot and tile, a byte per level: how many of the parts that merge into that slot are stored.
  unsigned long long* arrivals = nullptr;
  int64_t num_arrivals = 0;
};

/// Each node writes itself as the first of the shares that start after the node before it.
__global__ void divide_kernel(Groups nodes, Division division) {
  for (int64_t i = cuda::thread_index(); i < division.num_arrivals; i += cuda::thread_count()) division.arrivals[i] = 0;
  const int lane = cuda::warp_lane();
  const int64_t node = cuda::thread_index();
  const auto share_after = [&](int64_t v) { return (nodes.offsets[v] + v) / division.share_length + 1; };
  int64_t begin = 0;
  int64_t end = 0;
  if (node <= nodes.count) {
    begin = node > 0 ? share_after(node - 1) : 0;
    end = node < nodes.count ? share_after(node) : division.shares + 1;
  }
  if (begin < end) division.first_nodes[begin++] = node;
  // The whole warp writes the many shares of a hub.
  for (unsigned lanes = __ballot_sync(cuda::kAllLanes, begin < end); lanes != 0; lanes &= lanes - 1) {
    const int owner = __ffs(static_cast<int>(lanes)) - 1;
    const int64_t stop = __shfl_sync(cuda::kAllLanes, end, owner);
    for (int64_t share = __shfl_sync(cuda::kAllLanes, begin, owner) + lane; share < stop; share += cuda::kWarpSize)
      division.first_nodes[share] = node - lane + owner;
  }
}

/// What the groups of a block have found of their next edges and nodes. A group's entries are adjacent.
template <class Sum, bool kMasked>
struct Staging {
  static constexpr int kEntries = cuda::kBlockSize * kStagedPerThread;

  const std::byte* rows[kEntries];
  /// With several heads it is only the sign.
  Sum weights[kEntries];
  /// Where each of the share's nodes ends, counted from the first edge of the first.
  int32_t node_ends[kEntries];
  const std::byte* masks[kMasked ? kEntries : 1];
  Winner<Sum> edge_ids[kMasked ? kEntries : 1];
};

/// One thread's part in one share.
template <class Element, int kCount, TileFold kFold>
class ShareReducer {
 public:
  using Result = Tile<Element, kCount, kFold>;
  using Sum = typename Result::Sum;
  using Packed = typename Result::Packed;
  using Sums = typename Result::Sums;
  using Winners = typename Result::Winners;
  static constexpr bool kMasked = kFold == TileFold::kMaskedSum;
  /// As many as fit the registers. Winners take as many as values do, and 16-bit values take more as they are widened.
  static constexpr int kRowsInFlight = kMasked ? 4 : sizeof(Sums) > 16 ? 6 : 8;
  static constexpr int kPartsInFlight = Result::kExtreme || sizeof(Sums) > 16 ? 4 : 8;

  __device__ ShareReducer(const SpmmProblem& problem, const Division& division, Staging<Sum, kMasked>& staging,
                          const cuda::RowGroup& group, uint32_t tile)
      : problem_(problem),
        division_(division),
        staging_(staging),
        group_(group),
        entries_((static_cast<int>(threadIdx.x) - group.lane) * kStagedPerThread),
        word_(tile * group.size + group.lane),
        has_word_(int64_t{word_} * kCount < problem.width) {}

  __device__ void reduce(int64_t share) {
    const Adjacency& graph = problem_.graph;
    const bool on_path = division_.first_nodes != nullptr;
    const int64_t share_start = share * division_.share_length;
    const int64_t first = on_path ? division_.first_nodes[share] : share_start;
    const int64_t after =
        on_path ? division_.first_nodes[share + 1] : min(share_start + division_.share_length, graph.nodes.count);
    const auto nodes = static_cast<int>(after - first);
    const int64_t before_first = graph.begin(max(first - 1, int64_t{0}));
    const int64_t begin = graph.begin(first);
    const int64_t last_begin = graph.begin(max(after - 1, first));
    const int64_t end = graph.begin(after);
    stage_node_ends(first, nodes, begin);

    // No share is longer than a chunk. So it has at most one later chunk of the node before, and only the last of its
    // own nodes can have several chunks.
    const int64_t chunk = division_.chunks.length(0);
    const int64_t later_chunk = before_first + ((share_start - (first - 1) - before_first + chunk - 1) & -chunk);
    const bool has_later_chunk =
        on_path && first > 0 && later_chunk < begin && later_chunk + first - 1 < share_start + division_.share_length;
    const bool last_is_long = end - last_begin > chunk;

    // The later chunk comes first, and the share's own edges follow it without a gap. So one position and two counts
    // describe both, which leaves the registers to the rows in flight.
    int64_t from = has_later_chunk ? later_chunk : begin;
    const auto own_edges = static_cast<int>((last_is_long ? last_begin + chunk : end) - begin);
    int edges = has_later_chunk ? static_cast<int>(min(chunk, begin - later_chunk)) : own_edges;
#pragma unroll 1
    for (int step = has_later_chunk ? 0 : 1; step < (nodes > 0 ? 2 : 1); ++step) {
      const bool later = step == 0;
      take_edges(from, edges, first, later ? 0 : nodes - (last_is_long ? 1 : 0));
      if (later || last_is_long) finish_chunk(first - 1 + (later ? 0 : nodes), later ? from : from + edges - chunk);
      from += edges;
      edges = own_edges;
    }
  }

 private:
  /// This thread's entry number `k` among its group's.
  [[nodiscard]] __device__ int own_entry(int k) const { return k * group_.size + group_.lane; }

  /// The end of a long node may not fit 32 bits, and is not used.
  __device__ void stage_node_ends(int64_t first, int nodes, int64_t first_edge) {
    const auto* low_halves = reinterpret_cast<const uint32_t*>(problem_.graph.nodes.offsets + first + 1);
    uint32_t ends[kStagedPerThread] = {};
#pragma unroll
    for (int k = 0; k < kStagedPerThread; ++k) {
      if (own_entry(k) < nodes) ends[k] = low_halves[2 * own_entry(k)];
    }
#pragma unroll
    for (int k = 0; k < kStagedPerThread; ++k)
      staging_.node_ends[entries_ + own_entry(k)] = static_cast<int32_t>(ends[k] - static_cast<uint32_t>(first_edge));
    __syncwarp(group_.mask);
  }

  /// Calls visit(k) for each of this thread's entries below `count`. A choice among loads is made outside such a loop,
  /// so that its loads are in flight together.
  template <class Visit>
  __device__ void for_own_entries(int count, const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < kStagedPerThread; ++k) {
      if (own_entry(k) < count) visit(k);
    }
  }

  __device__ void load_ids(const IdSpan& ids, int64_t begin, int count, int64_t (&loaded)[kStagedPerThread]) const {
    const auto address = [&](int k) { return ids.data + (begin + own_entry(k)) * ids.stride; };
    if (ids.data == nullptr) {
      for_own_entries(count, [&](int k) { loaded[k] = begin + own_entry(k); });
    } else if (ids.wide) {
      for_own_entries(count, [&](int k) { loaded[k] = __ldg(reinterpret_cast<const int64_t*>(address(k))); });
    } else {
      for_own_entries(count, [&](int k) { loaded[k] = __ldg(reinterpret_cast<const uint32_t*>(address(k))); });
    }
  }

  __device__ void stage_edges(int64_t begin, int count) {
    Sum weights[kStagedPerThread] = {1, 1, 1, 1};
    if (problem_.weights != nullptr && problem_.heads == 1)
      for_own_entries(count,
                      [&](int k) { weights[k] = static_cast<const Sum*>(problem_.weights)[begin + own_entry(k)]; });
    int64_t sources[kStagedPerThread] = {};
    int64_t edge_ids[kStagedPerThread] = {};
    load_ids(problem_.graph.indices, begin, count, sources);
    if (kMasked) load_ids(problem_.graph.edge_ids, begin, count, edge_ids);

    const std::byte* rows[kStagedPerThread] = {};
    if (problem_.rows.addresses != nullptr) {
      for_own_entries(count, [&](int k) { rows[k] = problem_.rows.addresses[sources[k]]; });
    } else {
      for_own_entries(count, [&](int k) { rows[k] = problem_.rows.base + sources[k] * problem_.rows.stride; });
    }
    if (kFold == TileFold::kSum && problem_.mean_offsets != nullptr) {
      for_own_entries(count, [&](int k) {
        const int64_t* range = problem_.mean_offsets + sources[k];
        weights[k] = static_cast<Sum>(1 / static_cast<double>(range[1] - range[0]));  // As the CPU rounds it.
      });
    }
    for_own_entries(count, [&](int k) {
      const int entry = entries_ + own_entry(k);
      staging_.rows[entry] = rows[k];
      staging_.weights[entry] = Result::kExtreme && problem_.reduce == Reduce::kMin ? -weights[k] : weights[k];
      if constexpr (kMasked) {
        staging_.masks[entry] =
            static_cast<const std::byte*>(problem_.mask) + sources[k] * problem_.width * sizeof(Sum);
        staging_.edge_ids[entry] = static_cast<Winner<Sum>>(edge_ids[k]);
      }
    });
    __syncwarp(group_.mask);
  }

  /// Reduces `count` edges from `begin` on. They start with those of `whole_nodes` nodes, whose results are stored, and
  /// the result of the rest is left in `result_`.
  __device__ void take_edges(int64_t begin, int count, int64_t first_node, int whole_nodes) {
    int node = 0;
    int node_begin = 0;
    int node_end = whole_nodes > 0 ? staging_.node_ends[entries_] : -1;
    const auto finish_nodes_at = [&](int edge) {
#pragma unroll 1
      while (node_end == edge) {
        if (has_word_) result_.store(problem_, first_node + node, word_, node_end - node_begin);
        result_.reset(begin + edge);
        node_begin = edge;
        node_end = ++node < whole_nodes ? staging_.node_ends[entries_ + node] : -1;
      }
    };
    const Sum* head_weights = nullptr;
    if (problem_.heads > 1 && has_word_) {
      const int64_t head = int64_t{word_} * kCount / (problem_.width / problem_.heads);
      head_weights = static_cast<const Sum*>(problem_.weights) + begin * problem_.heads + head;
    }

    result_.reset(begin);
    finish_nodes_at(0);
#pragma unroll 1
    for (int staged = 0; staged < count; staged += kStagedPerThread * group_.size) {
      const int edges = min(count - staged, kStagedPerThread * group_.size);
      stage_edges(begin + staged, edges);
#pragma unroll 1
      for (int at = 0; at < (has_word_ ? edges : 0); at += kRowsInFlight) {
        const int entry = entries_ + at;
        Packed values[kRowsInFlight] = {};
        Winners masks[kMasked ? kRowsInFlight : 1] = {};
#pragma unroll
        for (int k = 0; k < kRowsInFlight; ++k) {
          if (at + k >= edges) break;
          values[k] = Packed::load(staging_.rows[entry + k], word_);
          if constexpr (kMasked)
            masks[k] = load_global(reinterpret_cast<const Winners*>(staging_.masks[entry + k]) + word_);
        }
#pragma unroll
        for (int k = 0; k < kRowsInFlight; ++k) {
          if (at + k >= edges) break;
          const int edge = staged + at + k;
          Sum weight = staging_.weights[entry + k];
          if (head_weights != nullptr) weight *= __ldg(head_weights + edge * problem_.heads);
          const auto id = kMasked ? staging_.edge_ids[kMasked ? entry + k : 0] : static_cast<Winner<Sum>>(begin + edge);
          result_.take_edge(weight, values[k], id, masks[kMasked ? k : 0]);
          finish_nodes_at(edge + 1);
        }
      }
      __syncwarp(group_.mask);
    }
  }

  /// This thread's word of a slot in `part_sums` or `part_winners`.
  template <class Value>
  __device__ Value* in_slot(void* table, int64_t slot) const {
    return static_cast<Value*>(table) + slot * (problem_.width / kCount) + word_;
  }

  /// `result_` holds one chunk of a node that has several. The group that stores the last of the parts of a merge does
  /// that merge, and goes on to the next level with its result. So nobody waits, and the order is fixed all the same.
  __device__ void finish_chunk(int64_t node, int64_t part_begin) {
    const Chunks& chunks = division_.chunks;
    const int64_t node_begin = problem_.graph.begin(node);
    const int64_t node_end = problem_.graph.end(node);
#pragma unroll 1
    for (int level = 0; chunks.length(level) < node_end - node_begin; ++level) {
      if (const int64_t slot = chunks.slot(0, node_begin, part_begin); has_word_) {
        *in_slot<Sums>(division_.part_sums, slot) = result_.sums;
        if (Result::kExtreme) *in_slot<Winners>(division_.part_winners, slot) = result_.winners;
      }
      part_begin = node_begin + ((part_begin - node_begin) & -chunks.length(level + 1));
      const int64_t merged_edges = min(node_end - part_begin, chunks.length(level + 1));
      const auto parts = static_cast<int>((merged_edges - 1) >> chunks.bits(level)) + 1;
      if (count_arrival(chunks.slot(0, node_begin, part_begin), level) < parts) return;
      if (has_word_) merge_parts(node_begin, part_begin, level, parts);
    }
    if (has_word_) result_.store(problem_, node, word_, node_end - node_begin);
  }

  /// Returns how many parts have arrived, this one included. Their results are visible afterwards.
  __device__ int count_arrival(int64_t slot, int level) const {
    __threadfence();
    __syncwarp(group_.mask);
    unsigned long long* counters =
        division_.arrivals + slot * division_.tiles_per_row + (word_ >> division_.group_bits);
    const int before = group_.lane == 0 ? static_cast<uint8_t>(atomicAdd(counters, 1ULL << 8 * level) >> 8 * level) : 0;
    const int arrived = __shfl_sync(group_.mask, before, 0, group_.size) + 1;
    __threadfence();
    return arrived;
  }

  __device__ void merge_parts(int64_t node_begin, int64_t begin, int level, int parts) {
    const Chunks& chunks = division_.chunks;
    result_.reset(begin);
#pragma unroll 1
    for (int first = 0; first < parts; first += kPartsInFlight) {
      Sums sums[kPartsInFlight] = {};
      Winners winners[Result::kExtreme ? kPartsInFlight : 1] = {};
#pragma unroll
      for (int k = 0; k < kPartsInFlight; ++k) {
        if (first + k >= parts) break;
        const int64_t slot = chunks.slot(0, node_begin, begin + (first + k) * chunks.length(level));
        sums[k] = load_from_l2(in_slot<Sums>(division_.part_sums, slot));
        if constexpr (Result::kExtreme) winners[k] = load_from_l2(in_slot<Winners>(division_.part_winners, slot));
      }
#pragma unroll
      for (int k = 0; k < kPartsInFlight; ++k) {
        if (first + k < parts) result_.take_part(sums[k], winners[Result::kExtreme ? k : 0]);
      }
    }
  }

  const SpmmProblem& problem_;
  const Division& division_;
  Staging<Sum, kMasked>& staging_;
  const cuda::RowGroup& group_;
  /// The first of the group's entries in `staging_`.
  int entries_;
  /// A thread past the end of the row only helps its group to find rows.
  uint32_t word_;
  bool has_word_;
  Result result_;
};

/// Three blocks on a multiprocessor leave a thread too few registers for anything but a plain sum of one or two floats.
/// With longer words, two blocks have more bytes in flight than three have with those.
template <class Element, int kCount, TileFold kFold>
constexpr int kBlocksPerMultiprocessor = sizeof(Element) == 4 && kCount <= 2 && kFold == TileFold::kSum ? 3 : 2;

template <class Element, int kCount, TileFold kFold>
__global__ void __launch_bounds__(cuda::kBlockSize, (kBlocksPerMultiprocessor<Element, kCount, kFold>))
    spmm_kernel(SpmmProblem problem, Division division) {
  __shared__ Staging<SumOf<Element>, kFold == TileFold::kMaskedSum> staging;
  const cuda::RowGroup group(division.group_bits);
  const int64_t share = division.tiles_per_row == 1 ? group.index : group.index / division.tiles_per_row;
  if (share >= division.shares) return;
  const auto tile = static_cast<uint32_t>(group.index - share * division.tiles_per_row);
  ShareReducer<Element, kCount, kFold>(problem, division, staging, group, tile).reduce(share);
}

using SpmmKernel = void (*)(SpmmProblem, Division);

/// For a kernel that divides rows into `words` words.
void launch_product(const Operation& op, const SpmmProblem& problem, SpmmKernel kernel, int64_t words) {
  // A small product is bound by the time that one group takes, so it gets shorter shares, until they fill the device.
  constexpr int64_t kShortestShare = 8;
  constexpr int64_t kThreadsPerMultiprocessor = 1024;
  const Adjacency& graph = problem.graph;
  const int64_t path = graph.edges() + graph.nodes.count;
  Division division{.group_bits = cuda::row_group_bits(words), .chunks = Chunks::for_spmm(graph.edges())};
  const int64_t group_size = int64_t{1} << division.group_bits;
  const int64_t tiles = ceil_div(words, group_size);
  division.tiles_per_row = static_cast<uint32_t>(tiles);
  const int64_t filling = path * tiles * group_size / (kThreadsPerMultiprocessor * cuda::multiprocessors());
  const int64_t length =
      std::min({std::max(filling, kShortestShare), int64_t{tuning().spmm_share}, kStagedPerThread * group_size});

  // Equal numbers of nodes need no plan. They are as good if no share of them can be much longer than the others.
  const int64_t nodes_per_share = std::max<int64_t>(length * graph.nodes.count / path, 1);
  const bool even = graph.degree_bound * nodes_per_share <= division.chunks.length(0);
  division.share_length = static_cast<int>(even ? nodes_per_share : length);
  division.shares = ceil_div(even ? graph.nodes.count : path, division.share_length);
  const int64_t threads = division.shares * tiles * group_size;
  if (words > UINT32_MAX || ceil_div(threads, cuda::kBlockSize) > cuda::kMaxBlocks) {
    throw ValueError(std::to_string(graph.edges()) + " edges with rows of " + std::to_string(problem.width) +
                     " values are too many for one product on a GPU");
  }

  Array scratch;
  if (!even) {
    const int64_t slots = division.chunks.slots(0, graph);
    division.num_arrivals = slots * tiles;
    const int64_t counters = round_up(division.shares + 1 + division.num_arrivals, 32);
    const int64_t part_bytes = round_up(slots * problem.width * size_of(sum_type(problem.type)), 256);
    scratch = op.scratch({counters * 8 + part_bytes * (problem.is_extreme() ? 2 : 1)}, kUInt8);
    division.first_nodes = elements<int64_t>(scratch);
    division.arrivals = elements<unsigned long long>(scratch) + division.shares + 1;
    division.part_sums = division.first_nodes + counters;
    division.part_winners = static_cast<std::byte*>(division.part_sums) + part_bytes;
    // A thread for each node and one more, and enough of them to clear the arrivals quickly.
    cuda::launch_at_most(cuda::kMaxBlocks, divide_kernel, std::max(graph.nodes.count + 1, division.num_arrivals / 4),
                         op.stream(), graph.nodes, division);
  }
  cuda::launch_at_most(cuda::kMaxBlocks, kernel, threads, op.stream(), problem, division);
}

/// Returns false, with nothing done, unless rows divide into words of kCount elements.
template <class Element, int kCount, TileFold kFold>
bool try_words_of(const Operation& op, const SpmmProblem& problem) {
  if (problem.width / problem.heads % kCount != 0 || !fits_words(problem.rows, sizeof(Element), kCount) ||
      !fits_words(problem.out, problem.wide_out ? sizeof(SumOf<Element>) : sizeof(ResultOf<Element>), kCount)) {
    return false;
  }
  launch_product(op, problem, spmm_kernel<Element, kCount, kFold>, problem.width / kCount);
  return true;
}

/// Tries each word size in turn.
template <class Element, TileFold kFold, int... kCounts>
void launch_widest(const Operation& op, const SpmmProblem& problem) {
  static_cast<void>((try_words_of<Element, kCounts, kFold>(op, problem) || ...));
}

}  // namespace

void spmm_cuda(const Operation& op, const SpmmProblem& problem) {
  if (problem.codec != Codec::kNone) {
    // With 8 codes to a thread, a warp reads two rows of 128 at once, and their sums still fit the registers.
    return with_code(problem.codec, [&]<class Element>(Element) {
      problem.is_extreme() ? launch_widest<Element, TileFold::kExtreme, 4, 1>(op, problem)
                           : launch_widest<Element, TileFold::kSum, 8, 4, 1>(op, problem);
    });
  }
  with_device_element(problem.type, [&]<class Element>(Element*) {
    // Winners take as many registers as sums do, so those folds have shorter words.
    constexpr int kWithWinners = 16 / sizeof(SumOf<Element>);
    if (problem.is_extreme()) {
      launch_widest<Element, TileFold::kExtreme, kWithWinners, 1>(op, problem);
    } else if (problem.mask != nullptr) {
      launch_widest<Element, TileFold::kMaskedSum, kWithWinners, 1>(op, problem);
    } else {
      launch_widest<Element, TileFold::kSum, 16 / sizeof(Element), 2, 1>(op, problem);
    }
  });
}

}  // namespace featcache
