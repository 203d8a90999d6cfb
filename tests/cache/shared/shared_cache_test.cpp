// A shared cache on the target device. Caches of one process share just as those of several do.
#include <unistd.h>

#include "support/graphs.h"
#include "support/stacks.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

class SharedCaches : public testing::Test {
 protected:
  static constexpr int64_t kRows = 4000;

  [[nodiscard]] std::shared_ptr<Feature> join(Capacity capacity = "30%") const {
    return HostCache::create(DiskFeature::open(file_), capacity, {.shared = name_});
  }
  static std::shared_ptr<Feature> on_target(const std::shared_ptr<Feature>& cache) {
    return target().on_device() ? GpuCache::create(cache, "5%") : cache;
  }
  static TierStats shared_stats(const Feature& top) {
    const std::vector<TierStats> tiers = top.stats().tiers;
    return *std::ranges::find(tiers, "shared_cache", &TierStats::name);
  }
  static int64_t disk_bytes(const Feature& top) { return top.stats().tiers.back().disk_bytes; }
  static int64_t cached_rows(Feature& cache) { return cache.cached_ids().size(); }

  void expect_right_rows(Feature& top, const Ids& ids) const {
    EXPECT_TRUE(are_rows(top.read(ids), table_, ids));
    EXPECT_TRUE(are_rows(top.read_async(ids).wait(), table_, ids));
    EXPECT_TRUE(are_rows(top.acquire(ids), table_, ids));
  }
  void run_epoch(const std::shared_ptr<Feature>& top, LoaderOptions options) const {
    options.batch_size = 20;
    for (const Batch& batch : Loader(graph_, top, ids_from(0, 300), options)) {
      const Array rows = batch.lease.num_rows() > 0 ? batch.lease.gather() : batch.features;
      EXPECT_TRUE(are_rows(rows, table_, ids_of(batch.input_nodes)));
    }
  }

  TempFolder folder_;
  const std::string name_ = folder_ / std::to_string(getpid());
  const Array table_ = make_table({kRows, 25});
  const std::filesystem::path file_ = folder_.save(table_);
  const Graph graph_ = graph_of(skewed_ids(kRows, 8 * kRows, 1), random_ids(8 * kRows, kRows, 2), kRows).to(target());
};

TEST_F(SharedCaches, AnyBudgetGivesTheRightRowsBeforeAndAfterTheFill) {
  // With 2 KiB several ids share each counter.
  for (const char* budget : {"0", "5", "1KiB", "2KiB", "30%", "1GiB"}) {
    SCOPED_TRACE(budget);
    const std::shared_ptr<Feature> cache = join(budget);
    const std::shared_ptr<Feature> top = on_target(cache);
    for (const bool is_filled : {false, true}) {
      if (is_filled) cache->warm_up(Ids{kRows - 1, 0, 63, 64, 0});
      for (const Ids& ids : {Ids{}, Ids{0, 0, kRows - 1}, random_ids(500, kRows), ids_from(0, kRows)})
        expect_right_rows(*top, ids);
    }
    const TierStats stats = shared_stats(*top);
    EXPECT_LE(stats.capacity_bytes, Capacity(budget).bytes(kRows * 100));
    EXPECT_EQ(cached_rows(*cache), stats.capacity_rows);
    EXPECT_EQ(stats.placement, target().on_device() ? Placement::pinned() : Placement::cpu());
    EXPECT_EQ(stats.hint_errors, 0) << stats.last_hint_error;
  }
}

TEST_F(SharedCaches, TheFirstWarmUpFillsItForAll) {
  const std::shared_ptr<Feature> first = join();
  const std::shared_ptr<Feature> second = join();
  const int64_t slots = shared_stats(*first).capacity_rows;
  EXPECT_EQ(slots, (kRows * 100 * 3 / 10 - 1024) / 100) << "the index takes two bits a row";
  first->warm_up(ids_from(1000, 2 * slots));
  EXPECT_EQ(shared_stats(*first).swept_rows, slots);
  const Ids hot = ids_from(1000, slots);
  EXPECT_EQ(ids_of(second->cached_ids()), hot);
  expect_right_rows(*second, hot);
  EXPECT_EQ(disk_bytes(*second), 0);
  second->warm_up(ids_from(0, slots));
  EXPECT_EQ(ids_of(first->cached_ids()), hot);
}

