// A user's own kernel that reads leased rows.
#include "support/gpu.h"
#include "support/target.h"

namespace featcache::test {
namespace {

__global__ void copy_words(const void* const* rows, int count, int words, uint32_t* out) {
  const int index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (index < count * words) out[index] = static_cast<const uint32_t*>(rows[index / words])[index % words];
}

/// The cache has 64 slots or fewer, so each batch wants those of the one before.
void expect_recorded_rows_survive(Feature& cache, const Array& table) {
  const UserStream stream;
  std::vector<Array> copies;
  for (int64_t batch = 0; batch < 8; ++batch) {
    const RowLease lease = cache.acquire_async(ids_from(100 * batch, 100)).on(stream);
    const Array& copy = copies.emplace_back(Array::empty({100, 8}, kFloat32, "cuda:0", stream));
    copy_words<<<7, 128, 0, stream.handle()>>>(lease.addresses(), 100, 8,
                                               static_cast<uint32_t*>(copy.mutable_view().data()));
    check_cuda(cudaGetLastError());
    lease.record(stream);
  }
  for (int64_t batch = 0; batch < 8; ++batch) {
    EXPECT_TRUE(are_rows(Array::copy_of(copies[batch], "cpu", stream), table, ids_from(100 * batch, 100)));
  }
}

TEST(LeaseKernel, RecordedRowsStayUntilTheKernelIsDoneEvenIfTheLeaseIsDropped) {
  const Array table = make_table({800, 8});
  const auto pinned = MemoryFeature::create(table.to("pinned"));
  const auto host_cache = HostCache::create(pinned, "3KiB", {Policy::kLru});
  expect_recorded_rows_survive(*host_cache, table);
  expect_recorded_rows_survive(*make_cache(pinned, "3KiB", Policy::kLru), table);
  expect_recorded_rows_survive(*make_cache(host_cache, "3KiB", Policy::kLru), table);
}

}  // namespace
}  // namespace featcache::test
