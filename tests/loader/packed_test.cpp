// A Loader with packed epochs, on every stack over a file.
#include "support/graphs.h"
#include "support/stacks.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

class Packed : public testing::Test {
 protected:
  static constexpr int64_t kNodes = 2000;
  using Epoch = std::vector<std::vector<Ids>>;

  Loader make_loader(const std::shared_ptr<Feature>& rows, const LoaderOptions& options) const {
    return {graph_, rows, seeds_, options};
  }

  /// Checks the rows, and returns the samples.
  Epoch run_epoch(Loader& loader) const {
    Epoch samples;
    for (const Batch& batch : loader) {
      const Array rows = batch.lease.num_rows() > 0 ? batch.lease.gather() : batch.features;
      EXPECT_TRUE(are_rows(rows, table_, ids_of(batch.input_nodes)));
      samples.push_back(flatten(batch));
    }
    return samples;
  }

  static std::string cached_stack() { return target().on_device() ? "gpu:10%/host:20%/disk" : "host:20%/disk"; }
  static Epoch sorted(Epoch epoch) {
    std::ranges::sort(epoch);
    return epoch;
  }

  TempFolder folder_;
  /// Rows of 100 bytes line up with no page.
  const Array table_ = make_table({kNodes, 25});
  const Graph graph_ =
      graph_of(skewed_ids(kNodes, 8 * kNodes, 1), random_ids(8 * kNodes, kNodes, 2), kNodes).to(target());
  const Ids seeds_ = ids_from(0, 150);
  LoaderOptions options_{.fanouts = {3, 3}, .batch_size = 20, .packed = folder_ / "packed"};
};

TEST_F(Packed, EveryStackOverAFileGivesTheRowsOfTheTable) {
  for (const std::string& layers : stacks_under_test()) {
    const Stack stack(layers, table_, Stack::Access::kReadOnly);
    SCOPED_TRACE(layers);
    if (!stack.is_stored()) {
      EXPECT_RAISES(ValueError, make_loader(stack.top(), options_), "nothing to pack");
      continue;
    }
    for (const bool gather : {false, true}) {
      options_.gather = gather;
      Loader loader = make_loader(stack.top(), options_);
      EXPECT_EQ(run_epoch(loader).size(), 8);
    }
    EXPECT_EQ(stack.top()->stats().tiers[0].hint_errors, 0);
  }
}

TEST_F(Packed, EpochsRepeatTheFirstOnesInAnotherOrderAndCanBeResumed) {
  const Stack stack(cached_stack(), table_, Stack::Access::kReadOnly);
  LoaderOptions unpacked = options_;
  unpacked.packed = {};
  Loader fresh = make_loader(MemoryFeature::create(table_), unpacked);
  options_.distinct_epochs = 2;
  Loader loader = make_loader(stack.top(), options_);
  std::array<Epoch, 5> epochs;
  for (Epoch& epoch : epochs) epoch = run_epoch(loader);
  for (const int epoch : {0, 1}) EXPECT_EQ(epochs[epoch], run_epoch(fresh));
  for (const int epoch : {2, 3, 4}) {
    EXPECT_NE(epochs[epoch], epochs[epoch - 2]);
    EXPECT_EQ(sorted(epochs[epoch]), sorted(epochs[epoch - 2]));
  }
  Loader resumed = make_loader(stack.top(), options_);
  resumed.resume(3, 5);
  EXPECT_EQ(run_epoch(resumed), Epoch(epochs[3].begin() + 5, epochs[3].end()));
  EXPECT_EQ(run_epoch(resumed), epochs[4]);
}

TEST_F(Packed, WithoutShufflingEveryEpochIsTheSame) {
  const Stack stack(cached_stack(), table_, Stack::Access::kReadOnly);
  options_.shuffle = false;
  Loader loader = make_loader(stack.top(), options_);
  const Epoch first = run_epoch(loader);
  EXPECT_EQ(run_epoch(loader), first);
}

