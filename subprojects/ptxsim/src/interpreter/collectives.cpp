// Shuffles, votes, matches and reductions across a warp.
#include "interpreter/access.hpp"
#include "interpreter/warp.hpp"

namespace ptxsim {
namespace {

// What a shuffle reads from a lane that takes no part. Hardware leaves it undefined.
constexpr uint64_t kUndefined = 0xdeadbeef;

struct Inputs {
  LaneMask lanes;
  LaneMask true_lanes;
  uint64_t value[kWarpSize];
};

LaneMask members_of(const Warp& warp, const Instruction& instruction, int lane) {
  return warp.at(instruction.source.back(), lane);
}

uint64_t shuffle(const Warp& warp, const Instruction& instruction, const Inputs& inputs, int lane) {
  const int distance = warp.at(instruction.source[1], lane) & 31;
  const auto control = static_cast<int>(warp.at(instruction.source[2], lane));
  const int segment_mask = control >> 8 & 31;
  const int edge = (lane & segment_mask) | (control & 31 & ~segment_mask);

  int source = (lane & segment_mask) | (distance & ~segment_mask);
  if (instruction.exchange == Exchange::kShuffleUp) source = lane - distance;
  if (instruction.exchange == Exchange::kShuffleDown) source = lane + distance;
  if (instruction.exchange == Exchange::kShuffleButterfly) source = lane ^ distance;
  const bool in_range = instruction.exchange == Exchange::kShuffleUp ? source >= edge : source <= edge;
  warp.at(instruction.predicate_result, lane) = in_range;
  if (!in_range) return inputs.value[lane];
  return inputs.lanes & lane_bit(source) ? inputs.value[source] : kUndefined;
}

LaneMask matching(const Inputs& inputs, int lane) {
  LaneMask equal = 0;
  for (int other = 0; other < kWarpSize; ++other) equal |= LaneMask{inputs.value[other] == inputs.value[lane]} << other;
  return equal & inputs.lanes;
}

uint64_t reduce(const Instruction& instruction, const Inputs& inputs) {
  uint64_t total = inputs.value[first_lane(inputs.lanes)];
  for (int lane : Lanes{inputs.lanes & (inputs.lanes - 1)}) total = instruction.combine(total, inputs.value[lane], 0);
  return total;
}

uint64_t result_for(const Warp& warp, const Instruction& instruction, const Inputs& inputs, int lane) {
  switch (instruction.exchange) {
    case Exchange::kBallot: return inputs.true_lanes;
    case Exchange::kAny: return inputs.true_lanes != 0;
    case Exchange::kAll: return inputs.true_lanes == inputs.lanes;
    case Exchange::kUniform: return inputs.true_lanes == 0 || inputs.true_lanes == inputs.lanes;
    case Exchange::kMatchAny: return matching(inputs, lane);
    case Exchange::kMatchAll: {
      const bool all_equal = matching(inputs, lane) == inputs.lanes;
      warp.at(instruction.predicate_result, lane) = all_equal;
      return all_equal ? inputs.lanes : 0;
    }
    case Exchange::kNothing: return 0;
    default: return shuffle(warp, instruction, inputs, lane);
  }
}

}  // namespace

LaneMask try_collective(Warp& warp, const Kernel& kernel, int lane) {
  const Instruction& first = kernel.code[warp.pc[lane]];
  const LaneMask members = members_of(warp, first, lane);
  if (!(members & lane_bit(lane))) throw LaneFault{lane, "the lane is not in its own member mask"};

  Inputs inputs{.lanes = members & warp.live, .true_lanes = 0, .value = {}};
  if (inputs.lanes & ~warp.at_collective) return 0;
  const uint64_t value_mask = first.element_bytes == 8 ? ~uint64_t{0} : ~uint32_t{0};
  for (int member : Lanes{inputs.lanes}) {
    const Instruction& own = kernel.code[warp.pc[member]];
    if (own.exchange != first.exchange || members_of(warp, own, member) != members) return 0;
    inputs.value[member] = warp.at(own.source[0], member) & value_mask;
    inputs.true_lanes |= (inputs.value[member] & 1) << member;
  }

  const bool reduces = first.exchange == Exchange::kReduce;
  const uint64_t total = reduces ? reduce(first, inputs) : 0;
  for (int member : Lanes{inputs.lanes}) {
    const Instruction& own = kernel.code[warp.pc[member]++];
    warp.at(own.result, member) = reduces ? total : result_for(warp, own, inputs, member);
  }
  warp.at_collective &= ~inputs.lanes;
  return inputs.lanes;
}

}  // namespace ptxsim
