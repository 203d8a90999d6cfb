// A block's shared memory, with its check for races.
#pragma once

#include "interpreter/access.hpp"
#include "interpreter/launch.hpp"

namespace ptxsim {

/// Two threads race if they touch one byte, one of them writes, and nothing orders them: no block barrier, no warp
/// collective that both joined, and no fence by the first. Storing the value that is already there races with no write.
class SharedMemory {
 public:
  explicit SharedMemory(const Launch& launch);

  /// Starts afresh for another block.
  void reset();

  /// Fills in `access.data`, or throws LaneFault.
  void locate(Access& access);

  /// Call after the data has moved. `changed` holds the lanes that altered memory. Throws LaneFault.
  void check_races(const Access& access, int warp, LaneMask changed);

  void on_barrier() { barrier_time_ = ++now_; }
  void on_collective(int warp, LaneMask lanes) { stamp(collective_time_, warp, lanes); }
  void on_fence(int warp, LaneMask lanes) { stamp(fence_time_, warp, lanes); }

 private:
  struct Touch {
    uint64_t time : 48 = 0;
    uint64_t thread : 15 = 0;
    uint64_t coherent : 1 = 0;
  };
  struct Cell {
    Touch write;
    Touch read;
    Touch read_by_another_warp;  ///< Another than that of `read`.
  };

  void stamp(std::vector<uint64_t>& times, int warp, LaneMask lanes);
  void require_order(Touch earlier, Touch later, const char* how) const {
    if (earlier.time >= barrier_time_ && earlier.thread != later.thread)
      require_order_since_barrier(earlier, later, how);
  }
  void require_order_since_barrier(Touch earlier, Touch later, const char* how) const;

  std::vector<Extent> windows_;
  std::vector<std::byte> bytes_;
  int cell_shift_;  ///< A cell covers the kernel's narrowest access.
  std::vector<Cell> cells_;
  uint64_t now_ = 0;
  uint64_t barrier_time_ = 0;
  std::vector<uint64_t> collective_time_;  ///< By thread.
  std::vector<uint64_t> fence_time_;
};

}  // namespace ptxsim
