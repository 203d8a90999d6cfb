// Batches that were prefetched before an update.
#include <set>

#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class Refreshing : public testing::TestWithParam<std::string> {
 protected:
  [[nodiscard]] int64_t ids_requested() const {
    const TierStats stats = stack_.top()->stats().tiers[0];
    return stats.hits + stats.misses;
  }

  void update_async(const Ids& ids) {
    const Array values = make_table({std::ssize(ids), 5}, kFloat32, ++seed_);
    static_cast<void>(stack_.tiers()[seed_ % stack_.tiers().size()]->update_async(ids, values));
    apply_to(expected_, ids, values);
  }

  static Array rows_in(const Batch& batch) {
    return batch.lease.num_rows() > 0 ? batch.lease.gather() : batch.features;
  }

  const Graph graph_ = skewed_graph(300, 3000, kInt32).to(target());
  const Array expected_ = make_table({300, 5});
  Stack stack_{GetParam(), expected_, Stack::Access::kUpdatable};
  uint64_t seed_ = 0;
};

TEST_P(Refreshing, OnlyTheUpdatedRowsOfAPrefetchedBatchAreReadAgain) {
  const Ids seeds{7, 9, 7, 11, 13, 15};  // With a repeat, which the input nodes then have too.
  const Ids updated{7, 13, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29};
  for (const bool gather : {false, true}) {
    const LoaderOptions options{.fanouts = {4, 4}, .gather = gather};
    const Ids nodes = ids_of(Loader(graph_, stack_.top(), seeds, options).next().value_or(Batch()).input_nodes);
    const std::set<int64_t> distinct(nodes.begin(), nodes.end());
    const auto shared = std::ranges::count_if(updated, [&](int64_t id) { return distinct.contains(id); });

    update_async(ids_from(0, 300));  // Before the batch is begun, so none of these is read twice.
    const int64_t before = ids_requested();
    Loader loader(graph_, stack_.top(), seeds, options);
    loader.start_epoch();
    ASSERT_TRUE(eventually([&] { return ids_requested() == before + std::ssize(nodes); }));
    update_async(updated);
    update_async(updated);
    EXPECT_TRUE(are_rows(rows_in(loader.next().value_or(Batch())), expected_, nodes));
    EXPECT_EQ(loader.stats().refreshed_rows, shared);
    EXPECT_EQ(ids_requested(), before + std::ssize(nodes) + shared);
  }
}

TEST_P(Refreshing, ATrainerThatUpdatesEachBatchSeesItsUpdatesAndKeepsItsBatches) {
  for (const bool gather : {false, true}) {
    Loader loader(graph_, stack_.top(), ids_from(0, 80), {.fanouts = {3, 2}, .batch_size = 10, .gather = gather});
    std::vector<std::pair<Batch, Array>> held;
    for (const Batch& batch : loader) {
      held.emplace_back(batch, Array::copy_of(expected_));
      update_async(ids_of(batch.input_nodes));
    }
    for (const auto& [batch, then] : held) EXPECT_TRUE(are_rows(rows_in(batch), then, ids_of(batch.input_nodes)));
  }
}

INSTANTIATE_TEST_SUITE_P(Stacks, Refreshing, testing::ValuesIn(updatable_stacks()), stack_name);

TEST(RefreshingKeys, AKeyThatIsInsertedAfterThePrefetchIsNotMissing) {
  const TempFolder folder;
  const auto kv = KvFeature::open(folder / "kv", {Shape{5}, kFloat32});
  Loader loader(graph_of({1}, {0}, 2).to(target()), make_cache(kv, "1MiB"), Ids{0}, {.fanouts = {1}});
  loader.start_epoch();
  ASSERT_TRUE(eventually([&] { return kv->stats().tiers[0].key_lookups > 0; }));
  const Array rows = make_table({2, 5});
  kv->update(Ids{0, 1}, rows);
  EXPECT_TRUE(are_rows(loader.next().value_or(Batch()).lease, rows, {0, 1}));
}

}  // namespace
}  // namespace featcache::test
