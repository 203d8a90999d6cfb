// Choosing the k smallest of many candidates, by a warp. It holds one in each lane, so a larger k takes a round over
// the candidates for each 32.
#pragma once

#include "runtime/launch.cuh"
#include "runtime/smallest.h"

namespace featcache::cuda {

/// All lanes of the warp make each call together.
template <class Item>
class WarpSmallest {
 public:
  /// Begins the first round, or the next, which passes over all that the earlier ones found. `wanted` is at least 1.
  __device__ void start_round(bool first, int64_t wanted) {
    has_floor_ = !first;
    floor_ = bar_;
    top_lane_ = wanted < kWarpSize ? static_cast<int>(wanted) - 1 : kWarpSize - 1;
    own_ = bar_ = Item::last();
  }

  /// Only candidates below it can still be among the smallest.
  [[nodiscard]] __device__ const Item& bar() const { return bar_; }

  /// A candidate from each lane. `Item::last()` is none.
  __device__ void offer(Item item) {
    if (has_floor_ && !(floor_ < item)) item = Item::last();
    for (unsigned waiting = 0; (waiting = __ballot_sync(kAllLanes, item < bar_)) != 0;) {
      const int source = __ffs(static_cast<int>(waiting)) - 1;
      const Item entering = from_lane(item, source);
      const Item before = from_lane(own_, warp_lane() - 1);
      if (entering < own_) own_ = warp_lane() > 0 && entering < before ? before : entering;
      bar_ = from_lane(own_, top_lane_);
      if (warp_lane() == source) item = Item::last();
    }
  }

  /// Whether this lane holds a result of the round. Lane i holds the ith smallest.
  [[nodiscard]] __device__ bool has_result() const { return warp_lane() <= top_lane_ && own_ < Item::last(); }
  [[nodiscard]] __device__ const Item& result() const { return own_; }

 private:
  __device__ static Item from_lane(const Item& item, int lane) {
    return {__shfl_sync(kAllLanes, item.key, lane & (kWarpSize - 1)),
            __shfl_sync(kAllLanes, item.index, lane & (kWarpSize - 1))};
  }

  Item own_ = Item::last();
  Item bar_ = Item::last();
  Item floor_ = Item::last();
  bool has_floor_ = false;
  int top_lane_ = 0;
};

}  // namespace featcache::cuda
