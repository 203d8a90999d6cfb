#include <algorithm>
#include <limits>
#include <ranges>
#include <vector>

#include "base/threads.h"
#include "ops/spmm_kernels.h"
#include "runtime/float_arrays.h"

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/spmm_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/lanes-inl.h"
#include "ops/spmm_narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {

enum class Fold { kSum, kWeightedSum, kMaskedSum, kExtreme };

/// Rows are prefetched this many edges ahead. Quantised ones have fewer cache lines each, so more are needed in flight.
constexpr int64_t kMostAhead = 16;
template <class Element>
constexpr int64_t kAhead = IsCode<Element> ? kMostAhead : 8;

/// Consecutive edges of one node, and where their result goes.
template <class Sum>
struct Piece {
  /// The rows of kMostAhead more edges follow its own.
  const std::byte* const* rows = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  /// If set, the result of the edges before. A minimum is carried as the maximum of the negated values.
  const Sum* carry = nullptr;
  const Winner<Sum>* carry_winners = nullptr;
  /// Either may be null.
  std::byte* out = nullptr;
  Winner<Sum>* winners = nullptr;
  bool wide_out = true;
  /// The node's degree if this is its final result, and otherwise -1.
  int64_t degree = -1;
};

/// kVectors results stay in registers while all edges go by.
template <class Element, Fold kFold, int kVectors, class Tag, class Sum = SumOf<Element>>
HWY_INLINE void fold_tile(Tag tag, const SpmmProblem& problem, const Piece<Sum>& piece, int64_t head, int64_t column) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr bool kExtreme = kFold == Fold::kExtreme;
  const hn::RebindToUnsigned<Tag> id_tag;
  const Sum sign = kExtreme && problem.reduce == Reduce::kMin ? -1 : 1;
  const auto start = hn::Set(tag, kExtreme ? -std::numeric_limits<Sum>::infinity() : 0);
  hn::Vec<Tag> sums[kVectors];
  [[maybe_unused]] hn::Vec<decltype(id_tag)> winners[kVectors];
  HWY_UNROLL(8)
  for (int k = 0; k < kVectors; ++k) {
    sums[k] = piece.carry != nullptr ? hn::LoadU(tag, piece.carry + column + k * kLanes) : start;
    if constexpr (kExtreme) {
      winners[k] = piece.carry != nullptr ? hn::LoadU(id_tag, piece.carry_winners + column + k * kLanes)
                                          : hn::Set(id_tag, static_cast<Winner<Sum>>(piece.first));
    }
  }
  const Sum* weights = static_cast<const Sum*>(problem.weights);
  for (int64_t i = 0; i < piece.count; ++i) {
    prefetch_elements<Element, kVectors * kLanes>(piece.rows[i + kAhead<Element>], column);
    const int64_t edge = piece.first + i;
    const RowLanes<Element, Tag> row(piece.rows[i], column);
    const bool weighted = kFold == Fold::kWeightedSum || (kFold != Fold::kSum && weights != nullptr);
    const auto weight = hn::Set(tag, weighted ? sign * weights[edge * problem.heads + head] : sign);
    [[maybe_unused]] const Winner<Sum>* mask = nullptr;
    [[maybe_unused]] int64_t edge_id = 0;
    if constexpr (kFold == Fold::kMaskedSum) {
      mask = static_cast<const Winner<Sum>*>(problem.mask) + problem.graph.source(edge) * problem.width + column;
      edge_id = problem.graph.edge_ids.or_position(edge);
    }
    HWY_UNROLL(8)
    for (int k = 0; k < kVectors; ++k) {
      const auto value = row[k * kLanes];
      if constexpr (kFold == Fold::kSum) {
        sums[k] = hn::Add(sums[k], value);
      } else if constexpr (kFold == Fold::kWeightedSum) {
        sums[k] = hn::MulAdd(weight, value, sums[k]);
      } else if constexpr (kFold == Fold::kMaskedSum) {
        sums[k] = hn::IfThenElse(won_by(tag, mask + k * kLanes, edge_id), hn::MulAdd(weight, value, sums[k]), sums[k]);
      } else {
        const auto message = hn::Mul(weight, value);
        const auto wins = hn::AndNot(hn::Le(message, sums[k]), hn::Eq(sums[k], sums[k]));
        sums[k] = hn::IfThenElse(wins, message, sums[k]);
        winners[k] =
            hn::IfThenElse(hn::RebindMask(id_tag, wins), hn::Set(id_tag, static_cast<Winner<Sum>>(edge)), winners[k]);
      }
    }
  }
  const bool divide = problem.reduce == Reduce::kMean && piece.degree > 1;
  HWY_UNROLL(8)
  for (int k = 0; k < kVectors; ++k) {
    const int64_t at = column + k * kLanes;
    if constexpr (kExtreme) {
      if (piece.winners != nullptr) hn::StoreU(winners[k], id_tag, piece.winners + at);
      if (piece.out == nullptr) continue;
      if (piece.degree >= 0) sums[k] = piece.degree > 0 ? hn::Mul(sums[k], hn::Set(tag, sign)) : hn::Zero(tag);
    } else if (divide) {
      sums[k] = hn::Div(sums[k], hn::Set(tag, static_cast<Sum>(piece.degree)));
    }
    using Narrow = std::conditional_t<IsCode<Element>, Sum, Element>;
    if (std::is_same_v<Narrow, Sum> || piece.wide_out) {
      hn::StoreU(sums[k], tag, reinterpret_cast<Sum*>(piece.out) + at);
    } else {
      store(tag, sums[k], reinterpret_cast<Narrow*>(piece.out) + at);
    }
  }
}

