// The interpreter's inner loop.
#include <algorithm>
#include <cstring>

#include "interpreter/block.hpp"
#include "report.hpp"

namespace ptxsim {
namespace {

constexpr uint32_t kNowhere = ~uint32_t{0};

// A loop that polls memory may be waiting for another thread. Short ones, such as most retries of a compare-and-swap,
// finish without giving way, which keeps their warp converged.
constexpr int kSpinsBeforeGivingWay = 16;

constexpr uint32_t kPreemptionOdds = 3;
constexpr uint32_t kDivergenceOdds = 4;

LaneMask true_lanes(const Row& predicate) {
  uint64_t lanes = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) lanes |= (predicate.lane[lane] & 1) << lane;
  return lanes;
}

void set_pc(Warp& warp, LaneMask lanes, uint32_t pc) {
  for (int lane = 0; lane < kWarpSize; ++lane) warp.pc[lane] = lanes >> lane & 1 ? pc : warp.pc[lane];
}

uint32_t lowest_pc(const Warp& warp, LaneMask lanes) {
  uint32_t lowest = kNowhere;
  for (int lane = 0; lane < kWarpSize; ++lane) lowest = std::min(lowest, warp.pc[lane] | ((lanes >> lane & 1) - 1));
  return lowest;
}

LaneMask lanes_at(const Warp& warp, uint32_t pc) {
  LaneMask lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= LaneMask{warp.pc[lane] == pc} << lane;
  return lanes;
}

void check_alignment(const Access& access) {
  const uint32_t bytes = access.instruction.access_bytes();
  uint64_t misaligned = 0;
  for (uint64_t lane = 0; lane < kWarpSize; ++lane) {
    misaligned |= uint64_t{(access.address[lane] & (bytes - 1)) != 0} << lane;
  }
  if (misaligned & access.lanes) {
    throw LaneFault{first_lane(misaligned & access.lanes), format("misaligned %u-byte access", bytes)};
  }
}

// The offset of a lane's access within a thread's local memory or the kernel's parameters.
uint32_t offset_within(const Access& access, int lane, uint32_t bytes, const char* what) {
  const auto offset = static_cast<uint32_t>(access.address[lane]);
  if (uint64_t{offset} + access.instruction.access_bytes() <= bytes) return offset;
  throw LaneFault{lane, format("out of bounds at offset %d of %u bytes of %s", static_cast<int>(offset), bytes, what)};
}

}  // namespace

// The lanes that are furthest behind run first, so divergent lanes meet again where their paths join.
void Block::run_warp(Warp& warp) {
  Turn turn;
  while (const LaneMask ready = warp.runnable() & ~turn.gave_way) {
    const uint32_t pc = lowest_pc(warp, ready);
    const LaneMask group = ready & lanes_at(warp, pc);
    run_group(warp, turn, group, pc, group == ready ? kNowhere : lowest_pc(warp, ready & ~group));
  }
}

// Runs lanes in step until they part, wait, are pre-empted, or catch up with other lanes at `join`.
void Block::run_group(Warp& warp, Turn& turn, LaneMask group, uint32_t pc, uint32_t join) {
  const Instruction* const code = kernel_.code.data();
  Row* const registers = warp.registers;
  const Instruction* instruction = nullptr;
  uint64_t executed = 0;
  LaneMask diverted = 0;
  try {
    while (pc < join && diverted == 0) {
      instruction = &code[pc++];
      ++executed;
      LaneMask lanes = group;
      if (instruction->guard != kSink) {
        const LaneMask guard = true_lanes(registers[instruction->guard]);
        lanes &= instruction->guard_negated ? ~guard : guard;
        if (lanes == 0) continue;
      }
      warp.loads.use_operands(*instruction);
      if (instruction->op == Op::kCompute) [[likely]] {
        instruction->compute(*instruction, registers, lanes);
        continue;
      }
      switch (instruction->op) {
        case Op::kComputeRounded:
          std::fesetround(instruction->rounding);
          instruction->compute(*instruction, registers, lanes);
          std::fesetround(FE_TONEAREST);
          break;
        case Op::kLoadParameter:
          broadcast(*instruction, &grid_.launch.parameters[instruction->offset], registers, lanes);
          break;
        case Op::kLoad:
        case Op::kStore:
        case Op::kAtomic:
          if (instruction->space < Space::kLocal && grid_.chance.one_in(kPreemptionOdds)) {
            turn.gave_way |= grid_.chance.one_in(kDivergenceOdds) ? group : kAllLanes;
            join = --pc;
            --executed;
            break;
          }
          if (instruction->polls) turn.polled |= lanes;
          access_memory(warp, *instruction, lanes);
          break;
        case Op::kFence: shared_.on_fence(warp.index, lanes); break;
        case Op::kSleep: turn.polled |= lanes; break;
        case Op::kActiveMask:
          for (int lane : Lanes{lanes}) warp.at(instruction->result, lane) = lanes;
          break;
        case Op::kBranch:
          if (lanes == group && (instruction->target >= pc || !(turn.polled & lanes))) {
            pc = instruction->target;
            break;
          }
          [[fallthrough]];
        default: diverted = lanes;
      }
    }
    grid_.thread_instructions += executed * std::popcount(group);
    grid_.warp_instructions += executed;
    grid_.longest_load_chain = std::max(grid_.longest_load_chain, warp.loads.waits());
    set_pc(warp, group, pc);
    if (diverted != 0) divert(warp, turn, *instruction, diverted);
  } catch (const LaneFault& problem) {
    report(warp, *instruction, problem);
  }
}

