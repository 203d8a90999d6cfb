#include <algorithm>
#include <numeric>

#include "support/reference.h"

namespace featcache::test {
namespace {

class SparseKeys : public testing::Test {
 protected:
  std::shared_ptr<Feature> open(uint64_t seed = 0) {
    return KvFeature::open(folder_.new_path(""), {Shape{4}, kFloat32, MissingKeys::kRandom, false, seed});
  }
  static RowGradient ones(const Ids& keys) {
    return {keys, floats_as(Values(keys.size() * 4, 1), kFloat32, {std::ssize(keys), 4})};
  }

  TempFolder folder_;
};

TEST_F(SparseKeys, AKeysFirstValueDependsOnlyOnTheKeyAndTheSeed) {
  const Array rows = open()->read(ids_from(0, 5000));
  EXPECT_TRUE(are_rows(HostCache::create(open(), "1KiB")->read(Ids{77, 3, 77}), rows, {77, 3, 77}));
  EXPECT_FALSE(are_rows(open(1)->read(Ids{3}), rows, {3}));
  const std::span<const float> values = rows.values<float>();
  EXPECT_NEAR(std::ranges::max(values), 0.5, 0.001);
  EXPECT_NEAR(std::ranges::min(values), -0.5, 0.001);
  EXPECT_NEAR(std::reduce(values.begin(), values.end(), 0.0) / 20'000, 0, 0.01);
  EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 20'000, 1 / 12.0, 0.003);
  EXPECT_RAISES(ValueError, KvFeature::open(folder_ / "a", {Shape{4}, kInt32, MissingKeys::kRandom}), "not int32");
  EXPECT_RAISES(ValueError, KvFeature::open(folder_ / "a", {Shape{4}, kFloat32, MissingKeys::kRandom, false, 0, -1}),
                "scale is -1");
  EXPECT_RAISES(ValueError, KvFeature::open(folder_ / "a", {Shape{4}, kFloat32, MissingKeys::kZeros, false, 5}),
                "only for random");
  EXPECT_FALSE(exists(folder_ / "a"));
}

TEST_F(SparseKeys, TrainedKeysAreCountedListedAndExported) {
  const auto table = HostCache::create(open(), "4KiB", {.write_back = true});
  static_cast<void>(table->read(Ids{99}));
  SparseOptimizer({table}, Optimizer::kSgd).step({ones({-1, 7, INT64_MIN, 0, 7})}, {});
  const Ids keys{0, 7, INT64_MIN, -1};
  EXPECT_EQ(KvFeature::num_keys(*table), 4);
  EXPECT_EQ(ids_of(KvFeature::list_keys(*table)), keys);
  EXPECT_EQ(ids_of(KvFeature::list_keys(*table, 1, 2)), (Ids{7, INT64_MIN}));
  KvFeature::export_rows(*table, folder_ / "keys.npy", folder_ / "rows.npy");
  EXPECT_EQ(ids_of(DiskFeature::open(folder_ / "keys.npy")->read()), keys);
  EXPECT_EQ(bytes_of(DiskFeature::open(folder_ / "rows.npy")->read()), bytes_of(table->read(keys)));
  EXPECT_RAISES(ValueError, KvFeature::export_rows(*table, folder_ / "x.npy", folder_ / "./x.npy"), "a file each");
  EXPECT_RAISES(ValueError, KvFeature::num_keys(*MemoryFeature::create(Ids{1})), "only a KvFeature");
}

TEST_F(SparseKeys, AnErasedKeyStartsAfreshWithItsState) {
  for (const bool write_back : {false, true}) {
    const auto table = HostCache::create(open(), "4KiB", {.write_back = write_back});
    const std::string untrained = bytes_of(table->read(Ids{-5}));
    SparseOptimizer optimizer({table}, Optimizer::kRowWiseAdagrad);
    optimizer.step({ones({-5, 6})}, {});
    const std::string other = bytes_of(table->read(Ids{6}));
    KvFeature::erase(*table, Ids{-5, 100, -5});
    EXPECT_EQ(bytes_of(table->read(Ids{-5, 6})), untrained + other);
    EXPECT_TRUE(are_close(optimizer.state(0)->read(Ids{-5, 6}), {0, 1}));
    EXPECT_EQ(ids_of(KvFeature::list_keys(*table)), Ids{6});
  }
}

}  // namespace
}  // namespace featcache::test
