// Fault: a 4-byte global read at index -1; the binary search underflows on an empty first segment.
#include "probe.cuh"

// Tests whether the last neighbour <= key equals key, without checking that there is one.
__global__ void has_edge(const int* ptr, const int* col, int key, int* found) {
  int lo = ptr[threadIdx.x], hi = ptr[threadIdx.x + 1];
  while (lo < hi) {
    int mid = (lo + hi) / 2;
    if (col[mid] <= key)
      lo = mid + 1;
    else
      hi = mid;
  }
  found[threadIdx.x] = col[lo - 1] == key;
}

int main() {
  Dev<int> ptr(std::vector<int>{0, 0, 3}), col(std::vector<int>{1, 5, 9}), found(2);
  has_edge<<<1, 2>>>(ptr.p, col.p, 5, found.p);
  return finish();
}
