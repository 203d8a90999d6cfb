// Setting a block up, and scheduling its warps between barriers.
#include "interpreter/block.hpp"

#include <algorithm>

#include "report.hpp"

namespace ptxsim {
namespace {

Dimensions coordinates(uint64_t linear_index, const Dimensions& size) {
  return {static_cast<uint32_t>(linear_index % size[0]), static_cast<uint32_t>(linear_index / size[0] % size[1]),
          static_cast<uint32_t>(linear_index / size[0] / size[1])};
}

void fill(const Warp& warp, Register where, uint64_t value) { std::ranges::fill(warp.registers[where].lane, value); }

}  // namespace

Block::Block(Grid& grid, Row* registers)
    : grid_(grid),
      kernel_(grid.kernel),
      warps_(warps_for(grid.launch)),
      shared_(grid.launch),
      local_(size_t{grid.launch.block_threads()} * kernel_.local_bytes, std::byte{kGarbage}) {
  for (size_t i = 0; i < warps_.size(); ++i) {
    warps_[i].index = i;
    warps_[i].registers = registers + i * kernel_.registers;
    set_fixed_registers(warps_[i]);
  }
}

void Block::set_fixed_registers(const Warp& warp) const {
  const Launch& launch = grid_.launch;
  for (const Constant& constant : kernel_.constants) fill(warp, constant.where, constant.value);
  for (int axis = 0; axis < 3; ++axis) {
    fill(warp, kBlockSize + axis, launch.block[axis]);
    fill(warp, kGridSize + axis, launch.grid[axis]);
  }
  fill(warp, kWarpId, warp.index);
  fill(warp, kDynamicSharedBytes, launch.dynamic_shared_bytes);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Dimensions thread = coordinates(warp.index * kWarpSize + lane, launch.block);
    for (int axis = 0; axis < 3; ++axis) warp.at(kThreadIndex + axis, lane) = thread[axis];
    const LaneMask own = lane_bit(lane);
    const LaneMask below = own - 1;
    warp.at(kLaneId, lane) = lane;
    warp.at(kLanesEqual, lane) = own;
    warp.at(kLanesBelow, lane) = below;
    warp.at(kLanesUpTo, lane) = below | own;
    warp.at(kLanesAbove, lane) = ~(below | own);
    warp.at(kLanesFrom, lane) = ~below;
  }
}

void Block::start(uint64_t linear_index) {
  index_ = coordinates(linear_index, grid_.launch.grid);
  shared_.reset();
  for (Warp& warp : warps_) {
    const uint32_t threads = grid_.launch.block_threads() - warp.index * kWarpSize;
    warp.live = threads >= kWarpSize ? kAllLanes : lane_bit(threads) - 1;
    warp.pc.fill(0);
    warp.loads.restart(kernel_.registers);
    for (int axis = 0; axis < 3; ++axis) fill(warp, kBlockIndex + axis, index_[axis]);
  }
}

bool Block::take_turn() {
  LaneMask live = 0;
  LaneMask runnable = 0;
  const size_t first = grid_.chance.below(warps_.size());
  for (size_t i = 0; i < warps_.size(); ++i) {
    Warp& warp = warps_[(first + i) % warps_.size()];
    if (!grid_.chance.one_in(4)) run_warp(warp);
    live |= warp.live;
    runnable |= warp.runnable();
  }
  if (live != 0 && runnable == 0) release_barrier();
  return live == 0;
}

// Threads that have exited count as arrived.
void Block::release_barrier() {
  int arrived = 0;
  int true_count = 0;
  for (const Warp& warp : warps_) {
    if (warp.at_collective != 0) {
      const int lane = first_lane(warp.at_collective);
      report(warp, kernel_.code[warp.pc[lane]], {lane, "deadlock: lanes in the member mask never arrive"});
    }
    arrived += std::popcount(warp.at_barrier);
    for (int lane : Lanes{warp.at_barrier}) true_count += warp.at(kernel_.code[warp.pc[lane]].source[0], lane) & 1;
  }
  for (Warp& warp : warps_) {
    for (int lane : Lanes{warp.at_barrier}) {
      const Instruction& barrier = kernel_.code[warp.pc[lane]++];
      if (barrier.exchange == Exchange::kCount) warp.at(barrier.result, lane) = true_count;
      if (barrier.exchange == Exchange::kAny) warp.at(barrier.result, lane) = true_count > 0;
      if (barrier.exchange == Exchange::kAll) warp.at(barrier.result, lane) = true_count == arrived;
    }
    warp.at_barrier = 0;
  }
  shared_.on_barrier();
}

void Block::report(const Warp& warp, const Instruction& instruction, const LaneFault& problem) const {
  fault(format("%s; %s in block (%u,%u,%u), thread %d of %s", problem.message.c_str(),
               std::string(instruction.text).c_str(), index_[0], index_[1], index_[2],
               warp.index * kWarpSize + problem.lane, abbreviate(kernel_.name).c_str()));
}

}  // namespace ptxsim
