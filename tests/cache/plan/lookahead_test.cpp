#include <array>
#include <cerrno>
#include <deque>
#include <future>

#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"
#include "sampling/shuffle.h"
#include "support/stacks.h"
#include "support/traces.h"
#include "table/tier.h"

namespace featcache::test {
namespace {

constexpr int64_t kSkewedRows = 6000;
constexpr int64_t kFloatsPerRow = 128;

/// Occupies the CPU's workers while it lives, so that reads from memory stay in flight.
class BusyWorkers {
 public:
  BusyWorkers() {
    const std::shared_future<void> freed = free_.get_future();
    for (int64_t worker = 0; worker < cpu_workers().size(); ++worker) cpu_workers().post([freed] { freed.wait(); });
  }

 private:
  /// Destroying it ends the waits.
  std::promise<void> free_;
};

class Lookahead : public testing::Test {
 protected:
  /// Waits until the process holds no host cache. A dropped one, perhaps an earlier test's, lives until its reads end.
  [[nodiscard]] bool all_caches_are_freed() const {
    return eventually([&] {
      const MemoryStats held = memory_->stats().host_memory;
      return held.cache_bytes == 0 && held.spare_bytes == 0;
    });
  }

  /// Announces as far ahead as the cache has room, and holds the last four leases. Returns the hit rate.
  double replay(Feature& cache, const std::vector<Ids>& trace, bool announce = true) const {
    const TierStats before = cache.stats().tiers[0];
    std::deque<Announcement> announced;
    std::deque<RowLease> held;
    int64_t ids_ahead = 0;
    for (size_t batch = 0; batch < trace.size(); ++batch) {
      while (announce && ids_ahead < before.lookahead_ids && batch + announced.size() < trace.size()) {
        const Ids& next = trace[batch + announced.size()];
        announced.push_back(cache.announce(Array(next).to(target())));
        ids_ahead += std::ssize(next);
      }
      held.push_back(cache.acquire(Array(trace[batch]).to(target())));
      if (announce) announced.pop_front();
      ids_ahead -= std::ssize(trace[batch]);
      if (held.size() <= held_) continue;
      EXPECT_TRUE(are_rows(held.front().gather(), table_, trace[batch - held_]));
      held.pop_front();
    }
    const TierStats after = cache.stats().tiers[0];
    return hit_rate(after.hits - before.hits, trace);
  }

