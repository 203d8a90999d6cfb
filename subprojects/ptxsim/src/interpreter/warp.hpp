// The state of a warp. Every lane has its own program counter, as on hardware since Volta.
#pragma once

#include "interpreter/load_chain.hpp"
#include "ptx/kernel.hpp"

namespace ptxsim {

struct Warp {
  int index = 0;
  Row* registers = nullptr;
  std::array<uint32_t, kWarpSize> pc{};  ///< A waiting lane stays at the instruction that it waits in.
  LaneMask live = 0;
  LaneMask at_collective = 0;
  LaneMask at_barrier = 0;
  LoadChain loads;

  LaneMask runnable() const { return live & ~(at_collective | at_barrier); }
  uint64_t& at(Register where, int lane) const { return registers[where].lane[lane]; }
};

/// Completes the collective that `lane` waits in if all its live members have arrived, possibly at different
/// instructions. Returns the lanes released. Throws LaneFault.
LaneMask try_collective(Warp& warp, const Kernel& kernel, int lane);

}  // namespace ptxsim
