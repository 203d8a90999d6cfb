// Barriers, fences, warp collectives and the ways a thread can end.
#include <algorithm>

#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

// The operands are a result, `inputs` sources and the member mask.
Instruction& emit_collective(Statement& statement, Exchange exchange, size_t inputs) {
  const std::vector<Register> sources = statement.sources();
  statement.require(statement.take("sync") && sources.size() == inputs + 1);
  Instruction& collective = statement.emit(Op::kCollective);
  collective.exchange = exchange;
  collective.element_bytes = statement.type().bytes;
  collective.result = statement.result();
  collective.predicate_result = statement.operand(0).predicate;
  std::copy_n(sources.begin(), inputs, collective.source.begin());
  collective.source.back() = sources.back();
  return collective;
}

Exchange take_exchange(Statement& statement, std::initializer_list<std::pair<std::string_view, Exchange>> choices) {
  for (const auto& [modifier, exchange] : choices) {
    if (statement.take(modifier)) return exchange;
  }
  statement.reject();
}

// Only the barrier of the whole block is supported: number 0, without a thread count.
void lower_barrier(Statement& statement) {
  statement.ignore({"cta", "aligned"});
  const bool reduces = statement.take("red");
  statement.require(reduces ? statement.operands.size() == 3
                            : statement.take("sync") && statement.operands.size() == 1);
  statement.require(statement.operand(reduces ? 1 : 0).value == statement.out.constant(0));
  Instruction& barrier = statement.emit(Op::kBarrier);
  if (!reduces) return;
  barrier.exchange =
      take_exchange(statement, {{"or", Exchange::kAny}, {"and", Exchange::kAll}, {"popc", Exchange::kCount}});
  barrier.result = statement.result();
  barrier.source[0] = statement.operand(2).value;
}

bool lower_collective(Statement& statement) {
  using enum Exchange;
  const std::string_view opcode = statement.opcode;
  if (opcode == "shfl") {
    const Exchange mode = take_exchange(
        statement, {{"up", kShuffleUp}, {"down", kShuffleDown}, {"bfly", kShuffleButterfly}, {"idx", kShuffleIndex}});
    emit_collective(statement, mode, 3);
  } else if (opcode == "vote") {
    const Exchange mode =
        take_exchange(statement, {{"ballot", kBallot}, {"any", kAny}, {"all", kAll}, {"uni", kUniform}});
    emit_collective(statement, mode, 1);
  } else if (opcode == "match") {
    emit_collective(statement, take_exchange(statement, {{"any", kMatchAny}, {"all", kMatchAll}}), 1);
  } else if (opcode == "redux") {
    emit_collective(statement, kReduce, 1).combine = take_combiner(statement);
  } else if (opcode == "bar" && statement.take("warp")) {
    statement.require(statement.take("sync"));
    statement.emit(Op::kCollective).source.back() = statement.operand(0).value;
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool lower_synchronisation(Statement& statement) {
  const std::string_view opcode = statement.opcode;
  if (lower_collective(statement)) return true;
  if (opcode == "bar" || opcode == "barrier") {
    lower_barrier(statement);
  } else if (opcode == "membar" || opcode == "fence") {
    statement.ignore({"sc", "acq_rel", "acquire", "release", "cta", "gl", "gpu", "sys"});
    statement.emit(Op::kFence);
  } else if (opcode == "griddepcontrol") {
    statement.ignore({"wait", "launch_dependents"});  // Kernels of one stream never overlap here.
  } else if (opcode == "activemask") {
    statement.emit(Op::kActiveMask).result = statement.result();
  } else if (opcode == "nanosleep") {
    statement.emit(Op::kSleep);
  } else if (opcode == "exit") {
    statement.emit(Op::kExit);
  } else if (opcode == "trap" || opcode == "brkpt") {
    statement.emit(Op::kTrap);
  } else {
    return false;
  }
  return true;
}

}  // namespace ptxsim
