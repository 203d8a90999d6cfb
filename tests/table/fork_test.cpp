#include "support/graphs.h"
#include "support/processes.h"

namespace featcache::test {
namespace {

class Fork : public testing::Test {
 protected:
  const Array table_ = make_table({4000, 64});
  const Ids ids_ = random_ids(3000, 4000);
  const Graph graph_ = skewed_graph(4000, 40'000);
  TempFolder folder_;
  std::shared_ptr<Feature> disk_ = DiskFeature::open(folder_.save(table_));
};

TEST_F(Fork, AChildSamplesAndReadsMemoryAndDiskWhileItsParentGoesOn) {
  auto memory = MemoryFeature::create(table_);
  const std::vector<Ids> expected = flatten(sample(graph_, ids_, {{5, 5}, 1}));
  const Future<Array> from_disk = disk_->read_async(ids_);
  const Future<Array> from_memory = memory->read_async(ids_);
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(flatten(sample(graph_, ids_, {{5, 5}, 1})), expected);
    for (const auto& feature : {disk_, memory}) EXPECT_TRUE(are_rows(feature->read_async(ids_).wait(), table_, ids_));
    EXPECT_RAISES(Error, from_disk.wait(), "fork");
  }));
  EXPECT_TRUE(are_rows(from_disk.wait(), table_, ids_));
  EXPECT_TRUE(are_rows(from_memory.wait(), table_, ids_));
}

TEST_F(Fork, InheritedCachesAndLoadersSayWhatToDoAndAreSafeToDrop) {
  auto cache = HostCache::create(disk_, "10%");
  std::optional<RowLease> lease = cache->acquire(ids_);
  std::optional<Loader> loader(std::in_place, graph_, cache, ids_, LoaderOptions{.fanouts = {3}, .batch_size = 100});
  EXPECT_TRUE(loader->next());
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_RAISES(Error, cache->read(ids_), "HostCache", "fork");
    EXPECT_RAISES(Error, loader->next(), "Loader", "fork");
    loader.reset();
    lease.reset();
    cache.reset();
    EXPECT_TRUE(are_rows(HostCache::create(disk_, "10%")->read(ids_), table_, ids_));
    disk_.reset();
  }));
  EXPECT_TRUE(loader->next());
  EXPECT_TRUE(are_rows(*lease, table_, ids_));
}

}  // namespace
}  // namespace featcache::test
