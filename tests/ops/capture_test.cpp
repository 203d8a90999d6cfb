// Capture in a CUDA graph either works, or is refused by name and leaves the capture intact.
#include <future>

#include "runtime/arrays.h"
#include "runtime/pool.h"
#include "support/gpu.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

class Capture : public testing::Test {
 protected:
  ~Capture() override {
    if (replay_ != nullptr) cudaGraphExecDestroy(replay_);
  }

  /// In the strictest mode, which torch uses too.
  void capture(const std::function<void()>& work) {
    if (replay_ != nullptr) check_cuda(cudaGraphExecDestroy(replay_));
    check_cuda(cudaStreamBeginCapture(stream_.handle(), cudaStreamCaptureModeGlobal));
    EXPECT_NO_THROW(work());
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(stream_.handle(), &graph));
    check_cuda(cudaGraphInstantiate(&replay_, graph, 0));
    check_cuda(cudaGraphDestroy(graph));
  }

  void replay() {
    check_cuda(cudaGraphLaunch(replay_, stream_.handle()));
    synchronize("cuda:0", stream_);
  }

  void overwrite(const Array& on_device, const Array& values) { copy_array(values, on_device.mutable_view(), stream_); }

  [[nodiscard]] Array empty(const Shape& shape) const { return Array::empty(shape, kFloat32, "cuda:0", stream_); }

  static Array floats(const Shape& shape, uint64_t seed) {
    return floats_as(random_values(byte_size(shape, kUInt8), seed), kFloat32, shape);
  }

  const UserStream stream_;
  const Graph host_graph_ = skewed_graph(200, 3000, kInt32);
  const Graph graph_ = host_graph_.to("cuda:0");
  const Array table_ = make_table({200, 8});
  cudaGraphExec_t replay_ = nullptr;
};

TEST_F(Capture, KernelsWithAnOutputSeeNewInputsAtEachReplay) {
  const Array rows = floats({200, 8}, 0).to("cuda:0");
  const Array scores = empty({3000});
  const Array attention = empty({3000});
  const Array out = empty({200, 8});
  const Array grad = empty({200, 8});
  const auto layer = [&] {
    sddmm_into(graph_, rows, rows, scores.mutable_view(), stream_);
    edge_softmax_into(graph_, scores, attention.mutable_view(), stream_);
    spmm_into(graph_, rows, out.mutable_view(), {Reduce::kSum, attention}, stream_);
    spmm_rows_grad_into(graph_, rows, out, grad.mutable_view(), {Reduce::kMax, attention}, stream_);
  };
  capture([&] {
    EXPECT_RAISES(ValueError, spmm_rows_grad_into(graph_, {}, out, grad.mutable_view(), {}, stream_), "spmm_rows_grad",
                  "call it once before");
  });
  layer();
  capture(layer);
  for (uint64_t seed = 1; seed < 4; ++seed) {
    overwrite(rows, floats({200, 8}, seed));
    replay();
    const std::string replayed = bytes_of(grad);
    overwrite(grad, floats({200, 8}, 0));
    layer();
    synchronize("cuda:0", stream_);
    EXPECT_TRUE(replayed == bytes_of(grad));
  }
}

TEST_F(Capture, AReadOverPinnedMemoryFollowsItsIdsAndUpdates) {
  const Array table = Array::copy_of(table_, "pinned");
  for (const auto& feature :
       {GpuCache::create(MemoryFeature::create(table), "30%"), MemoryFeature::create(table.to("cuda:0"))}) {
    Array expected = feature->read().to("cpu");
    const Array ids = Array(random_ids(50, 200)).to("cuda:0");
    const Array out = empty({50, 8});
    capture([&] { feature->read_into(ids, out.mutable_view(), stream_); });
    for (uint64_t seed = 1; seed < 4; ++seed) {
      const Ids wanted = random_ids(50, 200, seed);
      overwrite(ids, wanted);
      static_cast<void>(feature->read(random_ids(80, 200, seed)));
      replay();
      EXPECT_TRUE(are_rows(out, expected, wanted));
      expected = make_table({200, 8}, kFloat32, seed);
      feature->update(ids_from(0, 200), expected);
    }
  }
}

