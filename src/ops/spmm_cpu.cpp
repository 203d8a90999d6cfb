#include <algorithm>
#include <limits>
#include <ranges>
#include <vector>

#include "core/threads.h"
#include "ops/spmm_kernels.h"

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

/// Rows are prefetched this many edges ahead.
constexpr int64_t kAhead = 8;

/// Consecutive edges of one node, and where their result goes.
template <class Sum>
struct Piece {
  /// The rows of kAhead more edges follow its own.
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
    const Element* ahead = reinterpret_cast<const Element*>(piece.rows[i + kAhead]) + column;
    HWY_UNROLL(8)
    for (int64_t at = 0; at < kVectors * kLanes; at += 64 / sizeof(Element)) __builtin_prefetch(ahead + at);
    const int64_t edge = piece.first + i;
    const Element* row = reinterpret_cast<const Element*>(piece.rows[i]) + column;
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
      const auto value = load(tag, row + k * kLanes);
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
    if (std::is_same_v<Element, Sum> || piece.wide_out) {
      hn::StoreU(sums[k], tag, reinterpret_cast<Sum*>(piece.out) + at);
    } else {
      store(tag, sums[k], reinterpret_cast<Element*>(piece.out) + at);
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
    const int64_t end = at + width;
    if (width >= kLanes) {
      if constexpr (kFold == Fold::kSum || kFold == Fold::kWeightedSum) {
        for (; at + 8 * kLanes <= end; at += 8 * kLanes) fold_tile<Element, kFold, 8>(tag, problem, piece, head, at);
      }
      for (; at + 4 * kLanes <= end; at += 4 * kLanes) fold_tile<Element, kFold, 4>(tag, problem, piece, head, at);
      for (; at + 2 * kLanes <= end; at += 2 * kLanes) fold_tile<Element, kFold, 2>(tag, problem, piece, head, at);
      for (; at < end; at += kLanes)
        fold_tile<Element, kFold, 1>(tag, problem, piece, head, std::min(at, end - kLanes));
    } else if (kShort < kLanes && width >= kShort) {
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

  Folder(const SpmmWork& work, FoldPieces fold, int pass) : work_(work), graph_(work.graph), fold_(fold), pass_(pass) {}

  void fold_runs(int64_t first_item, int64_t last_item) {
    for (int64_t item = first_item, begin = 0, end = 0; item < last_item; ++item) {
      if (!work_.runs.find(graph_, pass_, item, begin, end)) continue;
      const int64_t slot = work_.runs.slot(pass_, begin);
      fold_edges(begin, end, {.out = reinterpret_cast<std::byte*>(run_sums(slot)), .winners = run_winners(slot)});
    }
  }

  void fold_nodes(int64_t node, int64_t last_node) {
    const auto has_runs = [&](int64_t v) {
      return Runs::singles_end(graph_.begin(v), graph_.end(v), pass_) < graph_.end(v);
    };
    while (node < last_node) {
      if (has_runs(node)) {
        fold_edges(graph_.begin(node), graph_.end(node), result_of(node));
        ++node;
        continue;
      }
      int64_t stop = pass_ == 0 ? last_node : node + 1;
      while (stop < last_node && !has_runs(stop)) ++stop;
      find_rows(graph_.begin(node), graph_.begin(stop));
      Piece<Sum> piece = result_of(node);
      piece.rows = rows_.data();
      piece.first = graph_.begin(node);
      piece.count = piece.degree;
      fold_(work_, piece, node + 1, stop);
      node = stop;
    }
  }

 private:
  [[nodiscard]] Sum* run_sums(int64_t slot) const { return static_cast<Sum*>(work_.run_sums) + slot * work_.width; }
  [[nodiscard]] Winner<Sum>* run_winners(int64_t slot) const {
    return work_.is_extreme() ? static_cast<Winner<Sum>*>(work_.run_winners) + slot * work_.width : nullptr;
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
    if (std::ssize(rows_) < count + kAhead) rows_.resize(count + kAhead);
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
    std::fill_n(rows_.begin() + count, kAhead, rows_[count - 1]);
  }

  void fold_singles(int64_t begin, int64_t end, Piece<Sum> piece) {
    find_rows(begin, end);
    piece.rows = rows_.data();
    piece.first = begin;
    piece.count = end - begin;
    fold_(work_, piece, 0, 0);
  }

  /// Single edges, then whole runs, then single edges again.
  void fold_edges(int64_t begin, int64_t end, Piece<Sum> result) {
    int64_t edge = Runs::singles_end(begin, end, pass_);
    if (edge == end) return fold_singles(begin, end, result);
    std::vector<Sum> sums(work_.width);
    std::vector<Winner<Sum>> winners(work_.width);
    fold_singles(begin, edge, {.out = reinterpret_cast<std::byte*>(sums.data()), .winners = winners.data()});
    for (int level = 0; (level = Runs::level_at(edge, end, pass_)) >= 0; edge += Runs::length(level)) {
      const Sum* run = run_sums(work_.runs.slot(level, edge));
      const Winner<Sum>* ids = run_winners(work_.runs.slot(level, edge));
      for (size_t i = 0; i < sums.size(); ++i) {
        if (ids == nullptr) {
          sums[i] += run[i];
        } else if (beats(run[i], sums[i])) {
          sums[i] = run[i];
          winners[i] = ids[i];
        }
      }
    }
    result.carry = sums.data();
    result.carry_winners = winners.data();
    fold_singles(edge, end, result);
  }

  const SpmmWork& work_;
  const Adjacency graph_;
  FoldPieces fold_;
  int pass_;
  std::vector<const std::byte*> rows_;
};

void fold_items(const SpmmWork& work, int pass, int64_t begin, int64_t end) {
  if (const NarrowSum narrow = narrow_sum_for(work)) return narrow(work, begin, end);
  with_element(work.type, [&]<class Element>(Element) HWY_ATTR {
    Folder<SumOf<Element>> folder(work,
                                  work.is_extreme()         ? fold_pieces<Element, Fold::kExtreme>
                                  : work.mask != nullptr    ? fold_pieces<Element, Fold::kMaskedSum>
                                  : work.weights != nullptr ? fold_pieces<Element, Fold::kWeightedSum>
                                                            : fold_pieces<Element, Fold::kSum>,
                                  pass);
    pass < work.runs.levels ? folder.fold_runs(begin, end) : folder.fold_nodes(begin, end);
  });
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(fold_items);

void spmm_cpu(const SpmmWork& work) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 17;
  constexpr int64_t kTasksPerThread = 12;
  const int64_t rows_per_task = kElementsPerTask / std::max<int64_t>(work.width, 16);
  for (int pass = 0; pass < work.runs.levels; ++pass) {
    parallel_for(work.runs.count(pass), std::max<int64_t>(rows_per_task / Runs::length(0), 4),
                 [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(fold_items)(work, pass, begin, end); });
  }
  // Tasks get equal shares of the rows that are read or written.
  const Adjacency& graph = work.graph;
  const auto node_at = [&](int64_t rows) {
    const auto nodes = std::views::iota(int64_t{0}, graph.nodes.count);
    return std::ranges::partition_point(nodes, [&](int64_t node) { return graph.begin(node) + node < rows; }) -
           nodes.begin();
  };
  // Neighbouring nodes often read the same rows, which only a long task finds in its core's cache.
  const int64_t all_rows = graph.edges() + graph.nodes.count;
  parallel_for(all_rows, std::max({rows_per_task, int64_t{256}, all_rows / (kTasksPerThread * num_threads())}),
               [&](int64_t begin, int64_t end) {
                 HWY_DYNAMIC_DISPATCH(fold_items)(work, work.runs.levels, node_at(begin), node_at(end));
               });
}

}  // namespace featcache
#endif
