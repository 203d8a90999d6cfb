#include <thread>

#include "runtime/arrays.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class Store : public testing::Test {
 protected:
  static FeatureStoreOptions budgets(Capacity each) {
    return {each, target().on_device() ? std::optional(each) : std::nullopt};
  }

  /// Each cache of the feature, from the top.
  static std::vector<TierStats> caches_of(const FeatureStore& store, const FeatureKey& key) {
    std::vector<TierStats> tiers = store.at(key)->stats().tiers;
    tiers.pop_back();
    return tiers;
  }

  const FeatureKey papers_{Domain::kNode, "paper", "feat"};
  const FeatureKey authors_{Domain::kNode, "author", "feat"};
  const FeatureKey weights_{Domain::kEdge, "author:writes:paper", "feat"};
  const Array paper_rows_ = make_table({4000, 128});
  const Array author_rows_ = make_table({8000, 16}, kFloat16);
  const Array weight_rows_ = make_table({20'000}, kFloat32);
  TempFolder folder_;
  DiskControl paper_disk_;
  DiskControl author_disk_;
  std::vector<FeatureStore::Entry> entries_{
      {papers_, paper_disk_.open(folder_.save(paper_rows_), {.updates = folder_ / "updates"})},
      {authors_, author_disk_.open(folder_.save(author_rows_))},
      {weights_, DiskFeature::open(folder_.save(weight_rows_))}};
};

TEST_F(Store, FindsFeaturesByDomainTypeAndName) {
  const FeatureStore store(entries_, budgets("10%"));
  EXPECT_EQ(store.keys(), (std::vector{authors_, papers_, weights_}));
  EXPECT_TRUE(store.contains(weights_));
  EXPECT_FALSE(store.contains({Domain::kEdge, "paper", "feat"}));
  EXPECT_EQ(store.at(authors_)->dtype(), kFloat16);
  EXPECT_RAISES(IndexError, store.at({Domain::kEdge, "paper", "feat"}), R"(no feature (edge, "paper", "feat"))",
                R"((node, "author", "feat"))");
}

TEST_F(Store, GivesEachFeatureTheSameShareOfItsRowsWithinEachBudget) {
  constexpr int64_t kBudget = 600'000;
  const FeatureStore store(entries_, budgets(kBudget));
  const size_t levels = target().on_device() ? 2 : 1;
  ASSERT_EQ(caches_of(store, papers_).size(), levels);
  for (size_t level = 0; level < levels; ++level) {
    int64_t bytes = 0;
    for (const FeatureKey& key : store.keys()) {
      const TierStats cache = caches_of(store, key)[level];
      bytes += cache.capacity_bytes;
      const double share = cache.placement.on_device() ? 0.18 : 0.17;
      EXPECT_NEAR(static_cast<double>(cache.capacity_rows) / store.at(key)->num_rows(), share, 0.015) << key.type;
    }
    EXPECT_LE(bytes, kBudget);
    EXPECT_GE(bytes, kBudget * 95 / 100);
  }
}

TEST_F(Store, WeightsShiftTheSplitAndWhatOneCannotUseGoesToTheOthers) {
  entries_[1].weight = 1000;
  entries_[2].weight = 0;
  const FeatureStore store(entries_, budgets(1'000'000));
  const TierStats authors = caches_of(store, authors_)[0];
  EXPECT_EQ(authors.capacity_rows, 8000);
  EXPECT_GE(caches_of(store, papers_)[0].capacity_bytes, (1'000'000 - authors.capacity_bytes) * 97 / 100);
  for (const TierStats& cache : caches_of(store, weights_)) EXPECT_EQ(cache.capacity_bytes, 0);
  EXPECT_EQ(store.at(weights_)->read(Ids{1}).placement(), target());
}

TEST_F(Store, CachesEachTableOnceAndOnlyWhereItHelps) {
  const FeatureKey alias{Domain::kNode, "paper", "again"};
  const FeatureKey labels{Domain::kNode, "paper", "label"};
  const FeatureKey at_hand{Domain::kNode, "paper", "year"};
  entries_.push_back({alias, entries_[0].feature});
  entries_.push_back({labels, MemoryFeature::create(make_table({4000}))});
  entries_.push_back({at_hand, MemoryFeature::create(make_table({4000}).to(target()))});
  const FeatureStore store(entries_, budgets("10%"));
  EXPECT_EQ(store.at(alias), store.at(papers_));
  EXPECT_EQ(caches_of(store, labels).size(), target().on_device() ? 1 : 0);
  EXPECT_EQ(store.at(at_hand), entries_.back().feature);
}

TEST_F(Store, ReadsOfSeveralFeaturesAreOutstandingTogether) {
  const FeatureStore store(entries_, budgets("10%"));
  const Ids ids = random_ids(50, 4000);
  paper_disk_.hold();
  author_disk_.hold();
  std::vector<Array> rows;
  std::thread reader([&] { rows = store.read({{papers_, ids}, {authors_, ids}, {weights_, ids}}); });
  EXPECT_TRUE(eventually([&] { return paper_disk_.held() > 0 && author_disk_.held() > 0; }));
  paper_disk_.release();
  author_disk_.release();
  reader.join();
  ASSERT_EQ(rows.size(), 3);
  EXPECT_TRUE(are_rows(rows[0], paper_rows_, ids));
  EXPECT_TRUE(are_rows(rows[1], author_rows_, ids));
  EXPECT_TRUE(are_rows(rows[2], weight_rows_, ids));
  EXPECT_RAISES(IndexError, store.read({{authors_, ids}, {papers_, Ids{4000}}}), "id 4000");
}

TEST_F(Store, FlushesAndClosesEveryFeature) {
  const FeatureStore store(entries_, budgets("10%"));
  static_cast<void>(store.at(papers_)->update_async(Ids{3}, slice(paper_rows_, 9, 10)));
  store.flush();
  EXPECT_EQ(paper_disk_.database().unsynced_log_bytes, 0);
  EXPECT_TRUE(are_rows(entries_[0].feature->read(Ids{3}), paper_rows_, {9}));
  store.close();
  for (const FeatureKey& key : store.keys()) EXPECT_RAISES(ValueError, store.at(key)->read(Ids{0}), "closed");
}

TEST_F(Store, AKvFeatureSaysHowManyRowsToExpect) {
  const FeatureKey users{Domain::kNode, "user", "embedding"};
  entries_.push_back({users, KvFeature::open(folder_ / "users", {Shape{128}, kFloat32})});
  EXPECT_TRUE(FeatureStore(entries_).contains(users));
  EXPECT_RAISES(ValueError, FeatureStore(entries_, budgets("10%")), "user", "expected_rows");
  entries_.back().expected_rows = 4000;
  const FeatureStore store(entries_, budgets("10%"));
  EXPECT_NEAR(caches_of(store, users)[0].capacity_rows, caches_of(store, papers_)[0].capacity_rows, 32);
}

TEST_F(Store, RefusesBadEntries) {
  const auto with = [&](const FeatureStore::Entry& entry) { return FeatureStore({entries_[0], entry}); };
  EXPECT_RAISES(ValueError, with(entries_[0]), "paper", "twice");
  EXPECT_RAISES(ValueError, with({authors_, nullptr}), "author", "null");
  EXPECT_RAISES(ValueError, with({authors_, entries_[1].feature, -1}), "weight", "-1");
}

}  // namespace
}  // namespace featcache::test