TEST_F(SharedCaches, WithoutAWarmUpItKeepsWhatAllTogetherHaveReadMost) {
  const std::array caches{join(), join()};
  const int64_t half = shared_stats(*caches[0]).capacity_rows / 2;
  expect_right_rows(*caches[0], ids_from(0, kRows));
  EXPECT_EQ(cached_rows(*caches[0]), 0) << "that is too little to go by";
  const std::array hot{ids_from(500, half), ids_from(3000, half)};
  ASSERT_TRUE(eventually([&] {
    for (const int rank : {0, 1}) expect_right_rows(*caches[rank], hot[rank]);
    return cached_rows(*caches[0]) >= 2 * half;
  }));
  EXPECT_THAT(hot[0], testing::IsSubsetOf(ids_of(caches[1]->cached_ids())));
  EXPECT_THAT(hot[1], testing::IsSubsetOf(ids_of(caches[0]->cached_ids())));
  EXPECT_EQ(shared_stats(*caches[0]).swept_rows + shared_stats(*caches[1]).swept_rows, cached_rows(*caches[0]));
}

TEST_F(SharedCaches, OneWithRoomForAllRowsFillsAtTheFirstRead) {
  const std::shared_ptr<Feature> cache = join("1GiB");
  expect_right_rows(*cache, {7});
  EXPECT_TRUE(eventually([&] { return cached_rows(*cache) == kRows; }));
  EXPECT_EQ(cache->stats().tiers.size(), 2) << "there is nothing to plan";
}

TEST_F(SharedCaches, OneWithRoomForNearlyAllRowsFillsSoon) {
  const std::shared_ptr<Feature> cache = join("100%");
  expect_right_rows(*cache, ids_from(0, 100));
  EXPECT_TRUE(eventually([&] { return cached_rows(*cache) == kRows - 11; })) << "the index takes the room of 11";
}

TEST_F(SharedCaches, ALeaseOutlivesItsCache) {
  std::shared_ptr<Feature> cache = join();
  cache->warm_up(ids_from(0, 100));
  const Ids ids = {5, kRows - 1, 99};
  const RowLease lease = cache->acquire(ids);
  cache = nullptr;
  EXPECT_TRUE(are_rows(lease, table_, ids));
}

