#include <algorithm>
#include <cerrno>
#include <fstream>
#include <thread>

#include "formats/npy.h"
#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/readers.h"
#include "support/target.h"

namespace featcache::test {
namespace {

class Loading : public testing::Test {
 protected:
  Loader make(const LoaderOptions& options) { return {graph_, cache_, seeds_, options}; }

  static std::vector<std::vector<Ids>> epoch_of(Loader& loader) {
    std::vector<std::vector<Ids>> batches;
    for (const Batch& batch : loader) batches.push_back(flatten(batch));
    return batches;
  }

  static Ids distinct(Ids ids) {
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

  /// Of the file's mapping.
  static int64_t resident_kilobytes(const std::filesystem::path& file) {
    std::ifstream maps("/proc/self/smaps");
    std::string word;
    while (maps >> word && !word.ends_with("/" + file.filename().string())) continue;
    while (maps >> word && word != "Rss:") continue;
    int64_t kilobytes = -1;
    maps >> kilobytes;
    return kilobytes;
  }

  [[nodiscard]] int64_t ids_requested() const {
    const TierStats stats = cache_->stats().tiers[0];
    return stats.hits + stats.misses;
  }

  const Graph graph_ = skewed_graph(600, 6000, kInt32).to(target());
  const Array table_ = make_table({600, 5});
  const Ids seeds_ = ids_from(50, 105);
  TempFolder folder_;
  DiskControl control_;
  const std::shared_ptr<Feature> cache_ = make_cache(control_.open(folder_.save(table_)), "20%");
};

TEST_F(Loading, DeliversEachSeedOnceWithItsRowsAndLabels) {
  const Array labels = make_table({600, 2}, kInt64);
  for (const bool gather : {false, true}) {
    Loader loader = make({.fanouts = {3, 2}, .batch_size = 20, .labels = labels, .gather = gather});
    std::vector<Batch> batches;
    for (Batch& batch : loader) batches.push_back(std::move(batch));
    EXPECT_EQ(std::ssize(batches), loader.num_batches());
    EXPECT_FALSE(loader.next());

    Ids seen;
    for (const Batch& batch : batches) {
      EXPECT_TRUE(are_rows(gather ? batch.features : batch.lease.gather(), table_, ids_of(batch.input_nodes)));
      EXPECT_TRUE(are_rows(batch.labels, labels, ids_of(batch.seeds)));
      EXPECT_EQ(batch.blocks[0].placement(), target());
      EXPECT_EQ(batch.labels.placement(), target());
      std::ranges::copy(ids_of(batch.seeds), std::back_inserter(seen));
    }
    EXPECT_NE(seen, seeds_);
    std::ranges::sort(seen);
    EXPECT_EQ(seen, seeds_);
  }
}

TEST_F(Loading, EpochsDifferAndAreRepeatable) {
  Loader first = make({.fanouts = {2}, .batch_size = 40, .shuffle = false, .seed = 3});
  Loader second = make({.fanouts = {2}, .batch_size = 40, .shuffle = false, .batches_in_flight = 1, .seed = 3});
  const auto one = epoch_of(first);
  const auto two = epoch_of(first);
  EXPECT_EQ(one[1][0], ids_from(90, 40));
  EXPECT_NE(one, two);
  EXPECT_TRUE(second.next());  // Leaving an epoch early does not change the next.
  EXPECT_EQ(epoch_of(second), two);
}

TEST_F(Loading, CountsItsBatches) {
  const auto count = [&](const LoaderOptions& options) {
    Loader loader = make(options);
    EXPECT_EQ(std::ssize(epoch_of(loader)), loader.num_batches());
    return loader.num_batches();
  };
  EXPECT_EQ(count({.fanouts = {}, .batch_size = 50}), 3);
  EXPECT_EQ(count({.fanouts = {}, .batch_size = 50, .drop_last = true}), 2);
  EXPECT_EQ(count({.fanouts = {}, .batch_size = 50, .max_batches = 1}), 1);
  EXPECT_EQ(count({.fanouts = {}, .batch_size = INT64_MAX}), 1);
  EXPECT_FALSE(Loader(graph_, cache_, Ids{}, {.fanouts = {2}}).next());
}

TEST_F(Loading, RanksShareTheSeedsInEqualNumbersOfBatchesThatAreNeverEmpty) {
  for (const int64_t count : {0, 2, 12, 13, 14, 19}) {
    for (const int64_t batch_size : {1, 2, 5}) {
      SCOPED_TRACE(testing::Message() << count << " seeds in batches of " << batch_size);
      Ids seen;
      for (int64_t rank = 0; rank < 3; ++rank) {
        Loader loader(graph_, cache_, ids_from(0, count),
                      {.fanouts = {}, .batch_size = batch_size, .rank = rank, .world_size = 3});
        int64_t batches = 0;
        for (const Batch& batch : loader) {
          EXPECT_THAT(batch.seeds.size(), testing::AllOf(testing::Ge(1), testing::Le(batch_size)));
          std::ranges::copy(ids_of(batch.seeds), std::back_inserter(seen));
          ++batches;
        }
        EXPECT_EQ(batches, (count + 3 * batch_size - 1) / (3 * batch_size));
        EXPECT_EQ(batches, loader.num_batches());
      }
      EXPECT_EQ(std::ssize(seen), batch_size == 1 || count < 3 ? (count + 2) / 3 * 3 : count);
      EXPECT_EQ(distinct(seen), ids_from(0, count));
    }
  }
}

TEST_F(Loading, TheRanksBatchesTogetherAreTheBatchOfOneLoader) {
  const auto ranked = [&](int64_t rank) {
    return make({.fanouts = {3, 2}, .batch_size = 15, .drop_last = true, .seed = 4, .rank = rank, .world_size = 2});
  };
  std::array ranks{ranked(0), ranked(1)};
  Loader whole = make({.fanouts = {3, 2}, .batch_size = 30, .drop_last = true, .seed = 4});
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (Loader& loader : ranks) loader.start_epoch();
    for (const Batch& expected : whole) {
      Ids seeds;
      Ids nodes;
      for (Loader& loader : ranks) {
        const Batch batch = *loader.next();
        std::ranges::copy(ids_of(batch.seeds), std::back_inserter(seeds));
        std::ranges::copy(ids_of(batch.input_nodes), std::back_inserter(nodes));
      }
      EXPECT_THAT(seeds, testing::UnorderedElementsAreArray(ids_of(expected.seeds)));
      EXPECT_EQ(distinct(nodes), distinct(ids_of(expected.input_nodes)));
    }
    for (Loader& loader : ranks) EXPECT_FALSE(loader.next());
  }
}

TEST_F(Loading, RanksDrawNegativesOfTheirOwn) {
  const Array same_edge = relaid(Ids(8, 1), 0, kInt64, {2, 4}, {});
  const auto nodes = [&](int64_t rank) {
    const LoaderOptions options{.fanouts = {}, .sampling = {.negatives = 5}, .rank = rank, .world_size = 2};
    return ids_of(Loader(graph_, cache_, same_edge, options).next()->seeds);
  };
  EXPECT_NE(nodes(0), nodes(1));
}

TEST_F(Loading, ResumesWithTheBatchesThatItWouldHaveGiven) {
  const LoaderOptions options{.fanouts = {2}, .batch_size = 10, .seed = 3, .rank = 1, .world_size = 2};
  Loader loader = make(options);
  const std::array epochs{epoch_of(loader), epoch_of(loader), epoch_of(loader)};
  Loader fresh = make(options);
  fresh.resume(1, 4);
  EXPECT_EQ(epoch_of(fresh), std::vector(epochs[1].begin() + 4, epochs[1].end()));
  EXPECT_EQ(epoch_of(fresh), epochs[2]);
  for (const int64_t batch : {3, 1, 1}) {  // Within one epoch, while its later batches are in flight.
    loader.resume(0, batch);
    EXPECT_EQ(flatten(*loader.next()), epochs[0][batch]);
  }
  loader.resume(0, loader.num_batches());
  EXPECT_TRUE(epoch_of(loader).empty());
  EXPECT_RAISES(ValueError, loader.resume(-1), "epoch is -1");
  EXPECT_RAISES(ValueError, loader.resume(0, 7), "batch 7", "6 batches");
  EXPECT_EQ(epoch_of(loader), epochs[1]);
}

TEST_F(Loading, MappedLabelsDoNotStayResident) {
  constexpr int64_t kWidth = 1024;
  const Array labels = make_table({600, kWidth}, kInt64);
  const std::filesystem::path file = folder_.save(labels);
  const Array mapped = load_npy(file);
  Ids seeds = seeds_;
  seeds.insert(seeds.end(), {599, 0, 60});
  Loader loader(graph_, cache_, seeds, {.fanouts = {2}, .batch_size = 20, .labels = mapped});
  Loader in_memory(graph_, cache_, seeds, {.fanouts = {2}, .batch_size = 20, .labels = labels});
  for (const Batch& batch : loader) {
    EXPECT_EQ(flatten(batch), flatten(*in_memory.next()));
    EXPECT_TRUE(are_rows(batch.labels, labels, ids_of(batch.seeds)));
  }
  EXPECT_EQ(resident_kilobytes(file), 0);
  EXPECT_TRUE(bytes_of(mapped) == bytes_of(labels));
  EXPECT_GT(resident_kilobytes(file), 0);
}

TEST_F(Loading, ReadsAheadOfTheConsumerButNoFurtherThanItsLimit) {
  Loader loader = make({.fanouts = {}, .batch_size = 10, .batches_in_flight = 3});
  const auto expect_requested = [&](int64_t ids) {
    EXPECT_TRUE(eventually([&] { return ids_requested() >= ids; }));
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    EXPECT_EQ(ids_requested(), ids);
  };
  control_.hold();
  loader.start_epoch();
  expect_requested(30);
  // Abandoned batches hold memory until their reads end.
  loader.start_epoch();
  expect_requested(30);
  control_.release();
  expect_requested(60);
  EXPECT_TRUE(loader.next());
  expect_requested(70);
}

TEST_F(Loading, ReadsFewerBatchesAheadIfTheirBookkeepingWouldBreakTheMemoryBound) {
  // 6 MB of rows a batch, but 24 MB for their ids, addresses and so on.
  Loader loader(graph_, cache_, Ids(900'000, 7), {.fanouts = {}, .batch_size = 300'000});
  loader.start_epoch();
  EXPECT_TRUE(eventually([&] { return ids_requested() > 0; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_EQ(ids_requested(), 300'000);
  EXPECT_TRUE(loader.next());
  EXPECT_TRUE(eventually([&] { return ids_requested() == 600'000; }));
}

TEST_F(Loading, AFailedBatchThrowsAndTheEpochGoesOn) {
  // With O_DIRECT, the reads of both batches could begin in the file's first block.
  const auto cache = make_cache(control_.open(folder_.save(table_), {.direct_io = false}), "20%");
  Loader loader(graph_, cache, seeds_, {.fanouts = {}, .batch_size = 35, .shuffle = false, .batches_in_flight = 1});
  control_.inject([](const ReadOp& read, int64_t result) { return read.offset <= 128 + 50 * 20 ? -EIO : result; });
  EXPECT_RAISES(IoError, loader.next(), "Input/output error");
  EXPECT_TRUE(are_rows(loader.next()->lease, table_, ids_from(85, 35)));
}

TEST_F(Loading, LeavingByAnExceptionDoesNotWaitForQueuedBatches) {
  const auto train = [&] {
    Loader loader = make({.fanouts = {3}, .batch_size = 5});
    control_.hold();
    loader.start_epoch();
    EXPECT_TRUE(eventually([&] { return control_.held() > 0; }));
    throw std::logic_error("the model diverged");
  };
  EXPECT_RAISES(std::logic_error, train(), "diverged");
  control_.release();
  EXPECT_TRUE(are_rows(cache_->read(seeds_), table_, seeds_));
}

TEST_F(Loading, SeveralConsumersShareAnEpoch) {
  Loader loader = make({.fanouts = {2}, .batch_size = 4});
  std::atomic<int64_t> seeds = 0;
  std::vector<std::jthread> consumers(3);
  for (std::jthread& consumer : consumers) {
    consumer = std::jthread([&] {
      while (const std::optional<Batch> batch = loader.next()) seeds += batch->seeds.size();
    });
  }
  consumers.clear();
  EXPECT_EQ(seeds, 105);
}

TEST_F(Loading, RejectsBadArgumentsAtOnce) {
  EXPECT_RAISES(ValueError, make({.fanouts = {2}, .batch_size = 0}), "batch size");
  EXPECT_RAISES(ValueError, make({.fanouts = {2}, .batches_in_flight = 0}), "batches_in_flight");
  EXPECT_RAISES(ValueError, make({.fanouts = {2}, .world_size = 0}), "world_size is 0");
  EXPECT_RAISES(ValueError, make({.fanouts = {2}, .rank = 2, .world_size = 2}), "rank is 2", "0 to 1");
  EXPECT_RAISES(ValueError, make({.fanouts = {-3}}), "-3");
  EXPECT_RAISES(ValueError, make({.fanouts = {2}, .labels = make_table({599})}), "600 nodes", "599 rows");
  EXPECT_RAISES(ValueError, Loader(graph_, MemoryFeature::create(make_table({10, 2})), seeds_, {}), "features",
                "10 rows");
  EXPECT_RAISES(ValueError, Loader(graph_, nullptr, seeds_, {}), "null");
  EXPECT_RAISES(IndexError, Loader(graph_, cache_, Ids{600}, {}), "seed 600");
}

}  // namespace
}  // namespace featcache::test