  /// A GpuCache cannot evict a leased row.
  const size_t held_ = target().on_device() ? 0 : 4;
  const Array table_ = make_table({kSkewedRows, kFloatsPerRow}, kFloat32);
  const std::shared_ptr<Feature> memory_ = MemoryFeature::create(table_);
  const std::vector<Ids> trace_ = skewed_trace(kSkewedRows, 120, 100, 1);
};

TEST_F(Lookahead, ComesCloseToTheOptimalPolicy) {
  const std::shared_ptr<Feature> cache = make_cache(memory_, "10%");
  const double best = hit_rate(optimal_hits(trace_, cache->stats().tiers[0].capacity_rows), trace_);
  const double found = replay(*cache, trace_);
  EXPECT_LE(found, best);
  EXPECT_GE(found, best - (target().on_device() ? 0.04 : 0.02));
  EXPECT_GE(found, replay(*make_cache(memory_, "10%"), trace_, false) + 0.05);
}

TEST_F(Lookahead, WorksForLruAndAfterTheSequenceNumbersWrapAround) {
  const std::shared_ptr<Feature> cache = make_cache(memory_, "10%", Policy::kLru);
  const double fresh = replay(*make_cache(memory_, "10%", Policy::kLru), trace_);
  EXPECT_GE(fresh, replay(*make_cache(memory_, "10%", Policy::kLru), trace_, false) + 0.1);
  for (int batch = 0; batch < (target().on_device() ? 1000 : 65'500); ++batch)
    static_cast<void>(cache->announce(Ids()));
  EXPECT_NEAR(replay(*cache, trace_), fresh, 0.005);
}

TEST_F(Lookahead, ForgetsHintsThatAreWithdrawnOrNeverComeTrue) {
  const double alone = replay(*make_cache(memory_, "10%"), trace_);
  for (const bool withdrawn : {true, false}) {
    const std::shared_ptr<Feature> cache = make_cache(memory_, "10%");
    std::vector<Announcement> wrong;
    for (const Ids& ids : skewed_trace(kSkewedRows, 30, 99, 2)) wrong.push_back(cache->announce(ids));
    if (withdrawn) wrong.clear();
    const double first = replay(*cache, trace_);
    EXPECT_GE(withdrawn ? first : replay(*cache, trace_), alone - 0.005);
  }
}

TEST_F(Lookahead, AReadThatWasNotAnnouncedUsesUpNoHint) {
  const std::shared_ptr<Feature> cache = make_cache(memory_, "10%");
  for (int round = 0; round < 5; ++round) static_cast<void>(cache->read(ids_from(0, 1000)));
  const Ids cold = ids_from(5000, 100);
  const Announcement later = cache->announce(cold);
  static_cast<void>(cache->read(ids_from(5000, 101)));
  for (int round = 0; round < 5; ++round) static_cast<void>(cache->read(ids_from(0, 1000)));
  const int64_t misses = cache->stats().tiers[0].misses;
  EXPECT_TRUE(are_rows(cache->read(cold), table_, cold));
  EXPECT_EQ(cache->stats().tiers[0].misses, misses);
}

TEST_F(Lookahead, AReadThatNamesItsAnnouncementLeavesThatOfALookalike) {
  const std::shared_ptr<Feature> cache = make_cache(memory_, "10%");
  const auto flood = [&] {
    for (int round = 0; round < 5; ++round) static_cast<void>(cache->read(ids_from(0, 1000)));
  };
  flood();
  // They differ only in ids that a guess does not compare.
  const Ids cold = ids_from(5000, 100);
  Ids lookalike = ids_from(4000, 100);
  for (size_t i = 0; i < cold.size(); i += 7) lookalike[i] = cold[i];
  const Announcement later = cache->announce(cold);
  static_cast<void>(cache->read(ids_from(5000, 101)));
  const Announcement now = cache->announce(lookalike);
  EXPECT_TRUE(are_rows(cache->read_async(Array(lookalike).to(target()), {}, now).wait(), table_, lookalike));
  Tier& tier = Tier::of(*cache);
  EXPECT_EQ(tier.most_announced_ids(), 100);
  flood();
  const int64_t misses = cache->stats().tiers[0].misses;
  EXPECT_TRUE(are_rows(cache->acquire_async(cold, {}, later).wait(), table_, cold));
  EXPECT_EQ(cache->stats().tiers[0].misses, misses);
  EXPECT_EQ(tier.most_announced_ids(), 0);
}

TEST_F(Lookahead, EveryCacheOfAStackLearnsThatABatchHasComeEvenIfItIsNotAsked) {
  const std::shared_ptr<Feature> lowest = HostCache::create(memory_, "20%");
  const std::shared_ptr<Feature> top = make_cache(HostCache::create(lowest, "10%"), "300%");
  for (int round = 0; round < 2; ++round) {
    const Announcement held = top->announce(trace_[0]);
    EXPECT_EQ(Tier::of(*lowest).most_announced_ids(), 100);
    EXPECT_TRUE(are_rows(top->read(trace_[0]), table_, trace_[0]));
    EXPECT_EQ(Tier::of(*top).most_announced_ids(), 0);
  }
}

TEST_F(Lookahead, ReadingTheWholeTableFillsOnlyACacheThatHoldsIt) {
  for (const auto& table : {memory_, MemoryFeature::create(table_.to(target().on_device() ? "pinned" : "cpu"))}) {
    const std::shared_ptr<Feature> small = make_cache(table, "10%", Policy::kLru);
    const std::shared_ptr<Feature> large = make_cache(table, "300%", Policy::kLru);
    static_cast<void>(small->read(Ids{5}));
    for (const auto& cache : {small, large}) EXPECT_TRUE(are_rows(cache->read(), table_, ids_from(0, kSkewedRows)));
    EXPECT_EQ(ids_of(small->cached_ids()), Ids{5});
    EXPECT_EQ(large->cached_ids().size(), kSkewedRows);
  }
}

TEST_F(Lookahead, TheReadsOfManyCachesShareOneAllowanceOfSpareRows) {
  constexpr int64_t kCaches = 20;
  const Ids ids = ids_from(0, 4000);
  ASSERT_TRUE(all_caches_are_freed());
  const BusyWorkers busy;
  std::vector<Future<Array>> reads;
  for (int64_t i = 0; i < kCaches; ++i) {
    const auto cache = HostCache::create(memory_, "10%");
    reads.push_back(cache->read_async(ids, {}, cache->announce(ids)));
  }
  const int64_t spare_bytes = memory_->stats().host_memory.spare_bytes;
  EXPECT_GT(spare_bytes, 0);
  EXPECT_LE(spare_bytes, allowance::kSpareRowsForReads + (2 << 20));
}

TEST_F(Lookahead, ACacheThatIsDroppedWhileBatchesAwaitEachOtherFreesItsMemory) {
  ASSERT_TRUE(all_caches_are_freed());
  {
    const BusyWorkers busy;
    const auto cache = HostCache::create(MemoryFeature::create(table_), "10%");
    for (int batch = 0; batch < 2; ++batch) static_cast<void>(cache->read_async(ids_from(0, 50)));
  }
  EXPECT_TRUE(all_caches_are_freed());
}

TEST_F(Lookahead, StatsShowWhatACacheHoldsAndItsSpareRowsAreGivenBack) {
  ASSERT_TRUE(all_caches_are_freed());
  std::shared_ptr<Feature> host = HostCache::create(memory_, "10%");
  std::shared_ptr<Feature> top = target().on_device() ? GpuCache::create(host, "2%") : host;
  const Ids large = ids_from(0, 2000);
  {
    const Announcement announcement = host->announce(large);
    const RowLease lease = host->acquire(large);
    const Stats stats = host->stats();
    EXPECT_GE(stats.tiers[0].spare_bytes, 2000 * 512);
    EXPECT_GT(stats.tiers[0].held_bytes, stats.tiers[0].capacity_bytes * 9 / 10 + stats.tiers[0].spare_bytes);
    EXPECT_EQ(stats.host_memory.spare_bytes, stats.tiers[0].spare_bytes);
  }
  const Announcement announcement = top->announce(large);
  EXPECT_TRUE(are_rows(top->read(large), table_, large));
  EXPECT_TRUE(eventually([&] { return host->stats().tiers[0].spare_bytes == 0; }));
  const Stats stats = host->stats();
  EXPECT_LE(stats.tiers[0].held_bytes, stats.tiers[0].capacity_bytes);
  EXPECT_EQ(stats.host_memory.cache_bytes, stats.tiers[0].held_bytes);
  EXPECT_GT(top->stats().tiers[0].held_bytes, top->stats().tiers[0].capacity_bytes * 9 / 10);
  EXPECT_EQ(stats.device_memory.cache_bytes > 0, target().on_device());
  const Ids cached = ids_of(host->cached_ids());
  EXPECT_TRUE(are_rows(host->read(cached), table_, cached));
  top = host = nullptr;
  EXPECT_TRUE(all_caches_are_freed());
}

TEST_F(Lookahead, TakesNothingFromACacheThatHoldsEveryRowOrHasItTurnedOff) {
  const auto off = target().on_device() ? GpuCache::create(memory_, "10%", {.lookahead = false})
                                        : HostCache::create(memory_, "10%", {.lookahead = false});
  for (const std::shared_ptr<Feature>& feature : {make_cache(memory_, "300%"), off, memory_}) {
    EXPECT_EQ(feature->stats().tiers[0].lookahead_ids, 0);
    const Announcement ignored = feature->announce(trace_[0]);
    EXPECT_TRUE(are_rows(feature->read(trace_[0]), table_, trace_[0]));
    EXPECT_RAISES(IndexError, static_cast<void>(feature->announce(Array(Ids{kSkewedRows}).to(target()))), "6000");
  }
  EXPECT_GT(off->stats().tiers[0].capacity_rows, make_cache(memory_, "10%")->stats().tiers[0].capacity_rows);
}

TEST_F(Lookahead, AWarmStartFillsEachCacheWithTheFirstRows) {
  const std::shared_ptr<Feature> top =
      make_cache(target().on_device() ? HostCache::create(memory_, "20%") : memory_, "10%");
  EXPECT_RAISES(IndexError, top->warm_up(Ids{0, -1}), "-1");
  EXPECT_EQ(top->cached_ids().size(), 0);
  EXPECT_EQ(memory_->cached_ids().size(), 0);
  Ids wanted = ids_from(0, kSkewedRows);
  shuffle(std::span(wanted), 5);
  top->warm_up(wanted);
  const std::vector<TierStats> tiers = top->stats().tiers;
  const int64_t largest = tiers.end()[-2].capacity_rows;
  EXPECT_LT(tiers.back().hits, largest * 21 / 20);
  EXPECT_GT(top->cached_ids().size(), largest * 85 / 100);

  const Ids first(wanted.begin(), wanted.begin() + tiers[0].capacity_rows / 3);
  EXPECT_TRUE(are_rows(top->read(first), table_, first));
  EXPECT_EQ(top->stats().tiers[0].misses, tiers[0].misses);
}

TEST_F(Lookahead, AWarmStartUnderLruKeepsTheFirstRowsToo) {
  const std::shared_ptr<Feature> cache = make_cache(memory_, "10%", Policy::kLru);
  Ids wanted = ids_from(0, kSkewedRows);
  shuffle(std::span(wanted), 5);
  cache->warm_up(wanted);
  const TierStats before = cache->stats().tiers[0];
  wanted.resize(before.capacity_rows / 3);
  EXPECT_TRUE(are_rows(cache->read(wanted), table_, wanted));
  EXPECT_EQ(cache->stats().tiers[0].misses, before.misses);
}

TEST_F(Lookahead, AScanStopsIfTheGpuHasItsRows) {
  if (!target().on_device()) GTEST_SKIP() << "it needs two caches";
  TempFolder folder;
  const auto host = HostCache::create(DiskFeature::open(folder.save(table_), {.merge_gap_bytes = 64 << 10}), "20%");
  const auto gpu = GpuCache::create(host, "110%");
  const auto swept_in = [&](int64_t batches, uint64_t seed) {
    const int64_t before = host->stats().tiers[0].swept_rows;
    std::deque<std::pair<Ids, Announcement>> ahead;
    for (int64_t batch = 0; batch < batches; ++batch) {
      while (ahead.size() < 30) {
        const Ids ids = random_ids(150, kSkewedRows, seed++);
        ahead.emplace_back(ids, gpu->announce(ids));
      }
      EXPECT_TRUE(are_rows(gpu->read(ahead.front().first), table_, ahead.front().first));
      ahead.pop_front();
    }
    return host->stats().tiers[0].swept_rows - before;
  };
  if (host->stats().tiers[1].direct_io) {
    EXPECT_GT(swept_in(10, 0), 0);
  }
  gpu->warm_up(ids_from(0, kSkewedRows));
  // The plan is made again within 64 batches, but that one may still count misses from before the warm-up. The next
  // sees none, and ends the scan once the 30 announced batches have had their rows.
  swept_in(2 * 64 + 30, 1000);
  EXPECT_EQ(swept_in(40, 2000), 0);
}

TEST_F(Lookahead, ASavedHotSetWarmsTheNextRun) {
  const std::shared_ptr<Feature> first = make_cache(memory_, "10%");
  replay(*first, trace_, false);
  const Array hot = first->cached_ids();
  EXPECT_EQ(hot.size(), first->stats().tiers[0].capacity_rows);
  const std::vector<Ids> next = skewed_trace(kSkewedRows, 5, 100, 1);
  const std::shared_ptr<Feature> warm = make_cache(memory_, "10%");
  warm->warm_up(slice(hot, 0, 50));
  EXPECT_GT(replay(*warm, next, false), replay(*make_cache(memory_, "10%"), next, false) + 0.03);
}

TEST(NodesByDegree, AreThoseWithTheMostOutEdges) {
  const Graph graph = Graph::from_edges(Ids{3, 1, 3, 4, 3, 1, 2}, Ids{0, 0, 0, 0, 1, 2, 2}, 6).to(target());
  EXPECT_EQ(bytes_of(nodes_by_degree(graph, 3)), bytes_of(Ids{3, 1, 2}));
  EXPECT_EQ(bytes_of(nodes_by_degree(graph, 9)), bytes_of(Ids{3, 1, 2, 4, 0, 5}));
  EXPECT_EQ(nodes_by_degree(Graph(), 2).size(), 0);
  EXPECT_RAISES(ValueError, nodes_by_degree(graph, -1), "-1");
}

class LoaderLookahead : public Lookahead {
 protected:
  Loader make_loader(const std::shared_ptr<Feature>& rows, uint64_t seed, std::optional<int64_t> lookahead = {}) const {
    return {graph_, rows, ids_from(0, 600), {.fanouts = {3, 3}, .batch_size = 6, .seed = seed, .lookahead = lookahead}};
  }

  /// Returns the rows that the table has served.
  int64_t run_epoch(Loader& loader, const Feature& rows) const {
    for (const Batch& batch : loader) EXPECT_TRUE(are_rows(batch.lease, table_, ids_of(batch.input_nodes)));
    return rows.stats().tiers.back().hits;
  }

  std::shared_ptr<Feature> stack() const {
    const std::shared_ptr<Feature> host = HostCache::create(MemoryFeature::create(table_), "10%");
    return target().on_device() ? GpuCache::create(host, "2%") : host;
  }

  const Graph graph_ = [] {
    const Ids destinations = random_ids(10 * kSkewedRows, kSkewedRows, 3);
    return Graph::from_edges(skewed_ids(kSkewedRows, 10 * kSkewedRows, 4), destinations, kSkewedRows);
  }();
};

TEST_F(LoaderLookahead, SavesReadsAndChangesNoBatch) {
  std::vector<int64_t> reads;
  std::vector<std::string> batches;
  for (const std::optional<int64_t> lookahead : {std::optional<int64_t>(0), {4}, {}}) {
    const std::shared_ptr<Feature> rows = stack();
    Loader loader = make_loader(rows, 1, lookahead);
    reads.push_back(run_epoch(loader, *rows));
    batches.emplace_back();
    for (const Batch& batch : loader)
      batches.back() += bytes_of(batch.input_nodes) + bytes_of(batch.blocks[0].indices());
    EXPECT_EQ(batches.back(), batches.front());
  }
  EXPECT_LT(reads[1], reads[0]);
  EXPECT_LT(reads[2], reads[1] * 95 / 100);
  EXPECT_RAISES(ValueError, make_loader(memory_, 1, -1), "lookahead is -1");
}

/// By hand, as the order in which two loaders' threads announce, and so their gain, depends on the scheduler.
TEST_F(Lookahead, TwoSamplersThatTakeTurnsShareTheWindow) {
  const std::array traces{trace_, skewed_trace(kSkewedRows, 120, 100, 2)};
  const auto misses = [&](bool announce) {
    const std::shared_ptr<Feature> cache = make_cache(memory_, "10%");
    const size_t half = announce ? cache->stats().tiers[0].lookahead_ids / 200 : 0;
    std::array<std::vector<Announcement>, 2> announced;
    for (size_t batch = 0; batch < trace_.size(); ++batch) {
      for (const int sampler : {0, 1}) {
        const std::vector<Ids>& trace = traces[sampler];
        std::vector<Announcement>& own = announced[sampler];
        // In bursts, so that batches are not read in the order of their announcement.
        while (announce && batch % 4 == 0 && own.size() < std::min(batch + half, trace.size()))
          own.push_back(cache->announce(trace[own.size()]));
        EXPECT_TRUE(are_rows(cache->read(trace[batch]), table_, trace[batch]));
      }
    }
    return cache->stats().tiers[0].misses;
  };
  EXPECT_LT(misses(true), misses(false) * 95 / 100);
}

/// The model test's tables are too small for long scans.
TEST_F(LoaderLookahead, AScanShowsEveryUpdateAmongLeasesFaultsAndAbandonedEpochs) {
  // A GPU cache keeps some of the rows that were scanned for it. Below one, a scan pays reliably only with more slots.
  Stack stack(target().on_device() ? "gpu:2%/host:20%/disk" : "host:10%/disk", table_, Stack::Access::kUpdatable);
  if (!stack.top()->stats().tiers.back().direct_io) GTEST_SKIP() << "there is no scan without O_DIRECT";
  std::array loaders{make_loader(stack.top(), 1), make_loader(stack.top(), 2)};
  std::deque<std::pair<RowLease, std::string>> held;
  for (uint64_t step = 0; step < (target().on_device() ? 150 : 1500); ++step) {
    const uint64_t luck = mix(step);
    if (luck % 50 == 0) stack.control().fail_with(EIO);
    if (luck % 50 == 1 || step % 4 == 0) stack.control().heal();
    Loader& loader = loaders[luck % 7 == 0 ? 1 : 0];
    std::optional<Batch> batch;
    try {
      batch = luck % 61 == 0 ? std::nullopt : loader.next();
    } catch (const IoError&) {
      continue;
    }
    if (!batch) {
      loader.start_epoch();
      continue;
    }
    ASSERT_TRUE(are_rows(batch->lease, table_, ids_of(batch->input_nodes))) << step;
    held.emplace_back(batch->lease, bytes_of(batch->lease.gather()));
    for (; held.size() > luck % 6; held.pop_front())
      ASSERT_EQ(bytes_of(held.front().first.gather()), held.front().second);

    // Few rows are ever updated, as those are not scanned for.
    const Ids changed = skewed_ids(kSkewedRows, step % 8 == 0 ? 5 : 0, step);
    const Array values = make_table({std::ssize(changed), kFloatsPerRow}, kFloat32, step);
    static_cast<void>(stack.tiers()[luck % stack.tiers().size()]->update_async(changed, values));
    apply_to(table_, changed, values);
  }
  const TierStats host = stack.top()->stats().tiers.end()[-2];
  EXPECT_GT(host.swept_rows, host.misses / 4);
}

}  // namespace
}  // namespace featcache::test
