// Steps through a GpuCache with write-back: what they ask of the device, and when the table gets their rows.
#include "runtime/arrays.h"
#include "support/reference.h"
#include "support/simulated.h"

namespace featcache::test {
namespace {

class DeviceSteps : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 32;

  void make_table(int64_t rows, Capacity capacity) {
    array_ = floats_as(Values(rows * kWidth), kFloat32, {rows, kWidth}).to("pinned");
    table_ = MemoryFeature::create(array_);
    cache_ = GpuCache::create(table_, capacity, {.write_back = true});
  }
  static RowGradient ones(const Ids& ids) {
    return {Array(ids).to("cuda:0"),
            floats_as(Values(ids.size() * kWidth, 1), kFloat32, {std::ssize(ids), kWidth}).to("cuda:0")};
  }
  [[nodiscard]] float in_array(int64_t id) const { return elements<float>(array_)[id * kWidth]; }

  Array array_;
  std::shared_ptr<Feature> table_;
  std::shared_ptr<Feature> cache_;
};

// The table has as many bits of ids as the benchmark's, and the batch is too large for CUB's sort of one tile.
TEST_F(DeviceSteps, AStepTakesTwelveLaunchesNoWaitAndNoCachedRowOverTheBus) {
  if (!enter_simulation({})) return;
  array_ = Array::empty({2'000'000, kWidth}, kFloat32, Placement::pinned());
  std::fill_n(elements<float>(array_), 300 * kWidth, 0);
  cache_ = GpuCache::create(MemoryFeature::create(array_), "1MiB", {.write_back = true});
  SparseOptimizer optimizer({cache_}, Optimizer::kAdam);
  const UserStream stream;
  const Ids ids = random_ids(6000, 300);
  const RowGradient gradient = ones(ids);
  for (int step = 0; step < 3; ++step) {
    reset_counts();
    const Prefetched prefetched = optimizer.prefetch(0, ids, stream);
    const Array rows = cache_->read_async(gradient.ids, stream).on(stream);
    optimizer.step({gradient}, {.learning_rate = 0.01}, stream);
    if (step < 2) continue;
    std::cout << "launches in a step: " << process_counts().launches << "\n";
    EXPECT_LE(process_counts().launches, 12);
    EXPECT_EQ(thread_counts().synchronisations, 0);
    EXPECT_EQ(kernel_counts("step_rows").bus_bytes, 0);
    EXPECT_LT(kernel_counts().bus_bytes, kWidth * sizeof(float));
  }
  EXPECT_EQ(in_array(ids[0]), 0);
  cache_->flush();
  EXPECT_NEAR(in_array(ids[0]), -0.03, 1e-6);
}

TEST_F(DeviceSteps, TheArrayGetsTheRowsAtAFlushAReadOfItsFeatureAndTheCachesEnd) {
  make_table(64, "200%");
  static_cast<void>(cache_->read());
  const auto step = [&] { SparseOptimizer({cache_}, Optimizer::kSgd).step({ones({3})}, {.learning_rate = 1}); };
  step();
  cache_->flush();
  EXPECT_EQ(in_array(3), -1);
  step();
  EXPECT_TRUE(are_close(table_->read(Ids{3}), Values(kWidth, -2)));
  step();
  cache_ = nullptr;
  EXPECT_EQ(in_array(3), -3);
}

TEST_F(DeviceSteps, EachOptimizerKeepsItsOwnStateInTheSlots) {
  make_table(64, "200%");
  static_cast<void>(cache_->read());
  SparseOptimizer by_element({cache_}, Optimizer::kAdagrad);
  SparseOptimizer by_row({cache_}, Optimizer::kRowWiseAdagrad);
  for (SparseOptimizer* optimizer : {&by_element, &by_row, &by_element, &by_element}) optimizer->step({ones({3})}, {});
  EXPECT_TRUE(are_close(by_element.state(0)->read(Ids{3}), Values(kWidth, 3)));
  EXPECT_TRUE(are_close(by_row.state(0)->read(Ids{3, 4}), {1, 0}));
}

TEST_F(DeviceSteps, AReadThatAdmitsNothingSeesTheChangedRows) {
  make_table(200, "50%");
  static_cast<void>(cache_->read(Ids{3}));
  SparseOptimizer({cache_}, Optimizer::kSgd).step({ones({3, 4})}, {.learning_rate = 1});
  Values expected(200 * kWidth);
  std::fill_n(expected.begin() + 3 * kWidth, 2 * kWidth, -1);
  EXPECT_TRUE(are_close(cache_->read(), expected));
}

TEST_F(DeviceSteps, ABadIdIsSkippedAndReportedByTheNextStep) {
  make_table(64, "50%");
  SparseOptimizer optimizer({cache_}, Optimizer::kSgd);
  optimizer.step({ones({64, 3})}, {.learning_rate = 1});
  cache_->flush();
  EXPECT_RAISES(IndexError, optimizer.step({ones({3})}, {}), "earlier step", "64");
  optimizer.step({ones({3})}, {.learning_rate = 1});
  cache_->flush();
  EXPECT_EQ(in_array(3), -2);
}

TEST_F(DeviceSteps, AStackThatCouldNotBeCoherentIsRefused) {
  make_table(64, "50%");
  const GpuCacheOptions back{.write_back = true};
  EXPECT_RAISES(ValueError, HostCache::create(table_, "50%"), "only cache");
  EXPECT_RAISES(ValueError, GpuCache::create(table_, "50%"), "only cache");
  cache_ = nullptr;
  const auto host = HostCache::create(table_, "50%");
  EXPECT_RAISES(ValueError, GpuCache::create(table_, "50%", back), "only cache");
  EXPECT_RAISES(ValueError, GpuCache::create(host, "50%", back), "directly over a MemoryFeature in pinned memory");
}

}  // namespace
}  // namespace featcache::test