TEST_F(Packed, RanksShareAFolderAndStayInStep) {
  const Stack whole(cached_stack(), table_, Stack::Access::kReadOnly);
  Loader single = make_loader(whole.top(), {.fanouts = {3, 3}, .batch_size = 40, .packed = folder_ / "single"});
  const std::array stacks{std::make_unique<Stack>(cached_stack(), table_, Stack::Access::kReadOnly),
                          std::make_unique<Stack>(cached_stack(), table_, Stack::Access::kReadOnly)};
  std::vector<Loader> ranks;
  options_.world_size = 2;
  for (options_.rank = 0; options_.rank < 2; ++options_.rank)
    ranks.push_back(make_loader(stacks[options_.rank]->top(), options_));
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (Loader& rank : ranks) rank.start_epoch();
    for (const Batch& together : single) {
      Ids seeds;
      for (Loader& rank : ranks) {
        const Batch batch = rank.next().value();
        EXPECT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
        std::ranges::copy(ids_of(batch.seeds), std::back_inserter(seeds));
      }
      EXPECT_THAT(seeds, testing::UnorderedElementsAreArray(ids_of(together.seeds)));
    }
  }
  for (const auto& stack : stacks) EXPECT_EQ(stack->top()->stats().tiers[0].hint_errors, 0);
}

TEST_F(Packed, AnEpochReadsLittleMoreThanItsColdRowsAndNoRowIsCachedTwice) {
  const Stack stack(cached_stack(), table_, Stack::Access::kReadOnly);
  options_.distinct_epochs = 3;
  Loader loader = make_loader(stack.top(), options_);
  const std::vector<TierStats> before = stack.top()->stats().tiers;
  int64_t rows = 0;
  for (const Batch& batch : loader) rows += batch.input_nodes.size();
  const std::vector<TierStats> after = stack.top()->stats().tiers;
  const int64_t cold = after.back().hits - before.back().hits;
  EXPECT_EQ(after[0].hits + after[0].misses - before[0].hits - before[0].misses, rows);
  EXPECT_LT(cold, rows * 2 / 3);
  EXPECT_EQ(after.back().disk_reads - before.back().disk_reads, loader.num_batches());
  EXPECT_LE(after.back().disk_bytes - before.back().disk_bytes, cold * 100 + rows * 4 + loader.num_batches() * 4096);
  if (!target().on_device()) return;
  // The GPU has the hottest rows, so its hits are more than its share of the slots.
  EXPECT_GT(after[0].hits - before[0].hits, (after[1].hits - before[1].hits) / 2);
  const Ids on_host = ids_of(stack.tiers()[1]->cached_ids());
  static_cast<void>(stack.top()->read(on_host));
  EXPECT_EQ(stack.top()->stats().tiers[0].hits, after[0].hits);
}

TEST_F(Packed, RowsThatWereUpdatedAtAnyTimeAreServedNew) {
  Stack stack(cached_stack(), table_, Stack::Access::kUpdatable);
  uint64_t step = 0;
  const auto update = [&] {
    const Ids ids = skewed_ids(kNodes, 40, ++step);
    const Array values = make_table({40, 25}, kFloat32, step);
    static_cast<void>(stack.tiers()[step % stack.tiers().size()]->update_async(ids, values));
    apply_to(table_, ids, values);
  };
  for (const bool gather : {false, true}) {
    update();
    options_.gather = gather;
    Loader loader = make_loader(stack.top(), options_);
    update();
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const Batch& batch : loader) {
        const std::string expected = bytes_of(MemoryFeature::create(table_)->read(ids_of(batch.input_nodes)));
        update();
        ASSERT_EQ(bytes_of(gather ? batch.features : batch.lease.gather()), expected);
      }
    }
  }
  EXPECT_EQ(stack.top()->stats().tiers[0].hint_errors, 0);
}

