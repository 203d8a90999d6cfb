// A resident thread block. One object runs many blocks of a launch, one after another.
#pragma once

#include "interpreter/grid.hpp"
#include "interpreter/shared_memory.hpp"
#include "interpreter/warp.hpp"

namespace ptxsim {

class Block {
 public:
  static uint32_t warps_for(const Launch& launch) { return (launch.block_threads() + kWarpSize - 1) / kWarpSize; }

  /// `registers` has room for the kernel's rows once per warp.
  Block(Grid& grid, Row* registers);

  void start(uint64_t linear_index);

  /// Lets every warp run until it must wait or gives way. Returns whether the block has finished.
  bool take_turn();

 private:
  // The state of one warp's turn.
  struct Turn {
    LaneMask gave_way = 0;
    LaneMask polled = 0;
    int spins = 0;
  };

  void set_fixed_registers(const Warp& warp) const;
  void release_barrier();
  [[noreturn]] void report(const Warp& warp, const Instruction& instruction, const LaneFault& problem) const;

  // In block_execution.cpp.
  void run_warp(Warp& warp);
  void run_group(Warp& warp, Turn& turn, LaneMask group, uint32_t pc, uint32_t join);
  void divert(Warp& warp, Turn& turn, const Instruction& instruction, LaneMask lanes);
  void complete_collectives(Warp& warp);
  void access_memory(Warp& warp, const Instruction& instruction, LaneMask lanes);
  void access_space(Warp& warp, Access& access, Space space);
  std::string describe_assertion(const Warp& warp, const Instruction& call, int lane);
  std::byte* local_memory(const Warp& warp, int lane);

  Grid& grid_;
  const Kernel& kernel_;
  Dimensions index_{};
  std::vector<Warp> warps_;
  SharedMemory shared_;
  std::vector<std::byte> local_;
};

}  // namespace ptxsim