TEST_F(SharedCaches, AnotherTableOrSizeIsRefused) {
  const std::shared_ptr<Feature> cache = join(40'000);
  EXPECT_RAISES(ValueError, join(50'000), "40000 bytes, not 50000");
  const auto other = DiskFeature::open(folder_.save(make_table({kRows, 25}, kFloat32, 1)));
  EXPECT_RAISES(ValueError, HostCache::create(other, 40'000, {.shared = name_}), "another table", file_.string());
  std::filesystem::rename(folder_.save(table_), file_);
  EXPECT_RAISES(ValueError, join(40'000), "another table");
  expect_right_rows(*cache, {1, 2});
}

TEST_F(SharedCaches, WhatCannotBeSharedIsRefused) {
  const auto share = [&](const std::shared_ptr<Feature>& table, HostCacheOptions options = {}) {
    options.shared = name_;
    return HostCache::create(table, "1MiB", options);
  };
  EXPECT_RAISES(ValueError, share(MemoryFeature::create(table_)), "must be a DiskFeature");
  EXPECT_RAISES(ValueError, share(KvFeature::open(folder_ / "kv", {Shape{4}, kFloat32})), "must be a DiskFeature");
  EXPECT_RAISES(ValueError, share(DiskFeature::open(file_, {.updates = folder_ / "updates"})), "read_only");
  EXPECT_RAISES(ValueError, share(DiskFeature::open(file_), {.write_back = true}), "cannot write back");
  EXPECT_RAISES(ValueError, share(DiskFeature::open(file_), {.policy = Policy::kLru}), "lfu");
}

TEST_F(SharedCaches, EachUserSeesTheUpdatesThatItHasOpenedAndNoOthers) {
  const Ids ids = {3, 5};
  const Array values = make_table({2, 25}, kFloat32, 9);
  DiskFeature::open(file_, {.updates = folder_ / "updates"})->update(ids, values);
  const auto updated = HostCache::create(DiskFeature::open(file_, {.updates = folder_ / "updates", .read_only = true}),
                                         "30%", {.shared = name_});
  updated->warm_up(ids);
  EXPECT_TRUE(are_rows(updated->read(ids), values, {0, 1}));
  expect_right_rows(*join(), ids);
}

TEST_F(SharedCaches, QuantisedRowsAreHeldSmall) {
  std::vector<float> floats(kRows * 64);
  for (size_t i = 0; i < floats.size(); ++i) floats[i] = static_cast<float>(i * 7919 % 1000);
  const auto file = folder_ / "int8.npy";
  quantize(MemoryFeature::create(reshaped(floats, {kRows, 64})), file, Codec::kInt8);
  const auto cache = HostCache::create(DiskFeature::open(file), 100'000, {.shared = name_});
  cache->warm_up(ids_from(0, kRows));
  EXPECT_EQ(cached_rows(*cache), (100'000 - 1024) / 72);
  const Ids ids = random_ids(300, kRows);
  const Array decoded = DiskFeature::open(file)->read();
  EXPECT_TRUE(are_rows(on_target(cache)->read(ids), decoded, ids));
  EXPECT_TRUE(are_rows(on_target(cache)->acquire(ids), decoded, ids));
}

TEST_F(SharedCaches, LoadersGetTheirRowsWhileItIsFilled) {
  const std::array tops{on_target(join("5%")), on_target(join("5%"))};
  for (const bool gather : {false, true, false}) {
    for (const int64_t rank : {0, 1})
      run_epoch(tops[rank], {.fanouts = {3, 3}, .gather = gather, .rank = rank, .world_size = 2});
  }
  tops[0]->warm_up(Ids{});
  run_epoch(tops[1], {.fanouts = {3, 3}});
  EXPECT_GT(shared_stats(*tops[1]).hits, 0);
  for (const TierStats& tier : tops[1]->stats().tiers) EXPECT_EQ(tier.hint_errors, 0) << tier.last_hint_error;
}

TEST_F(SharedCaches, TheRanksPacksShareItsRowsWhicheverRankComesFirst) {
  const auto run_ranks = [&](int64_t first) {
    std::vector<std::shared_ptr<Feature>> tops;
    for (const int64_t rank : {first, 1 - first}) {
      tops.push_back(on_target(join()));
      run_epoch(tops.back(), {.fanouts = {3, 3}, .rank = rank, .world_size = 2, .packed = folder_ / "packed"});
      EXPECT_GT(shared_stats(*tops.back()).hits, 0);
      EXPECT_EQ(shared_stats(*tops.back()).swept_rows > 0, rank == first);
    }
  };
  const auto ages = [&] {
    std::map<std::filesystem::path, std::filesystem::file_time_type> written;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ / "packed"))
      written[entry] = entry.last_write_time();
    return written;
  };
  run_ranks(0);
  const auto packed = ages();
  run_ranks(1);
  EXPECT_EQ(ages(), packed) << "neither has packed again";
}

TEST_F(SharedCaches, AStoreSharesTheTablesThatCanBe) {
  const FeatureKey x{Domain::kNode, "", "x"};
  const FeatureKey trained{Domain::kNode, "", "trained"};
  const auto make_store = [&](bool lookahead) {
    const auto own = DiskFeature::open(file_, {.updates = folder_.new_path("")});
    return FeatureStore({{x, DiskFeature::open(file_)}, {trained, own}},
                        {.host_cache = "30%", .lookahead = lookahead, .shared = name_});
  };
  const FeatureStore first = make_store(true);
  const FeatureStore second = make_store(false);
  first.at(x)->warm_up(ids_from(0, 500));
  expect_right_rows(*second.at(x), ids_from(0, 500));
  EXPECT_EQ(disk_bytes(*second.at(x)), 0);
  EXPECT_EQ(second.at(trained)->stats().tiers[0].name, "host_cache");
}

}  // namespace
}  // namespace featcache::test