/// Covers the columns with tiles. The last vector of a head may overlap the one before.
template <class Element, Fold kFold, class Sum = SumOf<Element>>
HWY_INLINE void fold_piece(const SpmmProblem& problem, const Piece<Sum>& piece) {
  const hn::ScalableTag<Sum> tag;
  const hn::CappedTag<Sum, 4> short_tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  constexpr int64_t kShort = hn::MaxLanes(short_tag);
  const int64_t heads = problem.heads;
  const int64_t width = heads == 1 ? problem.width : problem.width / heads;
  for (int64_t head = 0; head < heads; ++head) {
    int64_t at = head * width;
    int64_t end = at + width;
    if constexpr (kComesInPairs<Element>) {
      if (at % 2 != 0) fold_tile<Element, kFold, 1>(hn::CappedTag<Sum, 1>(), problem, piece, head, at++);
      if (end % 2 != 0) fold_tile<Element, kFold, 1>(hn::CappedTag<Sum, 1>(), problem, piece, head, --end);
    }
    if (end - at >= kLanes) {
      if constexpr (kFold == Fold::kSum || kFold == Fold::kWeightedSum) {
        for (; at + 8 * kLanes <= end; at += 8 * kLanes) fold_tile<Element, kFold, 8>(tag, problem, piece, head, at);
      }
      for (; at + 4 * kLanes <= end; at += 4 * kLanes) fold_tile<Element, kFold, 4>(tag, problem, piece, head, at);
      for (; at + 2 * kLanes <= end; at += 2 * kLanes) fold_tile<Element, kFold, 2>(tag, problem, piece, head, at);
      for (; at < end; at += kLanes)
        fold_tile<Element, kFold, 1>(tag, problem, piece, head, std::min(at, end - kLanes));
    } else if (kShort < kLanes && end - at >= kShort) {
      for (; at < end; at += kShort)
        fold_tile<Element, kFold, 1>(short_tag, problem, piece, head, std::min(at, end - kShort));
    } else {
      for (; at < end; ++at) fold_tile<Element, kFold, 1>(hn::CappedTag<Sum, 1>(), problem, piece, head, at);
    }
  }
}

template <class Sum>
HWY_INLINE void aim_at_node(const SpmmProblem& problem, int64_t node, Piece<Sum>& piece) {
  auto* winners = static_cast<Winner<Sum>*>(problem.winners);
  piece.out = winners == nullptr ? problem.out.base + node * problem.out.stride : nullptr;
  piece.winners = winners == nullptr ? nullptr : winners + node * problem.width;
  piece.wide_out = problem.wide_out;
  piece.degree = problem.graph.degree(node);
}

/// Folds the piece, and then the whole nodes [node, stop), whose rows follow its own. A call for each node would take a
/// quarter of the time for narrow rows.
template <class Element, Fold kFold, class Sum = SumOf<Element>>
HWY_NOINLINE void fold_pieces(const SpmmProblem& shared, Piece<Sum> piece, int64_t node, int64_t stop) {
  const SpmmProblem problem = shared;  // Stores cannot alias a copy.
  for (;; ++node) {
    fold_piece<Element, kFold>(problem, piece);
    if (node == stop) return;
    aim_at_node(problem, node, piece);
    piece.rows += piece.count;
    piece.first += piece.count;
    piece.count = piece.degree;
  }
}

