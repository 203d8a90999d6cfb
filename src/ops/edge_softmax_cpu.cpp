// Each task takes a chunk of edges into a buffer, so that exponentials are taken over whole vectors whatever the
// degrees. A node that a chunk's end cuts leaves its totals behind, and its parts are done again once those are merged.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/threads.h"
#include "ops/edge_softmax_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/edge_softmax_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// The values are not positive, and have room for a whole last vector.
template <class Sum>
void exponentiate(Sum* values, int64_t count) {
  const hn::ScalableTag<Sum> tag;
  static_assert(hn::MaxLanes(tag) <= kSoftmaxSpareValues);
  const auto lowest = hn::Set(tag, sizeof(Sum) == 8 ? -800 : -200);
  for (int64_t at = 0; at < count; at += hn::MaxLanes(tag)) {
    const auto x = hn::LoadU(tag, values + at);
    // Highway's function gives 0 for a NaN.
    hn::StoreU(hn::IfThenElse(hn::Eq(x, x), hn::Exp(tag, hn::IfThenElse(hn::Gt(x, lowest), x, lowest)), x), tag,
               values + at);
  }
}

void exponentiate_floats(float* values, int64_t count) { exponentiate(values, count); }
void exponentiate_doubles(double* values, int64_t count) { exponentiate(values, count); }

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(exponentiate_floats);
HWY_EXPORT(exponentiate_doubles);

namespace {

void exponentiate(float* values, int64_t count) { HWY_DYNAMIC_DISPATCH(exponentiate_floats)(values, count); }
void exponentiate(double* values, int64_t count) { HWY_DYNAMIC_DISPATCH(exponentiate_doubles)(values, count); }

/// Some of one node's edges, and a total per head.
template <class Sum>
struct Part {
  int64_t node = -1;
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<ScaledSum<Sum>> totals;
};

template <class Sum>
class Chunk {
 public:
  Chunk(const SoftmaxProblem& problem, int64_t begin, int64_t end)
      : problem_(problem), heads_(problem.heads), begin_(begin), end_(end), values_(read(problem.values)) {
    if (problem.is_backward()) grad_ = read(problem.grad);
  }

  /// Does the nodes that lie within the chunk, and describes the first and the last if they do not.
  void do_nodes(Part<Sum>& first_cut, Part<Sum>& last_cut) {
    const auto note_cut = [&](int64_t node, int64_t begin, int64_t end) -> Part<Sum>* {
      if (end - begin == problem_.graph.degree(node)) return nullptr;
      Part<Sum>& part = begin == begin_ ? first_cut : last_cut;
      if (part.node < 0) part = {node, begin, end, std::vector<ScaledSum<Sum>>(heads_)};
      return &part;
    };
    if (!problem_.is_backward()) {
      for_each_node([&](int64_t node, int64_t begin, int64_t end) {
        Part<Sum>* cut = note_cut(node, begin, end);
        for_each_heads([&]<size_t kHeads>(int64_t head, Heads<kHeads> peaks) {
          peaks.fill(-INFINITY);
          for_each_value<kHeads>(begin, end, head,
                                 [&](int64_t at, size_t k) { peaks[k] = std::max(peaks[k], values_[at]); });
          subtract(begin, end, head, peaks);
          for (size_t k = 0; cut != nullptr && k < kHeads; ++k) cut->totals[head + k].peak = peaks[k];
        });
      });
      exponentiate(values_.data(), (end_ - begin_) * heads_);
    }
    for_each_node([&](int64_t node, int64_t begin, int64_t end) {
      Part<Sum>* cut = note_cut(node, begin, end);
      for_each_heads([&]<size_t kHeads>(int64_t head, Heads<kHeads> sums) {
        if (problem_.is_backward()) {
          for_each_value<kHeads>(begin, end, head, [&](int64_t at, size_t k) { sums[k] += values_[at] * grad_[at]; });
        } else {
          for_each_value<kHeads>(begin, end, head, [&](int64_t at, size_t k) { sums[k] += values_[at]; });
        }
        finish(begin, end, head, sums);
        for (size_t k = 0; cut != nullptr && k < kHeads; ++k) cut->totals[head + k].sum = sums[k];
      });
    });
    write();
  }

  /// For a chunk within one node, whose totals are known.
  void do_part(const std::vector<ScaledSum<Sum>>& totals) {
    if (!problem_.is_backward()) {
      for (int64_t head = 0; head < heads_; ++head) subtract(begin_, end_, head, Heads<1>{totals[head].peak});
      exponentiate(values_.data(), (end_ - begin_) * heads_);
    }
    for (int64_t head = 0; head < heads_; ++head) finish(begin_, end_, head, Heads<1>{totals[head].sum});
    write();
  }

 private:
  /// A value for each of some neighbouring heads, which the compiler keeps in one vector.
  template <size_t kHeads>
  using Heads = std::array<Sum, kHeads>;

