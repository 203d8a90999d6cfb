// Counts how often a warp must wait for global memory, in a model where it issues instructions in order, and stalls at
// the first use of a result that has not arrived. All loads that are in flight then arrive together.
#pragma once

#include <algorithm>
#include <vector>

#include "ptx/kernel.hpp"

namespace ptxsim {

class LoadChain {
 public:
  void restart(uint32_t registers) {
    waits_ = 0;
    ready_after_.assign(registers, 0);
  }

  /// For each instruction that is issued.
  void use_operands(const Instruction& instruction) {
    uint32_t ready = ready_after_[instruction.guard];
    for (const Register source : instruction.source) ready = std::max(ready, ready_after_[source]);
    if (instruction.op == Op::kStore) {
      for (const Register source : instruction.data) ready = std::max(ready, ready_after_[source]);
    }
    if (instruction.only_renames) {
      produce(instruction.result, ready);
    } else {
      waits_ = std::max(waits_, ready);
    }
  }

  /// For a load or an atomic on global memory, after `use_operands`.
  void request(const Instruction& access) {
    produce(access.result, waits_ + 1);
    if (access.op != Op::kLoad) return;
    for (const Register target : access.data) produce(target, waits_ + 1);
  }

  uint32_t waits() const { return waits_; }

 private:
  void produce(Register target, uint32_t ready) {
    if (target != kSink) ready_after_[target] = ready;
  }

  uint32_t waits_ = 0;
  /// By register: how many waits must have passed for it to hold its value.
  std::vector<uint32_t> ready_after_;
};

}  // namespace ptxsim
