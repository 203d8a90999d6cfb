// The optimisers and pooled look-ups, against plain versions in double.
#include <cmath>
#include <map>

#include "runtime/arrays.h"
#include "support/placed.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

constexpr Optimizer kOptimizers[] = {Optimizer::kSgd, Optimizer::kAdagrad, Optimizer::kRowWiseAdagrad,
                                     Optimizer::kAdam};
constexpr StepOptions kDecaying{.learning_rate = 0.01, .epsilon = 1e-3, .weight_decay = 0.125};

/// One step's gradient, on the host.
struct PlainGradient {
  /// Half of the ids are among the first few rows. With `bags`, some of those are empty.
  PlainGradient(Dice& dice, int64_t count, int64_t rows, int64_t width, bool bags) {
    for (int64_t i = 0; i < count; ++i) {
      ids.push_back(dice.between(0, dice.one_of<int64_t>({1, rows - 1})));
      while (bags && dice.between(0, 3) == 0) offsets.push_back(i);
      row_of.push_back(bags ? std::ssize(offsets) - 1 : i);
    }
    offsets.push_back(count);
    values = dice.coarse((bags ? std::ssize(offsets) - 1 : count) * width);
    if (bags) weights = dice.coarse(count);
  }

  [[nodiscard]] RowGradient at(Placement where, DType dtype, int64_t width) const {
    RowGradient gradient{Array(ids).to(where), floats_as(values, dtype, {std::ssize(values) / width, width}).to(where)};
    if (weights.empty()) return gradient;
    gradient.offsets = Array(offsets).to(where);
    gradient.weights = floats_as(weights, kFloat32, {std::ssize(weights)}).to(where);
    return gradient;
  }

  Ids ids;
  Ids offsets = {0};
  Ids row_of;
  Values values;
  Values weights;
};

class PlainOptimizer {
 public:
  PlainOptimizer(Optimizer kind, Values start, int64_t width) : rows(std::move(start)), kind_(kind), width_(width) {}

  void step(const PlainGradient& gradient, const StepOptions& options) {
    std::map<int64_t, Values> sums;
    for (size_t i = 0; i < gradient.ids.size(); ++i) {
      Values& sum = sums.try_emplace(gradient.ids[i], width_).first->second;
      for (int64_t column = 0; column < width_; ++column)
        sum[column] += gradient.values[gradient.row_of[i] * width_ + column] *
                       (gradient.weights.empty() ? 1 : gradient.weights[i]);
    }
    ++steps_;
    for (auto& [id, sum] : sums) {
      double mean_square = 0;
      for (int64_t column = 0; column < width_; ++column) {
        sum[column] += options.weight_decay * rows[id * width_ + column];
        mean_square += sum[column] * sum[column] / static_cast<double>(width_);
      }
      for (int64_t column = 0; column < width_; ++column)
        rows[id * width_ + column] -=
            options.learning_rate.value_or(NAN) * direction(id * width_ + column, sum[column], mean_square, options);
    }
  }

  Values rows;

 private:
  double direction(int64_t element, double gradient, double mean_square, const StepOptions& options) {
    if (kind_ == Optimizer::kSgd) return gradient;
    double& squares = squares_[element];
    if (kind_ != Optimizer::kAdam) {
      squares += kind_ == Optimizer::kAdagrad ? gradient * gradient : mean_square;
      return gradient / (std::sqrt(squares) + options.epsilon.value_or(NAN));
    }
    squares = options.beta2 * squares + (1 - options.beta2) * gradient * gradient;
    means_[element] = options.beta1 * means_[element] + (1 - options.beta1) * gradient;
    return means_[element] / (std::sqrt(squares) + options.epsilon.value_or(NAN)) *
           std::sqrt(1 - std::pow(options.beta2, steps_)) / (1 - std::pow(options.beta1, steps_));
  }

  Optimizer kind_;
  int64_t width_;
  int steps_ = 0;
  Values squares_ = Values(rows.size());
  Values means_ = Values(rows.size());
};