  template <class Visit>
  void for_each_node(const Visit& visit) const {
    for (int64_t node = problem_.graph.owner(begin_), edge = begin_; edge < end_; ++node) {
      const int64_t stop = std::min(end_, problem_.graph.end(node));
      if (stop > edge) visit(node, edge, stop);
      edge = stop;
    }
  }

  /// Calls visit(first head, zeros).
  template <class Visit>
  void for_each_heads(const Visit& visit) const {
    int64_t head = 0;
    for (; head + 4 <= heads_; head += 4) visit(head, Heads<4>());
    for (; head < heads_; ++head) visit(head, Heads<1>());
  }

  template <size_t kHeads, class Visit>
  void for_each_value(int64_t begin, int64_t end, int64_t head, const Visit& visit) const {
    for (int64_t at = (begin - begin_) * heads_ + head, stop = (end - begin_) * heads_; at < stop; at += heads_) {
      for (size_t k = 0; k < kHeads; ++k) visit(at + k, k);
    }
  }

  template <size_t kHeads>
  void subtract(int64_t begin, int64_t end, int64_t head, Heads<kHeads> peaks) {
    for (Sum& peak : peaks) peak = ScaledSum<Sum>{peak, 0}.shift();
    for_each_value<kHeads>(begin, end, head, [&](int64_t at, size_t k) { values_[at] -= peaks[k]; });
  }

  template <size_t kHeads>
  void finish(int64_t begin, int64_t end, int64_t head, Heads<kHeads> sums) {
    if (problem_.is_backward()) {
      for_each_value<kHeads>(begin, end, head, [&](int64_t at, size_t k) { values_[at] *= grad_[at] - sums[k]; });
      return;
    }
    for (Sum& sum : sums) sum = sum == 0 ? 0 : 1 / sum;
    for_each_value<kHeads>(begin, end, head, [&](int64_t at, size_t k) { values_[at] *= sums[k]; });
  }

  [[nodiscard]] bool is_like_buffer(const FloatTable& table) const {
    return size_of(table.type) == sizeof(Sum) && table.order.data == nullptr &&
           table.stride == heads_ * size_of(table.type);
  }

  [[nodiscard]] std::vector<Sum> read(const FloatTable table) const {
    std::vector<Sum> buffer((end_ - begin_) * heads_ + kSoftmaxSpareValues);
    if (is_like_buffer(table)) {
      std::memcpy(buffer.data(), table.row(begin_), (end_ - begin_) * table.stride);
      return buffer;
    }
    for (int64_t edge = begin_, at = 0; edge < end_; ++edge) {
      for (int64_t head = 0; head < heads_; ++head) buffer[at++] = table.load<Sum>(edge, head);
    }
    return buffer;
  }

  void write() const {
    const FloatTable out = problem_.out;
    if (is_like_buffer(out)) {
      std::memcpy(out.row(begin_), values_.data(), (end_ - begin_) * out.stride);
      return;
    }
    for (int64_t edge = begin_, at = 0; edge < end_; ++edge) {
      for (int64_t head = 0; head < heads_; ++head) out.store(edge, head, values_[at++]);
    }
  }

  const SoftmaxProblem& problem_;
  const int64_t heads_;
  const int64_t begin_;
  const int64_t end_;
  std::vector<Sum> values_;
  std::vector<Sum> grad_;
};

template <class Sum>
void run_chunks(const SoftmaxProblem& problem) {
  const int64_t chunk_edges = std::max<int64_t>(8192 / problem.heads, 128);
  std::vector<Part<Sum>> cuts(2 * ceil_div(problem.graph.edges(), chunk_edges));
  parallel_for(problem.graph.edges(), chunk_edges, [&](int64_t begin, int64_t end) {
    Chunk<Sum>(problem, begin, end).do_nodes(cuts[begin / chunk_edges * 2], cuts[begin / chunk_edges * 2 + 1]);
  });

  std::erase_if(cuts, [](const Part<Sum>& part) { return part.node < 0; });
  for (size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i].node != cuts[i - 1].node) continue;
    for (int64_t head = 0; head < problem.heads; ++head) cuts[i].totals[head].add(cuts[i - 1].totals[head]);
  }
  for (size_t i = cuts.size(); i-- > 1;) {
    if (cuts[i].node == cuts[i - 1].node) cuts[i - 1].totals = cuts[i].totals;
  }
  parallel_for(std::ssize(cuts), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) Chunk<Sum>(problem, cuts[i].begin, cuts[i].end).do_part(cuts[i].totals);
  });
}

}  // namespace

void edge_softmax_cpu(const SoftmaxProblem& problem) {
  with_sum_type(problem.values.type, [&]<class Sum>(Sum) { run_chunks<Sum>(problem); });
}

}  // namespace featcache
#endif
