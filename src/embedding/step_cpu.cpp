#include <algorithm>
#include <cmath>

#include "embedding/step_kernels.h"

// Highway compiles this file once per instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embedding/step_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace featcache::HWY_NAMESPACE {

/// Calls work(tag, column) for whole vectors, and then for each column that is left.
template <class Sum, class Work>
HWY_INLINE void for_columns(int64_t width, const Work& work) {
  const hn::ScalableTag<Sum> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  int64_t column = 0;
  for (; column + lanes <= width; column += lanes) work(tag, column);
  for (; column < width; ++column) work(hn::CappedTag<Sum, 1>(), column);
}

HWY_INLINE void prefetch_row(const std::byte* row, int64_t bytes) {
  constexpr int64_t kLine = 64;
  for (int64_t at = 0; at < std::min(bytes, 8 * kLine); at += kLine) __builtin_prefetch(row + at);
}

HWY_INLINE const std::byte* values_at(const HostStep& step, int64_t entry) {
  const int64_t position = step.positions[entry];
  return step.gradient.values.data +
         (step.bag_of != nullptr ? step.bag_of[position] : position) * step.gradient.values.stride;
}

/// Adds up the gradients of one id, in the order of their positions.
template <class Element, class Sum = SumOf<Element>>
void add_up(const HostStep& step, int64_t index, Sum* HWY_RESTRICT sums) {
  constexpr int64_t kEntriesAhead = 12;
  const int64_t width = step.rule.width;
  const FloatTable& weights = step.gradient.weights;
  const int64_t first = step.starts[index];
  for (int64_t entry = first, end = step.starts[index + 1]; entry < end; ++entry) {
    if (entry + kEntriesAhead < step.starts[step.count])
      prefetch_row(values_at(step, entry + kEntriesAhead), width * sizeof(Element));
    const auto* values = reinterpret_cast<const Element*>(values_at(step, entry));
    const Sum weight = weights.data != nullptr ? weights.load<Sum>(step.positions[entry]) : 1;
    for_columns<Sum>(width, [&](auto tag, int64_t column) {
      const auto term = hn::Mul(load(tag, values + column), hn::Set(tag, weight));
      hn::StoreU(entry == first ? term : hn::Add(hn::LoadU(tag, sums + column), term), tag, sums + column);
    });
  }
}

template <class Sum>
Sum mean_square(const Sum* values, int64_t width) {
  const hn::ScalableTag<Sum> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto squares = hn::Zero(tag);
  int64_t column = 0;
  for (; column + lanes <= width; column += lanes)
    squares = hn::MulAdd(hn::LoadU(tag, values + column), hn::LoadU(tag, values + column), squares);
  Sum total = hn::GetLane(hn::SumOfLanes(tag, squares));
  for (; column < width; ++column) total += values[column] * values[column];
  return total / static_cast<Sum>(width);
}

/// One row and its state, before and after. Each pair may be the same memory.
template <class Element, class Sum = SumOf<Element>>
struct OneRow {
  const Element* row;
  Element* new_row;
  const Sum* state;
  Sum* new_state;
};