std::vector<std::string> trained_stacks() {
  if (target().on_device())
    return {"device", "gpuback:40%/pinned", "gpuback:40%:lru/pinned", "gpu:40%/pinned", "gpu:10%/back:30%/disk"};
  return {"pageable",      "host:30%/pageable", "host:30%/disk",       "kv",
          "back:30%/disk", "back:0/disk",       "host:10%/back:50%/kv"};
}

class Training : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kRows = 200;
  static constexpr int64_t kWidth = 20;

  Dice dice_{7};
  const Values start_ = dice_.coarse(kRows * kWidth);
  const Ids all_ = ids_from(0, kRows);
};

// Reads, leases and updates come between the steps, through the top tier and the bottom one.
TEST_P(Training, EachOptimizerEqualsThePlainOneOver100Steps) {
  for (const Optimizer kind : kOptimizers) {
    SCOPED_TRACE(static_cast<int>(kind));
    const Stack stack(GetParam(), floats_as(start_, kFloat32, {kRows, kWidth}), Stack::Access::kUpdatable);
    SparseOptimizer optimizer({stack.top()}, kind);
    PlainOptimizer plain(kind, start_, kWidth);
    for (int step = 0; step < 100; ++step) {
      const PlainGradient gradient(dice_, 24, kRows, kWidth, step % 3 == 0);
      const Prefetched prefetched = step % 2 == 0 ? optimizer.prefetch(0, gradient.ids) : Prefetched();
      RowLease lease = stack.top()->acquire(gradient.ids);
      const std::string leased = step % 7 == 0 ? bytes_of(lease.gather()) : "";
      if (leased.empty()) lease = {};
      const StepOptions options = step < 50 ? kDecaying : StepOptions{.learning_rate = 0.02, .epsilon = 1e-3};
      optimizer.step({gradient.at(step % 5 == 0 ? Placement::cpu() : target(), kFloat32, kWidth)}, options);
      plain.step(gradient, options);
      ASSERT_EQ(bytes_of(lease.gather()), leased) << "a leased row changed";
      if (step % 33 == 20) {
        ASSERT_TRUE(are_close(stack.tiers().front()->read(all_), plain.rows, 2e-5)) << "step " << step;
      } else if (step % 33 == 30) {
        stack.top()->update(Ids{1}, floats_as(Values(kWidth, 0.5), kFloat32, {1, kWidth}));
        std::fill_n(plain.rows.begin() + kWidth, kWidth, 0.5);
      }
    }
    EXPECT_TRUE(are_close(stack.top()->read(all_), plain.rows, 2e-5));
    EXPECT_EQ(optimizer.num_steps(0), kind == Optimizer::kAdam ? 100 : 0);
  }
}

TEST_P(Training, ALoaderThatReadsAheadShowsEveryStep) {
  const Stack stack(GetParam(), floats_as(start_, kFloat32, {kRows, kWidth}), Stack::Access::kUpdatable);
  SparseOptimizer optimizer({stack.top()}, Optimizer::kSgd);
  Values expected = start_;
  Loader loader(skewed_graph(kRows, 2000), stack.top(), ids_from(0, 60),
                {.fanouts = {3}, .batch_size = 10, .gather = true});
  while (const std::optional<Batch> batch = loader.next()) {
    const Ids ids = ids_of(batch->input_nodes);
    ASSERT_TRUE(are_rows(batch->features, floats_as(expected, kFloat32, {kRows, kWidth}), ids));
    const Array ones = placed_floats(Values(ids.size() * kWidth, 1), kFloat32, {std::ssize(ids), kWidth});
    optimizer.step({{placed_ids(ids), ones}}, {.learning_rate = 1});
    for (size_t at = 0; at < ids.size() * kWidth; ++at) --expected[ids[at / kWidth] * kWidth + at % kWidth];
  }
  EXPECT_NE(expected, start_);
}

