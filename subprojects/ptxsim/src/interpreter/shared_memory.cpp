#include "interpreter/shared_memory.hpp"

#include <algorithm>
#include <span>

#include "report.hpp"

namespace ptxsim {

SharedMemory::SharedMemory(const Launch& launch)
    : windows_(kDynamicSharedWindow),
      cell_shift_(std::countr_zero(launch.kernel->narrowest_shared_access)),
      collective_time_(launch.block_threads()),
      fence_time_(launch.block_threads()) {
  uint32_t used = 0;
  const auto add_window = [&](uint32_t bytes) {
    windows_.push_back({used, bytes});
    used += (bytes + kWidestAccess - 1) / kWidestAccess * kWidestAccess;
  };
  add_window(launch.dynamic_shared_bytes);
  for (uint32_t bytes : launch.kernel->shared_variable_bytes) add_window(bytes);
  bytes_.resize(used);
  if (settings().check_shared_races) cells_.resize(used >> cell_shift_);
}

void SharedMemory::reset() {
  std::ranges::fill(bytes_, std::byte{kGarbage});
  on_barrier();
}

void SharedMemory::locate(Access& access) {
  const uint32_t bytes = access.instruction.access_bytes();
  for (int lane : Lanes{access.lanes}) {
    const auto address = static_cast<uint32_t>(access.address[lane]);
    const uint32_t window = address >> kSharedWindowShift;
    const uint32_t offset = address - (window << kSharedWindowShift);
    if (window >= windows_.size() || offset + bytes > windows_[window].bytes) {
      const uint32_t nearest = (address + (1 << (kSharedWindowShift - 1))) >> kSharedWindowShift;
      throw LaneFault{lane, format("out of bounds at offset %d of a %u-byte shared array",
                                   static_cast<int32_t>(address - (nearest << kSharedWindowShift)),
                                   nearest < windows_.size() ? windows_[nearest].bytes : 0)};
    }
    access.data[lane] = &bytes_[windows_[window].offset + offset];
  }
}

void SharedMemory::check_races(const Access& access, int warp, LaneMask changed) {
  if (cells_.empty()) return;
  const AccessKind kind = access.kind();
  const uint32_t cells_per_lane = access.instruction.access_bytes() >> cell_shift_;
  for (int lane : Lanes{access.lanes}) {
    const Touch touch{now_, static_cast<uint64_t>(warp * kWarpSize + lane), kind.coherent};
    for (Cell& cell : std::span(&cells_[(access.data[lane] - bytes_.data()) >> cell_shift_], cells_per_lane)) {
      if (kind.writes) {
        if (changed & lane_bit(lane)) require_order(cell.write, touch, "writes what thread %d wrote");
        require_order(cell.read, touch, "writes what thread %d read");
        require_order(cell.read_by_another_warp, touch, "writes what thread %d read");
        cell.write = touch;
      } else {
        require_order(cell.write, touch, "reads what thread %d wrote");
        if (cell.read.thread / kWarpSize != warp) cell.read_by_another_warp = cell.read;
        cell.read = touch;
      }
    }
  }
}

void SharedMemory::stamp(std::vector<uint64_t>& times, int warp, LaneMask lanes) {
  if (cells_.empty()) return;
  ++now_;
  for (int lane : Lanes{lanes}) times[warp * kWarpSize + lane] = now_;
}

void SharedMemory::require_order_since_barrier(Touch earlier, Touch later, const char* how) const {
  if ((earlier.coherent && later.coherent) || fence_time_[earlier.thread] > earlier.time) return;
  const bool same_warp = earlier.thread / kWarpSize == later.thread / kWarpSize;
  if (same_warp && std::min(collective_time_[earlier.thread], collective_time_[later.thread]) > earlier.time) return;
  throw LaneFault{static_cast<int>(later.thread % kWarpSize),
                  "shared-memory race: with no " + std::string(same_warp ? "__syncwarp" : "__syncthreads") +
                      " between them, this thread " + format(how, static_cast<int>(earlier.thread))};
}

}  // namespace ptxsim