template <class Element, class Sum>
HWY_INLINE void apply(const StepRule& rule, const OneRow<Element>& at, Sum* HWY_RESTRICT gradient) {
  const int64_t width = rule.width;
  const auto set = [](auto tag, double value) { return hn::Set(tag, static_cast<Sum>(value)); };
  const auto descend = [&](auto tag, int64_t column, auto direction, double rate) {
    store(tag, hn::NegMulAdd(set(tag, rate), direction, load(tag, at.row + column)), at.new_row + column);
  };
  const auto descend_straight = [&](double rate) {
    for_columns<Sum>(width,
                     [&](auto tag, int64_t column) { descend(tag, column, hn::LoadU(tag, gradient + column), rate); });
  };
  const auto over_root = [&](auto tag, auto value, auto square) {
    return hn::Div(value, hn::Add(hn::Sqrt(square), set(tag, rule.epsilon)));
  };

  if (rule.weight_decay != 0) {
    for_columns<Sum>(width, [&](auto tag, int64_t column) {
      const auto decayed =
          hn::MulAdd(set(tag, rule.weight_decay), load(tag, at.row + column), hn::LoadU(tag, gradient + column));
      hn::StoreU(decayed, tag, gradient + column);
    });
  }
  switch (rule.kind) {
    case Optimizer::kSgd: return descend_straight(rule.rate);
    case Optimizer::kRowWiseAdagrad: {
      const Sum sum = *at.state + mean_square(gradient, width);
      *at.new_state = sum;
      return descend_straight(static_cast<Sum>(rule.rate) / (std::sqrt(sum) + static_cast<Sum>(rule.epsilon)));
    }
    case Optimizer::kAdagrad:
      return for_columns<Sum>(width, [&](auto tag, int64_t column) {
        const auto own = hn::LoadU(tag, gradient + column);
        const auto sum = hn::MulAdd(own, own, hn::LoadU(tag, at.state + column));
        hn::StoreU(sum, tag, at.new_state + column);
        descend(tag, column, over_root(tag, own, sum), rule.rate);
      });
    case Optimizer::kAdam:
      return for_columns<Sum>(width, [&](auto tag, int64_t column) {
        const auto move_moment = [&](int64_t element, auto target, double gain) {
          const auto old = hn::LoadU(tag, at.state + element);
          const auto moved = hn::MulAdd(hn::Sub(target, old), set(tag, gain), old);
          hn::StoreU(moved, tag, at.new_state + element);
          return moved;
        };
        const auto own = hn::LoadU(tag, gradient + column);
        const auto mean = move_moment(column, own, rule.first_gain);
        const auto square = move_moment(width + column, hn::Mul(own, own), rule.second_gain);
        descend(tag, column, over_root(tag, mean, square), rule.rate);
      });
  }
}

template <class Element, class Sum = SumOf<Element>>
void step_rows(const HostStep step, int64_t begin, int64_t end, Sum* sums) {
  constexpr int64_t kRowsAhead = 12;
  const int64_t state_bytes = state_elements(step.rule.kind, step.rule.width) * sizeof(Sum);
  const auto number = [&](const SteppedRows& rows, int64_t index) { return rows.by_id ? step.ids[index] : index; };
  for (int64_t index = begin; index < end; ++index) {
    if (const int64_t ahead = index + kRowsAhead; ahead < end) {
      prefetch_row(step.rows.from[number(step.rows, ahead)], step.rule.width * sizeof(Element));
      prefetch_row(step.state.from[number(step.state, ahead)], state_bytes);
    }
    if constexpr (std::is_same_v<Sum, double>) {
      add_up<double>(step, index, sums);
    } else if (const FloatType given = step.gradient.values.type; given == FloatType::kFloat32) {
      add_up<float>(step, index, sums);
    } else {
      given == FloatType::kFloat16 ? add_up<hwy::float16_t>(step, index, sums)
                                   : add_up<hwy::bfloat16_t>(step, index, sums);
    }
    const int64_t row = number(step.rows, index);
    const int64_t state = number(step.state, index);
    apply<Element>(
        step.rule,
        {reinterpret_cast<const Element*>(step.rows.from[row]), reinterpret_cast<Element*>(step.rows.to[row]),
         reinterpret_cast<const Sum*>(step.state.from[state]), reinterpret_cast<Sum*>(step.state.to[state])},
        sums);
  }
}

void step_range(const HostStep& step, int64_t begin, int64_t end, std::byte* sums) {
  with_element(step.rule.type, [&]<class Element>(Element /*zero*/) {
    step_rows<Element>(step, begin, end, reinterpret_cast<SumOf<Element>*>(sums));
  });
}

}  // namespace featcache::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace featcache {

HWY_EXPORT(step_range);

void step_cpu(const HostStep& step) {
  constexpr int64_t kElementsPerTask = int64_t{1} << 15;
  const int64_t grain = std::max<int64_t>(kElementsPerTask / std::max<int64_t>(step.rule.width, 1), 16);
  // A row of sums for each task, taken now so that no task can fail once another has changed rows.
  const int64_t sums_bytes = round_up(step.rule.width * int64_t{sizeof(double)} + 1, 128);
  const Array sums = Array::empty({ceil_div(step.count, grain), sums_bytes}, kUInt8);
  parallel_for(step.count, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(step_range)(step, begin, end, rows_of(sums)[begin / grain]);
  });
}

}  // namespace featcache
#endif
