// Fails each allocation of the library's threads in turn. It is a program of its own, as it replaces operator new.
#include <cstdlib>
#include <new>

#include "base/thread_pool.h"
#include "support/graphs.h"

namespace {

/// How many allocations on the library's threads succeed before one fails. Negative once that has happened.
std::atomic<int64_t> allocations_left = -1;

}  // namespace

void* operator new(size_t bytes) {
  if (featcache::is_library_thread() && allocations_left-- == 0) throw std::bad_alloc();
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace featcache::test {
namespace {

class OutOfMemory : public testing::TestWithParam<IoBackend> {
 protected:
  /// Returns the batches that were delivered, all of which are right.
  int64_t run_epoch(const std::shared_ptr<Feature>& rows, bool gather) {
    Loader loader(graph_, rows, ids_from(0, 40), {.fanouts = {3, 3}, .batch_size = 4, .gather = gather});
    int64_t delivered = 0;
    for (;;) {
      std::optional<Batch> batch;
      try {
        batch = loader.next();
      } catch (const std::bad_alloc&) {
        continue;
      }
      if (!batch) return delivered;
      EXPECT_TRUE(are_rows(gather ? batch->features : batch->lease.gather(), table_, ids_of(batch->input_nodes)));
      ++delivered;
    }
  }

  TempFolder folder_;
  const Graph graph_ = skewed_graph(2000, 20'000);
  const Array table_ = make_table({2000, 128});
};

TEST_P(OutOfMemory, EachBatchIsRightOrFailsAndTheNextEpochIsWhole) {
  const std::filesystem::path file = folder_.save(table_);
  int64_t failed_epochs = 0;
  int64_t hint_errors = 0;
  for (const bool gather : {false, true}) {
    for (int64_t successes = 0; !HasFailure(); ++successes) {
      SCOPED_TRACE(successes);
      const auto rows = HostCache::create(DiskFeature::open(file, {.io_backend = GetParam()}), "20%");
      allocations_left = successes;
      failed_epochs += run_epoch(rows, gather) < 10 ? 1 : 0;
      if (allocations_left.exchange(-1) >= 0) break;
      EXPECT_EQ(run_epoch(rows, gather), 10);
      EXPECT_TRUE(eventually([&] { return rows->stats().tiers[0].spare_bytes == 0; })) << "a row is still pinned";
      hint_errors += rows->stats().tiers[0].hint_errors;
      // Later batches repeat the allocations of the first ones.
      successes += successes / 300;
    }
  }
  EXPECT_GT(failed_epochs, 0);
  EXPECT_GT(hint_errors, 0);
}

INSTANTIATE_TEST_SUITE_P(Backends, OutOfMemory, testing::Values(IoBackend::kAuto, IoBackend::kPread));

TEST(OutOfMemoryInUpdates, EachHappensInEveryTierOrFails) {
  const Array values = make_table({50, 128}, kFloat32, 1);
  for (int64_t successes = 0; !HasFailure(); ++successes) {
    SCOPED_TRACE(successes);
    const Array table = make_table({500, 128});
    const auto cache = HostCache::create(MemoryFeature::create(table), "50%");
    const RowLease held = cache->acquire(ids_from(0, 25));
    allocations_left = successes;
    const Future<void> update = cache->update_async(ids_from(0, 50), values);
    const Future<Array> behind = cache->read_async(ids_from(0, 50));
    const bool updated = !error_of([&] { update.wait(); });
    const bool read = !error_of([&] { behind.wait(); });
    const bool all_succeeded = allocations_left.exchange(-1) >= 0;
    const Array expected = updated ? values : make_table({500, 128});
    EXPECT_TRUE(!read || are_rows(behind.wait(), expected, ids_from(0, 50)));
    EXPECT_TRUE(are_rows(cache->read(ids_from(0, 50)), expected, ids_from(0, 50)));
    if (all_succeeded) break;
  }
}

}  // namespace
}  // namespace featcache::test
