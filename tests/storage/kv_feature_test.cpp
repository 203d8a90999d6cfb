#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

using Keys = std::vector<uint64_t>;

class KeyValue : public testing::Test {
 protected:
  std::shared_ptr<Feature> open(MissingKeys missing = MissingKeys::kError) {
    return KvFeature::open(path_, {Shape{2, 3}, kFloat32, missing});
  }

  static std::shared_ptr<Feature> cached(const std::shared_ptr<Feature>& kv) {
    return make_cache(HostCache::create(kv, "1MiB"), "1MiB");
  }

  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "table";
  const Array rows_ = make_table({300, 2, 3});
};

TEST_F(KeyValue, EveryValueIsAKey) {
  Keys keys{0, 1, UINT64_MAX, UINT64_MAX - 1, uint64_t{1} << 63, INT64_MAX, uint64_t{1} << 32, UINT32_MAX};
  while (keys.size() < 300) keys.push_back(keys.size() % 2 == 0 ? mix(keys.size()) : keys.size() << 48);
  const Ids all = ids_from(0, 300);
  open()->update(keys, rows_);

  const auto table = cached(KvFeature::open(path_));
  for (const Placement where : {Placement::cpu(), target()}) {
    EXPECT_TRUE(are_rows(table->read(Array(keys).to(where)), rows_, all));
    EXPECT_TRUE(are_rows(table->acquire(Array(Ids(keys.begin(), keys.end())).to(where)), rows_, all));
    EXPECT_TRUE(are_rows(table->read(typed_ids({-1, 1, -2, -1}, kInt32).to(where)), rows_, {2, 1, 3, 2}));
  }
  EXPECT_EQ(table->stats().tiers[0].misses, 300);
  EXPECT_EQ(table->stats().tiers[2].key_lookups, 300);
}

TEST_F(KeyValue, TheLastOfRepeatsOfTheLargestKeyWins) {
  const auto table = cached(open());
  for (int64_t count = 2; count < 70; ++count) {
    Ids keys = random_ids(count, 3, count);
    for (int64_t& key : keys) key -= 2;
    keys.front() = keys.back() = -1;
    table->update(keys, slice(rows_, 0, count));
    EXPECT_TRUE(are_rows(table->read(Ids{-1, -1}), rows_, {count - 1, count - 1}));
  }
}

TEST_F(KeyValue, AMissingKeyIsAnErrorUntilItIsWritten) {
  const auto table = cached(open());
  table->update(Ids{5}, slice(rows_, 0, 1));
  EXPECT_RAISES(IndexError, table->read(Ids{5, 6}), "key 6 ", path_.string());
  EXPECT_RAISES(IndexError, table->acquire(Array(Ids{-3}).to(target())), "18446744073709551613", "-3");
  table->update(Ids{6}, slice(rows_, 1, 2));
  EXPECT_TRUE(are_rows(table->read(Ids{5, 6}), rows_, {0, 1}));
}

TEST_F(KeyValue, AMissingKeyFailsOnlyTheReadThatAskedForIt) {
  const auto kv = open();
  kv->update(ids_from(0, 300), rows_);
  for (int round = 0; round < 10; ++round) {
    const auto table = cached(kv);
    const Future<Array> bad = table->read_async(ids_from(0, 301));
    const Future<Array> good = table->read_async(ids_from(0, 300));
    EXPECT_RAISES(IndexError, bad.wait(), "key 300 ");
    EXPECT_TRUE(are_rows(good.wait(), rows_, ids_from(0, 300)));
  }
}

TEST_F(KeyValue, OrElseItIsZerosThatAnUpdateReplacesInTheCaches) {
  const auto table = cached(open(MissingKeys::kZeros));
  EXPECT_EQ(bytes_of(table->read(Ids{9, -9, 9})), std::string(3 * 24, '\0'));
  table->update(Ids{9}, slice(rows_, 0, 1));
  EXPECT_EQ(bytes_of(table->read(Ids{9, -9})), bytes_of(slice(rows_, 0, 1)) + std::string(24, '\0'));
  EXPECT_EQ(table->stats().tiers.back().key_lookups, 2);
}

TEST_F(KeyValue, HasNoRowCount) {
  const auto kv = open();
  EXPECT_EQ(cached(kv)->num_rows(), Feature::kNoRowCount);
  EXPECT_RAISES(ValueError, kv->read(), "no row count");
  EXPECT_RAISES(ValueError, make_cache(kv, "10%"), "no row count", "10%");
  EXPECT_RAISES(ValueError, kv->read(std::vector<uint32_t>{1}), "int32, int64 or uint64", "uint32");
}

TEST_F(KeyValue, RemembersItsRowsAndRefusesOthers) {
  EXPECT_RAISES(ValueError, KvFeature::open(path_), "row shape and a dtype");
  EXPECT_RAISES(IoError, KvFeature::open(path_, {.read_only = true}), path_.string(), "No such file");
  EXPECT_RAISES(ValueError, KvFeature::open(path_, {Shape{-1}, kFloat32}), "(-1)");
  EXPECT_FALSE(std::filesystem::exists(path_));
  open()->close();
  EXPECT_RAISES(ValueError, KvFeature::open(path_, {.row_shape = Shape{6}}), "(2, 3) float32", "(6) float32");
  EXPECT_RAISES(ValueError, KvFeature::open(path_, {.dtype = kInt32}), "(2, 3) float32", "(2, 3) int32");
  EXPECT_RAISES(ValueError, DiskFeature::open(folder_.save(rows_), {.updates = path_}), "holds a KvFeature");

  const auto reader = KvFeature::open(path_, {.read_only = true});
  EXPECT_EQ(reader->row_shape(), (Shape{2, 3}));
  EXPECT_RAISES(ValueError, reader->update(Ids{0}, slice(rows_, 0, 1)), "read-only");
  for (const DType dtype : {kBool, kBFloat16, kUInt64, DType{DType::Kind::kOpaque, 3}}) {
    KvFeature::open(folder_ / dtype.name(), {Shape{}, dtype})->close();
    EXPECT_EQ(KvFeature::open(folder_ / dtype.name())->dtype(), dtype);
  }
}

}  // namespace
}  // namespace featcache::test