TEST_P(Training, BagsArePooledAsByAGraph) {
  const Stack stack(GetParam(), floats_as(start_, kFloat32, {kRows, kWidth}), Stack::Access::kUpdatable);
  const PlainGradient bags(dice_, 150, kRows, kWidth, true);
  const EdgeList edges{bags.ids, bags.row_of, kRows, std::ssize(bags.offsets) - 1};
  for (const Reduce reduce : kReductions) {
    const Array pooled = embedding_bag(*stack.top(), placed_ids(bags.ids, kInt32), placed_ids(bags.offsets),
                                       {reduce, floats_as(bags.weights, kFloat32, {150})});
    EXPECT_TRUE(are_close(pooled, aggregate(edges, start_, kWidth, bags.weights, 1, reduce, bags.values).out, 2e-6));
  }
  EXPECT_EQ(embedding_bag(*stack.top(), Ids{}, Ids{0}).shape(), (Shape{0, kWidth}));
  EXPECT_RAISES(ValueError, embedding_bag(*stack.top(), Ids{1, 2}, Ids{0, 1}), "from 0 to the number of ids, 2");
  EXPECT_RAISES(ValueError, embedding_bag(*stack.top(), Ids{1, 2}, Ids{0, 3, 2}), "must ascend");
  EXPECT_RAISES(IndexError, embedding_bag(*stack.top(), placed_ids({kRows}), Ids{0, 1}), "200");
}

INSTANTIATE_TEST_SUITE_P(Stacks, Training, testing::ValuesIn(trained_stacks()), stack_name);

// The batch is long enough for one id to have more than 32 whole chunks on a device.
TEST(Optimizers, EveryTypeAndWidthIsRightForHotIds) {
  Dice dice(3);
  for (int round = 0; const Optimizer kind : kOptimizers) {
    for (const DType dtype : kFloatTypes) {
      const int64_t width = std::array<int64_t, 5>{1, 7, 64, 131, 33}[round++ % 5];
      SCOPED_TRACE(testing::Message() << static_cast<int>(kind) << " " << dtype.name() << " " << width);
      const Values start = dice.coarse(50 * width);
      const auto table = MemoryFeature::create(placed_floats(start, dtype, {50, width}));
      const PlainGradient gradient(dice, width == 7 ? 5000 : 300, 50, width, round % 2 == 0);
      SparseOptimizer({table}, kind).step({gradient.at(target(), dtype, width)}, kDecaying);
      PlainOptimizer plain(kind, start, width);
      plain.step(gradient, kDecaying);
      EXPECT_TRUE(are_close(table->read(), plain.rows, sum_slack(dtype)));
    }
  }
}

TEST(Optimizers, TheDefaultsAreThoseOfTorch) {
  // A first step is the rate times g / (|g| + epsilon), and Adam's epsilon is divided by the root of 1 - beta2.
  const Array gradient = floats_as({1e-8}, kFloat64, {1, 1});
  for (const auto& [kind, step] : {std::pair(Optimizer::kSgd, 1e-10),
                                   {Optimizer::kAdagrad, 0.01 / 1.01},
                                   {Optimizer::kRowWiseAdagrad, 0.01 / 2},
                                   {Optimizer::kAdam, 0.001 / (1 + std::sqrt(1000))}}) {
    const auto table = MemoryFeature::create(floats_as({0}, kFloat64, {1, 1}));
    SparseOptimizer({table}, kind).step({{Ids{0}, gradient}}, {});
    const Array row = table->read();
    EXPECT_NEAR(row.values<double>()[0] / step, -1, 1e-6) << static_cast<int>(kind);
  }
}