/// One thread's share of a pass.
template <class Sum>
class Folder {
 public:
  using FoldPieces = void (*)(const SpmmProblem&, Piece<Sum>, int64_t, int64_t);

  Folder(const SpmmWork& work, FoldPieces fold) : work_(work), graph_(work.graph), chunks_(work.chunks), fold_(fold) {}

  void fold_shared_parts(int64_t first_slot, int64_t last_slot) {
    for (int64_t slot = first_slot; slot < last_slot; ++slot) {
      const Chunks::Part part = chunks_.part_in(kSharedLevel, slot, graph_);
      if (part.begin < part.end) fold_part(part, kSharedLevel, shared_result(slot));
    }
  }

  void fold_nodes(int64_t node, int64_t last_node) {
    const int64_t chunk = chunks_.length(0);
    const NarrowSum narrow = narrow_sum_for(work_);
    while (node < last_node) {
      int64_t stop = graph_.degree_bound <= chunk ? last_node : node;
      while (stop < last_node && graph_.degree(stop) <= chunk) ++stop;
      if (stop == node) {
        fold_long_node(stop++);
      } else if (narrow != nullptr) {
        narrow(work_, node, stop);
      } else {
        fold_short_nodes(node, stop);
      }
      node = stop;
    }
  }

 private:
  /// The result of a part. Only an extreme has winners.
  struct Partial {
    Sum* sums;
    Winner<Sum>* winners;
  };

  [[nodiscard]] Partial partial_at(void* sums, void* winners, int64_t row) const {
    return {static_cast<Sum*>(sums) + row * work_.width,
            work_.is_extreme() ? static_cast<Winner<Sum>*>(winners) + row * work_.width : nullptr};
  }
  [[nodiscard]] Partial shared_result(int64_t slot) const {
    return partial_at(work_.shared_sums, work_.shared_winners, slot);
  }
  /// This thread's room for one part of the level.
  [[nodiscard]] Partial own_result(int level) {
    if (own_sums_.empty()) {
      own_sums_.resize((chunks_.level_for(graph_.degree_bound) + 1) * work_.width);
      own_winners_.resize(work_.is_extreme() ? own_sums_.size() : 0);
    }
    return partial_at(own_sums_.data(), own_winners_.data(), level);
  }

  [[nodiscard]] Piece<Sum> result_of(int64_t node) const {
    Piece<Sum> piece;
    aim_at_node(work_, node, piece);
    return piece;
  }

  /// Finding all addresses first overlaps a lease's cache misses, and keeps id types out of the tiles.
  void find_rows(int64_t begin, int64_t end) {
    if (begin == end) return;
    const int64_t count = end - begin;
    if (std::ssize(rows_) < count + kMostAhead) rows_.resize(count + kMostAhead);
    const RowMap rows = work_.rows;
    const IdSpan indices = graph_.indices;
    const std::byte** found = rows_.data();
    // The usual case, in a loop that the compiler turns into vectors.
    if (indices.data != nullptr && !indices.wide && indices.stride == sizeof(uint32_t) && rows.addresses == nullptr &&
        in_range(rows.stride, UINT32_MAX)) {
      const uint32_t* sources = reinterpret_cast<const uint32_t*>(indices.data) + begin;
      for (int64_t i = 0; i < count; ++i)
        found[i] = rows.base + uint64_t{sources[i]} * static_cast<uint32_t>(rows.stride);
    } else {
      for (int64_t i = 0; i < count; ++i) found[i] = rows[indices.or_position(begin + i)];
    }
    std::fill_n(rows_.begin() + count, kMostAhead, rows_[count - 1]);
  }

  void fold_short_nodes(int64_t node, int64_t stop) {
    find_rows(graph_.begin(node), graph_.begin(stop));
    Piece<Sum> piece = result_of(node);
    piece.rows = rows_.data();
    piece.first = graph_.begin(node);
    piece.count = piece.degree;
    fold_(work_, piece, node + 1, stop);
  }

  void fold_long_node(int64_t node) {
    const int level = chunks_.level_for(graph_.degree(node));
    const Partial total = own_result(level);
    fold_part({graph_.begin(node), graph_.begin(node), graph_.end(node)}, level, total);
    // A piece without edges only finishes what it carries, and stores that.
    Piece<Sum> piece = result_of(node);
    piece.carry = total.sums;
    piece.carry_winners = total.winners;
    fold_(work_, piece, 0, 0);
  }

