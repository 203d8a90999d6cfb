// CUB calls that neighbour sampling and deduplication use: Unique, If, RunLengthEncode, Reduce, SegmentedSort.
#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_run_length_encode.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/device/device_select.cuh>
#include <numeric>
#include <random>

#include "probe.cuh"

struct IsOdd {
  __host__ __device__ bool operator()(int64_t v) const { return v & 1; }
};

void check(int n) {
  std::mt19937 rng(5);
  std::vector<int64_t> v(n), odd;
  std::vector<int> offsets{0, 0};
  for (auto& x : v) x = rng() % 5000;
  while (offsets.back() < n) offsets.push_back(std::min<int>(n, offsets.back() + rng() % (rng() % 50 ? 20 : 3000)));
  auto sorted = v, by_segment = v;
  std::sort(sorted.begin(), sorted.end());
  auto unique = sorted;
  unique.erase(std::unique(unique.begin(), unique.end()), unique.end());
  std::copy_if(v.begin(), v.end(), std::back_inserter(odd), IsOdd{});
  int segments = int(offsets.size()) - 1;
  for (int s = 0; s < segments; ++s) std::sort(by_segment.begin() + offsets[s], by_segment.begin() + offsets[s + 1]);

  Dev<int64_t> in(v), d_sorted(sorted), out(v);
  Dev<int> count(1), runs(n), d_offsets(offsets);
  auto selected = [&] {
    auto h = out.host();
    h.resize(count.host()[0]);
    return h;
  };
  with_temp([&](void* t, size_t& b) { return cub::DeviceSelect::Unique(t, b, d_sorted.p, out.p, count.p, n); });
  EXPECT(selected() == unique);
  with_temp([&](void* t, size_t& b) { return cub::DeviceSelect::If(t, b, in.p, out.p, count.p, n, IsOdd{}); });
  EXPECT(selected() == odd);
  with_temp([&](void* t, size_t& b) {
    return cub::DeviceRunLengthEncode::Encode(t, b, d_sorted.p, out.p, runs.p, count.p, n);
  });
  EXPECT(selected() == unique);
  with_temp([&](void* t, size_t& b) { return cub::DeviceReduce::Sum(t, b, in.p, out.p, n); });
  EXPECT(out.host()[0] == std::accumulate(v.begin(), v.end(), int64_t{0}));
  with_temp([&](void* t, size_t& b) {
    return cub::DeviceSegmentedSort::SortKeys(t, b, in.p, out.p, n, segments, d_offsets.p, d_offsets.p + 1);
  });
  EXPECT(out.host() == by_segment);
}

int main() {  // NOLINT(bugprone-exception-escape): an exception from CUB fails the probe, as it should.
  for (int n : {1, 33, 50001}) check(n);
  return finish();
}
