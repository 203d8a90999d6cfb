// The default policy, beside recency, on hot sets that stay and that move.
#include <cmath>

#include "base/portable.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

constexpr int64_t kDriftingRows = 40'000;
constexpr int64_t kIdsPerRead = 256;

class Drift : public testing::Test {
 protected:
  /// Gives the ids of a batch of that number.
  using Workload = std::function<Ids(int64_t batch)>;

  [[nodiscard]] std::shared_ptr<Feature> cache_with(Policy policy) const {
    return make_cache(MemoryFeature::create(table_), 64'000, policy);
  }

  /// Uniform over half as many rows as the cache holds, which move on by `speed` rows a batch.
  [[nodiscard]] Workload drifting(int64_t speed) const {
    return [speed, hot = slots_ / 2](int64_t batch) {
      Ids ids = random_ids(kIdsPerRead, hot, batch);
      for (int64_t& id : ids) id = (id + batch * speed) % kDriftingRows;
      return ids;
    };
  }

  /// Zipf's law, over ids that are scattered.
  static Ids skewed(int64_t batch) {
    Ids ids = random_ids(kIdsPerRead, 1 << 30, batch);
    for (int64_t& id : ids) {
      const auto rank = static_cast<uint64_t>(200 * std::pow(kDriftingRows / 200, static_cast<double>(id) / (1 << 30)));
      id = static_cast<int64_t>(mix(rank) % kDriftingRows);
    }
    return ids;
  }

  /// In the second half of the batches.
  double hit_rate(Feature& cache, const Workload& workload, int64_t batches) const {
    int64_t earlier_hits = 0;
    for (int64_t batch = 0; batch < batches; ++batch) {
      if (batch == batches / 2) earlier_hits = cache.stats().tiers[0].hits;
      const Ids ids = workload(batch);
      EXPECT_TRUE(are_rows(cache.read(ids), table_, ids));
    }
    return static_cast<double>(2 * (cache.stats().tiers[0].hits - earlier_hits)) /
           static_cast<double>(batches * kIdsPerRead);
  }

  const Array table_ = make_table({kDriftingRows, 8});
  const int64_t slots_ = cache_with(Policy::kLfu)->stats().tiers[0].capacity_rows;
};

TEST_F(Drift, TheDefaultPolicyComesWithinTenPointsOfRecency) {
  for (const int64_t speed : {2, 15, 60}) {
    const double by_recency = hit_rate(*cache_with(Policy::kLru), drifting(speed), 200);
    EXPECT_GT(by_recency, 0.7);
    EXPECT_GT(hit_rate(*cache_with(Policy::kLfu), drifting(speed), 200), by_recency - 0.1) << speed;
  }
}

TEST_F(Drift, ItCountsFrequenciesAgainOnceTheHotSetStays) {
  const double by_recency = hit_rate(*cache_with(Policy::kLru), skewed, 600);
  const double by_frequency = hit_rate(*cache_with(Policy::kLfu), skewed, 600);
  EXPECT_GT(by_frequency, by_recency + 0.08);
  const auto cache = cache_with(Policy::kLfu);
  EXPECT_GT(hit_rate(*cache, drifting(15), 100), 0.84);
  EXPECT_GT(hit_rate(*cache, skewed, 600), by_frequency - 0.03);
}

}  // namespace
}  // namespace featcache::test