TEST(Optimizers, AdamResumesATableInMemoryFromItsStateAndItsNumberOfSteps) {
  const auto table = MemoryFeature::create(floats_as({1, 2}, kFloat32, {1, 2}));
  const RowGradient gradient{Ids{0}, floats_as({3, -4}, kFloat32, {1, 2})};
  SparseOptimizer first({table}, Optimizer::kAdam);
  first.step({gradient}, {});
  const auto copy = MemoryFeature::create(table->read());
  SparseOptimizer second({copy}, Optimizer::kAdam);
  second.state(0)->update(Ids{0}, first.state(0)->read());
  second.set_num_steps(0, first.num_steps(0));
  first.step({gradient}, {});
  second.step({gradient}, {});
  EXPECT_EQ(bytes_of(copy->read()), bytes_of(table->read()));
}

TEST(Optimizers, TheSameStepsGiveTheSameBitsAtAnyThreadCountForEachOfSeveralTables) {
  const int64_t count = target().on_device() ? 500 : 20'000;
  const auto trained = [&] {
    std::vector<std::shared_ptr<Feature>> tables;
    std::vector<RowGradient> gradients;
    for (const int64_t width : {64, 3}) {
      tables.push_back(MemoryFeature::create(placed_floats(Values(count / 10 * width), kFloat32, {count / 10, width})));
      gradients.push_back({placed_ids(random_ids(count, count / 10)),
                           placed_floats(random_values(count * width), kFloat32, {count, width})});
    }
    SparseOptimizer(tables, Optimizer::kSgd).step(gradients, {});
    return std::pair(bytes_of(tables[0]->read()), bytes_of(tables[1]->read()));
  };
  const auto alone = with_threads(1, trained);
  EXPECT_TRUE(alone == with_threads(5, trained));
  EXPECT_NE(alone.second, std::string(alone.second.size(), '\0'));
}

TEST(Optimizers, ABadArgumentChangesNoTable) {
  const auto zeros = [] { return MemoryFeature::create(placed_floats(Values(8), kFloat32, {4, 2})); };
  const auto first = zeros();
  SparseOptimizer optimizer({first, zeros()}, Optimizer::kAdam);
  const RowGradient good{Ids{1}, floats_as({1, 1}, kFloat32, {1, 2})};
  const auto step = [&](const RowGradient& second, const StepOptions& options = {}) {
    optimizer.step({good, second}, options);
  };
  EXPECT_RAISES(ValueError, optimizer.step({good}, {}), "one for each of the 2 tables");
  EXPECT_RAISES(ValueError, step({Ids{1, 2}, good.values}), "must be (2, 2)");
  EXPECT_RAISES(ValueError, step({good.ids, floats_as({1, 1}, kFloat64, {1, 2})}), "float32 or a half type");
  EXPECT_RAISES(ValueError, step({good.ids, good.values, Ids{0, 1}, good.values}), "one for each of the 1 ids");
  EXPECT_RAISES(ValueError, step(good, {.learning_rate = NAN}), "learning rate is nan");
  EXPECT_RAISES(ValueError, step(good, {.beta2 = 1}), "below 1");
  EXPECT_RAISES(IndexError, optimizer.step({{Ids{4}, good.values}, good}, {}), "4 is out of range");
  EXPECT_RAISES(ValueError, optimizer.step({{good.ids, good.values, Ids{1, 1}}, good}, {}), "from 1 to 1");
  EXPECT_RAISES(IndexError, optimizer.state(2), "table 2");
  EXPECT_TRUE(are_close(first->read(), Values(8)));
  EXPECT_EQ(optimizer.num_steps(0), 0);

  EXPECT_RAISES(ValueError, SparseOptimizer({first, first}, Optimizer::kSgd), "twice");
  EXPECT_RAISES(ValueError, SparseOptimizer({nullptr}, Optimizer::kSgd), "null");
  EXPECT_RAISES(ValueError, SparseOptimizer({MemoryFeature::create(Ids{1})}, Optimizer::kSgd), "not int64");
  EXPECT_RAISES(ValueError, SparseOptimizer({first}, Optimizer::kAdam, {"1MiB"}), "table's folder");
}

}  // namespace
}  // namespace featcache::test
