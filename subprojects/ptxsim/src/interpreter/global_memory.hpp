// A launch's view of device and pinned memory: it checks, records and counts every access.
#pragma once

#include <span>

#include "interpreter/access.hpp"
#include "interpreter/launch.hpp"

namespace ptxsim {

class GlobalMemory {
 public:
  GlobalMemory(const Launch& launch, AddressSpace& memory, Footprint& footprint);

  /// Fills in `access.data`, or throws LaneFault.
  void locate(Access& access);

  /// The text at a device address, for messages.
  std::string read_string(uint64_t address);

  /// Completes the footprint and returns the traffic.
  PtxsimKernelCounts finish();

 private:
  // Successive runs of one instruction tend to stay in one allocation, and to continue where the last one ended.
  struct Site {
    Allocation* allocation = nullptr;
    AccessKind kind;
    Range unrecorded{};
  };

  struct Run {
    Range bytes;
    bool over_bus;
  };

  Allocation& find(const Access& access, int lane);
  void touch(const Access& access, Site& site, Range run);
  void check_initialised(const Access& access, const Allocation& allocation) const;
  void record(const Site& site);
  void count(const Access& access, std::span<Run> runs);

  const Launch& launch_;
  AddressSpace& memory_;
  Footprint& footprint_;
  std::vector<Site> sites_;  ///< By instruction.
  PtxsimKernelCounts counts_{};
};

}  // namespace ptxsim
