// Updates, loaders and packed epochs over every kind of file. The conformance suite has their reads.
#include "support/table_kinds.h"

#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"
#include "support/traces.h"

namespace featcache::test {
namespace {

class TableKinds : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kNodes = 1500;

  std::shared_ptr<Feature> open_cached() {
    saved_.options.updates = folder_ / "updates";
    const std::shared_ptr<Feature> host = HostCache::create(saved_.open(), "30%");
    return target().on_device() ? make_cache(host, "10%") : host;
  }
  void update(Feature& feature, const Ids& ids, uint64_t seed) const {
    const Array values = table_for(GetParam(), {std::ssize(ids), 24}, kFloat32, seed);
    feature.update(Array(ids).to(target()), values.to(target()));
    apply_to(table_, ids, values);
  }

  TempFolder folder_;
  const Array table_ = table_for(GetParam(), {kNodes, 24});
  SavedTable saved_ = save_as(GetParam(), table_, folder_);
};

TEST_P(TableKinds, UpdatesAreServedByEveryTierAndAfterReopening) {
  auto feature = open_cached();
  const Ids ids = random_ids(300, kNodes);
  const Array before = Array::copy_of(table_);
  const RowLease held = feature->acquire(ids);
  update(*feature, Ids(ids.begin(), ids.begin() + 200), 1);
  EXPECT_TRUE(are_rows(feature->read(ids), table_, ids));
  EXPECT_TRUE(are_rows(held, before, ids));
  feature->close();
  EXPECT_TRUE(are_rows(open_cached()->read(), table_, ids_from(0, kNodes)));
}

TEST_P(TableKinds, AnUpdateFolderRefusesAnotherTableOfTheSameKind) {
  update(*open_cached(), {1}, 1);
  saved_ = save_as(GetParam(), table_for(GetParam(), {kNodes, 24}, kFloat32, 7), folder_);
  EXPECT_RAISES(ValueError, open_cached(), "the updates of another file", saved_.files[0].string());
}

TEST_P(TableKinds, FreshAndPackedEpochsShowEveryUpdate) {
  const Graph graph =
      graph_of(skewed_ids(kNodes, 8 * kNodes, 1), random_ids(8 * kNodes, kNodes, 2), kNodes).to(target());
  const auto feature = open_cached();
  uint64_t updates = 0;
  for (const bool packed : {false, true}) {
    for (const bool gather : {false, true}) {
      Loader loader(graph, feature, ids_from(0, 80),
                    {.fanouts = {3, 3},
                     .batch_size = 20,
                     .gather = gather,
                     .packed = packed ? folder_ / "packed" : PackFolders()});
      for (const Batch& batch : loader) {
        EXPECT_TRUE(are_rows(gather ? batch.features : batch.lease.gather(), table_, ids_of(batch.input_nodes)));
        if (!gather) {
          EXPECT_EQ(batch.lease.codec(), codec_of(GetParam()));
        }
        update(*feature, skewed_ids(kNodes, 20, updates), updates + 1);
        ++updates;
      }
    }
  }
  EXPECT_EQ(updates, 16);
  EXPECT_EQ(feature->stats().tiers[0].hint_errors, 0);
}

INSTANTIATE_TEST_SUITE_P(Kinds, TableKinds,
                         testing::ValuesIn(std::vector<std::string>(std::begin(kFileKinds), std::end(kFileKinds))),
                         stack_name);

}  // namespace
}  // namespace featcache::test
