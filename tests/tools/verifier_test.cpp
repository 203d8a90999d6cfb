// --verify is only worth something if it notices each kind of wrong batch.
#include "bench/verifier.h"

#include "dataset/generate.h"
#include "runtime/arrays.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

class Verifying : public testing::Test {
 protected:
  Verifying() {
    generate_dataset(folder_ / "data", {.nodes = 2000, .width = 6});
    data_ = Dataset::open(folder_ / "data");
    batch_ =
        *Loader(data_.graph, data_.features, data_.train, {.fanouts = {3}, .batch_size = 20, .labels = data_.labels})
             .next();
    layers_ = {spmm(batch_.blocks[0], batch_.lease, {Reduce::kMean})};
  }

  void check(int64_t fanout = 3) { tools::Verifier(data_, data_.features_path, {fanout}).check(batch_, layers_); }

  TempFolder folder_;
  Dataset data_;
  Batch batch_;
  std::vector<Array> layers_;
};

TEST_F(Verifying, AcceptsARightBatch) { EXPECT_NO_THROW(check()); }

TEST_F(Verifying, NoticesOneWrongBitInARow) {
  *static_cast<char*>(const_cast<void*>(batch_.lease.addresses()[30])) ^= 1;
  EXPECT_RAISES(Error, check(), "row of node " + std::to_string(ids_of(batch_.input_nodes)[30]));
}

TEST_F(Verifying, NoticesAWrongAggregate) {
  elements<float>(layers_[0])[7] += 1e-4F;
  EXPECT_RAISES(Error, check(), "mean", "column 1");
}

TEST_F(Verifying, NoticesAnEdgeThatDoesNotExistAndAWrongFanout) {
  EXPECT_RAISES(Error, check(4), "sampled edges");
  elements<int32_t>(batch_.blocks[0].indices())[0] = 1;
  EXPECT_RAISES(Error, check(), "the edge");
}

TEST_F(Verifying, NoticesAWrongLabel) {
  ++elements<int64_t>(batch_.labels)[3];
  EXPECT_RAISES(Error, check(), "label");
}

}  // namespace
}  // namespace featcache::test