// As a thread does that loads data while the trainer captures its step.
TEST_F(Capture, ReadsOnAnotherThreadLeaveItIntact) {
  const auto cache = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "30%");
  const Array rows = floats({200, 8}, 0).to("cuda:0");
  const Array out = empty({200, 8});
  const Ids ids = random_ids(150, 200);
  const UserStream other;
  std::optional<Array> read;
  capture([&] {
    spmm_into(graph_, rows, out.mutable_view(), {}, stream_);
    std::async(std::launch::async, [&] {
      const Announcement announcement = cache->announce(ids, other);
      const Future<Array> future = cache->read_async(ids, other);
      EXPECT_TRUE(eventually([&] { return future.ready(); }));
      read = future.wait();
      EXPECT_GT(cache->stats().tiers[0].misses, 0);
    }).get();
  });
  replay();
  EXPECT_TRUE(bytes_of(out) == bytes_of(spmm(host_graph_, rows.to("cpu"))));
  EXPECT_TRUE(read && are_rows(*read, table_, ids));
}

TEST_F(Capture, WhatAGraphCannotHoldIsRefusedByName) {
  TempFolder folder;
  const auto over_pinned = GpuCache::create(MemoryFeature::create(table_.to("pinned")), "30%");
  const auto over_disk = GpuCache::create(DiskFeature::open(folder.save(table_)), "30%");
  const Array ids = Array(ids_from(0, 200)).to("cuda:0");
  const Array rows = floats({200, 8}, 0).to("cuda:0");
  const Array out = empty({200, 8});
  Loader loader(graph_, over_pinned, ids_from(0, 8), {.fanouts = {2}});
  const char* refusal = "cannot be captured in a CUDA graph";
  capture([&] {
    const MutableArrayView into = out.mutable_view();
    EXPECT_RAISES(ValueError, spmm(graph_, rows, {}, stream_), "spmm", refusal, "output");
    EXPECT_RAISES(ValueError, sample(graph_, ids, {.fanouts = {2}}, stream_), "sample", refusal);
    EXPECT_RAISES(ValueError, over_disk->read_into(ids, into, stream_), "pinned memory", refusal);
    EXPECT_RAISES(ValueError, over_pinned->read_into(ids_from(0, 200), into, stream_), "ids on the host", refusal);
    EXPECT_RAISES(ValueError, over_pinned->read_async(ids, stream_), "read_into", refusal);
    EXPECT_RAISES(ValueError, over_pinned->acquire_async(ids, stream_), "a lease", refusal);
    EXPECT_RAISES(ValueError, over_pinned->update(ids, rows, stream_), "update", refusal);
    EXPECT_RAISES(ValueError, over_pinned->announce(ids, stream_), "announce", refusal);
    EXPECT_RAISES(ValueError, over_pinned->update(ids_from(0, 200), table_, stream_), "update", refusal);
    EXPECT_RAISES(ValueError, over_pinned->announce(ids_from(0, 200), stream_), "announce", refusal);
    EXPECT_RAISES(ValueError, over_pinned->warm_up(ids_from(0, 200), stream_), "warm_up", refusal);
    EXPECT_RAISES(ValueError, loader.next(stream_), "Loader", refusal);
    EXPECT_RAISES(ValueError, Array::copy_of(rows, "cpu", stream_), refusal);
    spmm_into(graph_, rows, into, {}, stream_);
  });
  replay();
  EXPECT_TRUE(bytes_of(out) == bytes_of(spmm(host_graph_, rows.to("cpu"))));
  EXPECT_TRUE(loader.next(stream_).has_value());
}

TEST_F(Capture, MakingRoomNeitherSpoilsItNorReturnsABlockThatAStreamMayStillUse) {
  const UserStream other;
  Pool pool(Placement::cuda(0));
  std::shared_ptr<std::byte> memory = cuda::allocate_device(0, 256);
  const std::weak_ptr<std::byte> watched = memory;
  // The block's second use has no event, as nothing has been called on that stream since the block was dropped.
  pool.return_to_allocator(
      {std::move(memory), 256, {{cuda::stream_info(stream_).id, {}}, {cuda::stream_info(other).id, {}}}});
  const Array rows = floats({200, 8}, 1).to("cuda:0");
  const Array out = empty({200, 8});
  capture([&] {
    EXPECT_FALSE(pool.free_idle());
    spmm_into(graph_, rows, out.mutable_view(), {}, stream_);
  });
  EXPECT_FALSE(watched.expired());
  pool.return_all_to_allocator();
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace featcache::test
