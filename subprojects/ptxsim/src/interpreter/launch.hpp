// Runs one kernel launch.
#pragma once

#include <array>
#include <vector>

#include "memory/address_space.hpp"
#include "memory/footprint.hpp"
#include "ptx/kernel.hpp"
#include "ptxsim/counters.h"

namespace ptxsim {

using Dimensions = std::array<uint32_t, 3>;

struct Launch {
  const Kernel* kernel;
  Dimensions grid;
  Dimensions block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
  int device;
  uint64_t next_allocation;  ///< AddressSpace::next_serial() when the launch was queued.
  uint64_t seed;             ///< Zero: no pre-emption.

  uint32_t block_threads() const { return block[0] * block[1] * block[2]; }
};

/// Runs every thread to its end, or stops the program at the first fault. Only one call may be active at a time.
PtxsimKernelCounts run_kernel(const Launch& launch, AddressSpace& memory, Footprint& footprint);

}  // namespace ptxsim