// Takes `lanes` out of their group at an instruction after which they do not simply go on to the next.
void Block::divert(Warp& warp, Turn& turn, const Instruction& instruction, LaneMask lanes) {
  const uint32_t pc = &instruction - kernel_.code.data();
  set_pc(warp, lanes, instruction.op == Op::kBranch ? instruction.target : pc);
  switch (instruction.op) {
    case Op::kBranch:
      if (instruction.target > pc || !(turn.polled & lanes)) break;
      turn.polled &= ~lanes;
      if (++turn.spins % kSpinsBeforeGivingWay == 0) turn.gave_way |= lanes;
      break;
    case Op::kBarrier: warp.at_barrier |= lanes; break;
    case Op::kCollective:
      warp.at_collective |= lanes;
      complete_collectives(warp);
      break;
    case Op::kExit:
      warp.live &= ~lanes;
      complete_collectives(warp);
      break;
    case Op::kAssertFailed:
      throw LaneFault{first_lane(lanes), describe_assertion(warp, instruction, first_lane(lanes))};
    case Op::kExternalCall:
      unsupported(format("call of %s in kernel %s", demangle(std::string(instruction.text)).c_str(),
                         abbreviate(kernel_.name).c_str()));
    default: throw LaneFault{first_lane(lanes), "the kernel trapped"};
  }
}

void Block::complete_collectives(Warp& warp) {
  for (LaneMask waiting = warp.at_collective; waiting != 0;) {
    const int lane = first_lane(waiting);
    const LaneMask released = try_collective(warp, kernel_, lane);
    if (released != 0) shared_.on_collective(warp.index, released);
    waiting &= ~(released | lane_bit(lane));
  }
}

void Block::access_memory(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Access access(instruction);
  access.lanes = lanes;
  const uint64_t* base = warp.registers[instruction.source[0]].lane;
  for (int lane = 0; lane < kWarpSize; ++lane) access.address[lane] = base[lane] + instruction.offset;
  check_alignment(access);
  if (instruction.space != Space::kGeneric) {
    access_space(warp, access, instruction.space);
    return;
  }
  for (; lanes != 0; lanes &= ~access.lanes) {
    const Space space = space_of(access.address[first_lane(lanes)]);
    access.lanes = 0;
    for (int lane : Lanes{lanes}) access.lanes |= LaneMask{space_of(access.address[lane]) == space} << lane;
    access_space(warp, access, space);
  }
}

void Block::access_space(Warp& warp, Access& access, Space space) {
  const Op op = access.instruction.op;
  if (space == Space::kGlobal) {
    grid_.global.locate(access);
    warp.loads.request(access.instruction);
  } else if (space == Space::kShared) {
    shared_.locate(access);
  } else if (space == Space::kLocal) {
    for (int lane : Lanes{access.lanes}) {
      access.data[lane] = local_memory(warp, lane) + offset_within(access, lane, kernel_.local_bytes, "local memory");
    }
  } else {
    if (op != Op::kLoad) throw LaneFault{first_lane(access.lanes), "write to a kernel parameter"};
    auto* parameters = const_cast<std::byte*>(grid_.launch.parameters.data());
    for (int lane : Lanes{access.lanes}) {
      access.data[lane] = parameters + offset_within(access, lane, kernel_.parameter_bytes, "parameters");
    }
  }

  LaneMask changed = access.lanes;
  if (op == Op::kLoad) {
    load(access, warp.registers);
  } else if (op == Op::kAtomic) {
    update_atomically(access, warp.registers, grid_.chance.below(kWarpSize));
  } else if (space == Space::kShared) {
    changed = store_and_compare(access, warp.registers);
  } else {
    store(access, warp.registers);
  }
  if (space == Space::kShared) shared_.check_races(access, warp.index, changed);
}

std::string Block::describe_assertion(const Warp& warp, const Instruction& call, int lane) {
  const auto argument = [&](int index, size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, local_memory(warp, lane) + warp.at(call.source[index], lane), bytes);
    return value;
  };
  return format("assertion failed at %s:%lu: %s", grid_.global.read_string(argument(1, 8)).c_str(), argument(2, 4),
                grid_.global.read_string(argument(0, 8)).c_str());
}

std::byte* Block::local_memory(const Warp& warp, int lane) {
  return local_.data() + static_cast<size_t>(warp.index * kWarpSize + lane) * kernel_.local_bytes;
}

}  // namespace ptxsim
