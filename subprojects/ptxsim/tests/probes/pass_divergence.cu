// Independent thread scheduling: a lock contended inside a warp, a lane hand-off, match, partial masks.
#include "probe.cuh"

__global__ void locked_add(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *total = *total + 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void hand_off(int* turn) {  // lane 31 goes first, lane 0 last
  while (atomicAdd(turn, 0) != 31 - threadIdx.x) {
  }
  atomicAdd(turn, 1);
}

__global__ void groups(unsigned* peers, int* value) {
  int lane = threadIdx.x;
  peers[lane] = __match_any_sync(kAllLanes, lane % 4);
  // One shuffle, reached at two different instructions.
  if (lane % 2)
    value[lane] = __shfl_sync(kAllLanes, lane * 10, 0);
  else
    value[32 + lane] = __shfl_sync(kAllLanes, lane + 7, 3);
}

int main() {
  Dev<int> state(std::vector<int>(3)), value(std::vector<int>(64));
  Dev<unsigned> peers(32);
  locked_add<<<2, 64>>>(state.p, state.p + 1);
  hand_off<<<1, 32>>>(state.p + 2);
  groups<<<1, 32>>>(peers.p, value.p);
  EXPECT((state.host() == std::vector<int>{0, 128, 32}));
  auto p = peers.host();
  auto v = value.host();
  for (int lane = 0; lane < 32; ++lane) {
    EXPECT(p[lane] == 0x11111111u << lane % 4);
    EXPECT(lane % 2 ? v[lane] == 7 : v[32 + lane] == 30);
  }
  return finish();
}
