// Updates and streams.
#include "runtime/arrays.h"
#include "support/gpu.h"
#include "support/graphs.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class StreamedUpdates : public testing::TestWithParam<std::string> {
 protected:
  /// A copy on the device that is ready only in the order of the stream.
  Array upload(const Array& array, const UserStream& stream) {
    const Array& pinned = sources_.emplace_back(array.to("pinned"));
    Array copy = Array::empty(array.shape(), array.dtype(), "cuda:0", stream);
    check_cuda(cudaMemcpyAsync(copy.mutable_view().data(), pinned.data(), byte_size(array.shape(), array.dtype()),
                               cudaMemcpyDefault, stream.handle()));
    return copy;
  }

  std::vector<Array> sources_;
  const Array expected_ = make_table({100, 8});
  Stack stack_{GetParam(), expected_, Stack::Access::kUpdatable};
  const Ids all_ = ids_from(0, 100);
};

TEST_P(StreamedUpdates, WaitForTheStreamThatMakesTheirInputs) {
  const UserStream writer;
  const UserStream reader;
  for (int round = 0; round < 4; ++round) {
    const Ids ids = random_ids(60, 100, round);
    const Array values = make_table({60, 8}, kFloat32, round + 1);
    const Array given_ids = round % 2 == 0 ? upload(ids, writer) : ids;
    static_cast<void>(stack_.top()->update_async(given_ids, round < 3 ? upload(values, writer) : values, writer));
    apply_to(expected_, ids, values);
    const Array rows = stack_.top()->read_async(upload(all_, reader), reader).on(reader);
    EXPECT_TRUE(are_rows(Array::copy_of(rows, "cpu", reader), expected_, all_));
  }
}

TEST_P(StreamedUpdates, LeaveAloneWhatQueuedKernelsStillHaveToRead) {
  const UserStream stream;
  std::vector<std::pair<Array, Array>> gathered;
  for (int round = 0; round < 4; ++round) {
    gathered.emplace_back(stack_.top()->acquire_async(all_, stream).on(stream).gather(stream),
                          Array::copy_of(expected_));
    const Array values = make_table({100, 8}, kFloat32, round + 1);
    stack_.top()->update(all_, values);
    apply_to(expected_, all_, values);
  }
  for (const auto& [rows, then] : gathered) EXPECT_TRUE(are_rows(Array::copy_of(rows, "cpu", stream), then, all_));
}

TEST_P(StreamedUpdates, TheRefreshedRowsOfADroppedBatchStayForItsKernels) {
  const UserStream stream;
  const auto update_all = [&](uint64_t seed) { stack_.top()->update(make_table({100, 8}, kFloat32, seed)); };
  Loader loader(skewed_graph(100, 500).to("cuda:0"), stack_.top(), ids_from(0, 10), {.fanouts = {1}});
  loader.start_epoch();
  ASSERT_TRUE(eventually([&] { return loader.stats().request_seconds > 0; }));
  update_all(1);
  Batch batch = loader.next(stream).value_or(Batch());
  const Ids nodes = ids_of(Array::copy_of(batch.input_nodes, "cpu", stream));
  const Array rows = batch.lease.gather(stream);
  batch = {};
  update_all(2);
  static_cast<void>(stack_.top()->read());
  EXPECT_TRUE(are_rows(Array::copy_of(rows, "cpu", stream), make_table({100, 8}, kFloat32, 1), nodes));
}

TEST_P(StreamedUpdates, FlushReportsABadIdOnTheDeviceWhoseFutureWasDropped) {
  static_cast<void>(stack_.top()->update_async(Array(Ids{1, 100}).to("cuda:0"), make_table({2, 8}, kFloat32, 1)));
  EXPECT_RAISES(IndexError, stack_.top()->flush(), "id 100");
  stack_.top()->flush();
  EXPECT_TRUE(are_rows(stack_.top()->read(), expected_, all_));
}

INSTANTIATE_TEST_SUITE_P(Stacks, StreamedUpdates,
                         testing::Values("device", "gpu:50%/pinned", "gpu:1GiB/pinned", "gpu:50%/host:80%/disk"),
                         stack_name);

TEST(DeviceTable, AnUpdateFromTheHostComesAfterTheWorkOnItsStream) {
  const UserStream stream;
  const Array table = Array::empty({10, 8}, kFloat32, "cuda:0", stream);
  check_cuda(cudaMemsetAsync(table.mutable_view().data(), 0, 320, stream.handle()));
  const Array row = make_table({1, 8});
  MemoryFeature::create(table)->update(Ids{3}, row, stream);
  EXPECT_TRUE(are_rows(Array::copy_of(slice(table, 3, 4), "cpu", stream), row, {0}));
}

TEST(SmallCache, ShowsAnUpdatedRowOverPinnedMemoryAndOverTheDisk) {
  for (const std::string layers : {"gpu:5/pinned", "gpu:1MiB/pinned", "gpu:5/host:5/disk", "gpu:1MiB/host:1MiB/disk"}) {
    SCOPED_TRACE(layers);
    const Stack stack(layers, reshaped(ids_from(0, 10), {2, 5}), Stack::Access::kUpdatable);
    Feature& cache = *stack.top();
    const auto flat = [](const Array& rows) { return ids_of(reshaped(rows, {rows.size()})); };
    EXPECT_EQ(flat(cache.read()), ids_from(0, 10));
    EXPECT_EQ(flat(cache.read(Ids{0})), ids_from(0, 5));
    cache.update(Array(Ids{1}).to("cuda:0"), reshaped(Ids(5, 1), {1, 5}).to("cuda:0"));
    EXPECT_EQ(flat(cache.read(Ids{0, 1})), (Ids{0, 1, 2, 3, 4, 1, 1, 1, 1, 1}));
    EXPECT_EQ(flat(cache.read_async(Ids{1, 0}).wait()), (Ids{1, 1, 1, 1, 1, 0, 1, 2, 3, 4}));
    EXPECT_EQ(cache.row_shape(), Shape{5});
    EXPECT_EQ(cache.stats().tiers[0].hits, layers.starts_with("gpu:5") ? 0 : 5);
  }
}

TEST(LargeUpdate, ReachesAGpuCacheInParts) {
  const Array table = make_table({140, 1 << 20}, kUInt8).to("pinned");
  const auto cache = GpuCache::create(MemoryFeature::create(table), "4MiB");
  const Ids ids{0, 70, 139};
  static_cast<void>(cache->read(ids));
  const Array values = make_table({140, 1 << 20}, kUInt8, 1);
  cache->update(values);
  EXPECT_TRUE(are_rows(cache->read(ids), values, ids));
  EXPECT_EQ(cache->stats().tiers[0].hits, 3);
}

}  // namespace
}  // namespace featcache::test