  /// For a level above 0.
  void fold_part(const Chunks::Part& part, int level, const Partial& result) {
    std::fill_n(result.sums, work_.width, work_.is_extreme() ? -std::numeric_limits<Sum>::infinity() : 0);
    if (work_.is_extreme()) std::fill_n(result.winners, work_.width, static_cast<Winner<Sum>>(part.begin));
    if (level == 1) find_rows(part.begin, part.end);
    const int below = level - 1;
    for (int64_t begin = part.begin; begin < part.end; begin += chunks_.length(below)) {
      const int64_t end = std::min(part.end, begin + chunks_.length(below));
      const Partial child =
          below == kSharedLevel ? shared_result(chunks_.slot(below, part.node_begin, begin)) : own_result(below);
      if (below == 0) {
        fold_(work_,
              {.rows = rows_.data() + (begin - part.begin),
               .first = begin,
               .count = end - begin,
               .out = reinterpret_cast<std::byte*>(child.sums),
               .winners = child.winners},
              0, 0);
      } else if (below != kSharedLevel) {
        fold_part({part.node_begin, begin, end}, below, child);
      }
      merge(child, result);
    }
  }

  void merge(const Partial& later, const Partial& into) const {
    const int64_t width = work_.width;
    if (into.winners == nullptr) {
      for (int64_t i = 0; i < width; ++i) into.sums[i] += later.sums[i];
      return;
    }
    for (int64_t i = 0; i < width; ++i) {
      const bool wins = beats(later.sums[i], into.sums[i]);
      into.sums[i] = wins ? later.sums[i] : into.sums[i];
      into.winners[i] = wins ? later.winners[i] : into.winners[i];
    }
  }

  const SpmmWork& work_;
  const Adjacency graph_;
  const Chunks chunks_;
  FoldPieces fold_;
  std::vector<const std::byte*> rows_;
  std::vector<Sum> own_sums_;
  std::vector<Winner<Sum>> own_winners_;
};

/// The items are the slots of the shared parts, or nodes.
void fold_items(const SpmmWork& work, bool shared_parts, int64_t begin, int64_t end) {
  with_element(work.type, work.codec, [&]<class Element>(Element) HWY_ATTR {
    using Masked = std::conditional_t<IsCode<Element>, float, Element>;  // Spares a kernel that is never used.
    Folder<SumOf<Element>> folder(work, work.is_extreme()         ? fold_pieces<Element, Fold::kExtreme>
                                        : work.mask != nullptr    ? fold_pieces<Masked, Fold::kMaskedSum>
                                        : work.weights != nullptr ? fold_pieces<Element, Fold::kWeightedSum>
                                                                  : fold_pieces<Element, Fold::kSum>);
    shared_parts ? folder.fold_shared_parts(begin, end) : folder.fold_nodes(begin, end);
  });
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(fold_items);

void spmm_cpu(const SpmmProblem& problem) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 17;
  constexpr int64_t kTasksPerThread = 12;
  const Adjacency& graph = problem.graph;
  const Chunks chunks = Chunks::for_spmm(graph.edges());
  const int64_t slots = chunks.slots(kSharedLevel, graph);
  const auto room = [&](bool wanted) {
    return wanted ? Array::empty({slots, problem.width}, dtype_of(sum_type(problem.type))) : Array();
  };
  const Array sums = room(slots > 0);
  const Array winners = room(slots > 0 && problem.is_extreme());
  const SpmmWork work{problem, chunks, elements<void>(sums), elements<void>(winners)};
  parallel_for(slots, 4, [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(fold_items)(work, true, begin, end); });

  // Tasks get equal shares of the rows that are read or written.
  const int64_t rows_per_task = kElementsPerTask / std::max<int64_t>(work.width, 16);
  const auto node_at = [&](int64_t rows) {
    const auto nodes = std::views::iota(int64_t{0}, graph.nodes.count);
    return std::ranges::partition_point(nodes, [&](int64_t node) { return graph.begin(node) + node < rows; }) -
           nodes.begin();
  };
  // Neighbouring nodes often read the same rows, which only a long task finds in its core's cache.
  const int64_t all_rows = graph.edges() + graph.nodes.count;
  parallel_for(
      all_rows, std::max({rows_per_task, int64_t{256}, all_rows / (kTasksPerThread * num_threads())}),
      [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(fold_items)(work, false, node_at(begin), node_at(end)); });
}

}  // namespace featcache
#endif
