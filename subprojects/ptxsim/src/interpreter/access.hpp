// One memory instruction of one warp, and the moving of its data.
#pragma once

#include <string>

#include "memory/footprint.hpp"
#include "ptx/kernel.hpp"

namespace ptxsim {

/// Thrown by the parts of the interpreter that see only a warp. The block adds where it happened.
struct LaneFault {
  int lane;
  std::string message;
};

struct Access {
  // The arrays stay uninitialised: this is built for every memory instruction.
  explicit Access(const Instruction& what) : instruction(what) {}

  AccessKind kind() const { return {.writes = instruction.op != Op::kLoad, .coherent = instruction.coherent}; }

  const Instruction& instruction;
  LaneMask lanes = 0;
  uint64_t address[kWarpSize];
  std::byte* data[kWarpSize];  ///< Where each address lies in the host's memory.
};

void load(const Access& access, Row* registers);
void store(const Access& access, const Row* registers);

/// As `store`, but returns the lanes that wrote something other than what was there.
LaneMask store_and_compare(const Access& access, const Row* registers);

/// Serves the lanes in ascending order, starting at `first` and wrapping round.
void update_atomically(const Access& access, Row* registers, int first);

/// Loads from the same place for every lane.
void broadcast(const Instruction& instruction, const std::byte* data, Row* registers, LaneMask lanes);

}  // namespace ptxsim
