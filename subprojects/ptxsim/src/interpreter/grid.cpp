#include "interpreter/grid.hpp"

#include <algorithm>
#include <cfenv>
#include <memory>

#include "interpreter/block.hpp"

namespace ptxsim {
namespace {

constexpr size_t kResidentWhenSeeded = 4;
constexpr size_t kMostResident = 16;
constexpr int kTurnsBeforeAnotherBlock = 4096;

// Kept between launches, because mapping fresh pages would cost more than most small kernels.
Row* register_file(size_t slot, size_t rows) {
  static auto* const files = new std::array<std::vector<Row>, kMostResident>;
  std::vector<Row>& file = (*files)[slot];
  if (file.size() < rows) {
    Row garbage;
    std::ranges::fill(garbage.lane, uint64_t{0x0101010101010101} * kGarbage);
    file.assign(rows, garbage);
  }
  return file.data();
}

// Blocks start in ascending order, which single-pass scans rely on. Blocks that keep polling may be waiting for a later
// one, so one more is let in from time to time.
void run_blocks(Grid& grid) {
  const Dimensions& size = grid.launch.grid;
  const uint64_t blocks = uint64_t{size[0]} * size[1] * size[2];
  const size_t rows = size_t{Block::warps_for(grid.launch)} * grid.kernel.registers;

  std::vector<std::unique_ptr<Block>> resident;
  size_t slots = 0;
  uint64_t started = 0;
  const auto admit = [&] {
    if (started == blocks || slots == kMostResident) return;
    resident.push_back(std::make_unique<Block>(grid, register_file(slots++, rows)));
    resident.back()->start(started++);
  };
  for (size_t i = 0; i < (grid.launch.seed ? kResidentWhenSeeded : 1); ++i) admit();

  int turns_since_progress = 0;
  for (size_t turn = 0; !resident.empty(); ++turn) {
    const auto block = resident.begin() + (turn + grid.chance.below(resident.size())) % resident.size();
    if (!(*block)->take_turn()) {
      if (++turns_since_progress % kTurnsBeforeAnotherBlock == 0) admit();
      continue;
    }
    turns_since_progress = 0;
    if (started < blocks) {
      (*block)->start(started++);
    } else {
      resident.erase(block);
    }
  }
}

}  // namespace

PtxsimKernelCounts run_kernel(const Launch& launch, AddressSpace& memory, Footprint& footprint) {
  std::fenv_t host_environment;
  std::fegetenv(&host_environment);
  std::fesetenv(FE_DFL_ENV);  // The calling thread may flush subnormals or round another way.

  Grid grid{launch, *launch.kernel, GlobalMemory(launch, memory, footprint), Chance(launch.seed)};
  run_blocks(grid);
  PtxsimKernelCounts counts = grid.global.finish();
  counts.thread_instructions = grid.thread_instructions;
  counts.warp_instructions = grid.warp_instructions;
  counts.longest_load_chain = grid.longest_load_chain;

  std::fesetenv(&host_environment);
  return counts;
}

}  // namespace ptxsim