TEST_F(Packed, APackHasNoTraceOfTheUpdatesThatWereThereWhenItWasMade) {
  const std::filesystem::path file = folder_.save(table_);
  {
    const auto updated = make_cache(DiskFeature::open(file, {.updates = folder_ / "updates"}), "20%");
    updated->update(make_table({kNodes, 25}, kFloat32, 9));
    make_loader(updated, options_);
  }
  const auto written = std::filesystem::last_write_time(folder_ / "packed/rank0-feature0-0.pack");
  Loader loader = make_loader(make_cache(DiskFeature::open(file, {.updates = folder_ / "none"}), "20%"), options_);
  run_epoch(loader);
  EXPECT_EQ(std::filesystem::last_write_time(folder_ / "packed/rank0-feature0-0.pack"), written);
}

TEST_F(Packed, OtherLoadersShareTheHotRowsAndLeaveThemInPlace) {
  const Stack stack(cached_stack(), make_table({kNodes, 128}), Stack::Access::kReadOnly);
  const Array table = make_table({kNodes, 128});
  Loader training = make_loader(stack.top(), options_);
  const Ids hot = ids_of(stack.top()->cached_ids());
  LoaderOptions other{.fanouts = {4, 4}, .batch_size = 10, .seed = 5};
  Loader unpacked = make_loader(stack.top(), other);
  other.packed = folder_ / "validation";
  Loader packed = make_loader(stack.top(), other);
  for (Loader* loader : {&training, &unpacked, &packed, &training}) {
    for (const Batch& batch : *loader) EXPECT_TRUE(are_rows(batch.lease, table, ids_of(batch.input_nodes)));
  }
  EXPECT_THAT(ids_of(stack.top()->cached_ids()), testing::IsSupersetOf(hot));
}

TEST_F(Packed, ABatchOutlivesItsLoaderAndItsFeature) {
  Stack stack(cached_stack(), table_, Stack::Access::kReadOnly);
  const Batch batch = make_loader(stack.take_top(), options_).next().value();
  EXPECT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
}

TEST_F(Packed, EachStoredFeatureOfAStoreGetsAPack) {
  const Array weights = make_table({8 * kNodes, 3}, kUInt8, 1);
  const Array years = make_table({kNodes}, kInt64, 2);
  const FeatureStore store({{{Domain::kNode, "", "x"}, make_cache(DiskFeature::open(folder_.save(table_)), "20%")},
                            {{Domain::kNode, "", "year"}, MemoryFeature::create(years)},
                            {{Domain::kEdge, "", "w"}, DiskFeature::open(folder_.save(weights))}});
  options_.gather = true;
  for (const Batch& batch : Loader(graph_, store, seeds_, options_)) {
    EXPECT_TRUE(are_rows(batch.node_features.at("x").array, table_, ids_of(batch.input_nodes)));
    EXPECT_TRUE(are_rows(batch.node_features.at("year").array, years, ids_of(batch.input_nodes)));
    for (const int layer : {0, 1})
      EXPECT_TRUE(are_rows(batch.edge_features[layer].at("w").array, weights, ids_of(batch.edge_ids[layer])));
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_ / "packed"), {}), 2);
  for (const FeatureKey& key : store.keys()) EXPECT_EQ(store.at(key)->stats().tiers[0].hint_errors, 0);
}

TEST_F(Packed, BadOptionsAreRefused) {
  const auto disk = DiskFeature::open(folder_.save(table_));
  const auto loader_with = [&](const PackFolders& folders, int64_t epochs) {
    return make_loader(disk, {.fanouts = {2}, .packed = folders, .distinct_epochs = epochs});
  };
  EXPECT_RAISES(ValueError, loader_with({}, 2), "distinct_epochs", "packed");
  EXPECT_RAISES(ValueError, loader_with(folder_ / "packed", 0), "distinct_epochs is 0");
  EXPECT_RAISES(ValueError, loader_with(folder_ / "packed", INT64_MAX), "limit");
  EXPECT_RAISES(ValueError, loader_with("", 1), "empty");
  EXPECT_RAISES(IoError, loader_with(folder_.save(table_), 1), "cannot create the folder");
  EXPECT_FALSE(Loader(graph_, disk, Ids(), options_).next());
}

}  // namespace
}  // namespace featcache::test
