// What the blocks of a running launch share.
#pragma once

#include <random>

#include "interpreter/global_memory.hpp"
#include "interpreter/launch.hpp"

namespace ptxsim {

/// The scheduling choices of a seeded run. Without a seed, every choice is the first.
class Chance {
 public:
  explicit Chance(uint64_t seed) : seeded_(seed != 0), generator_(seed) {}

  uint32_t below(uint32_t bound) { return seeded_ ? generator_() % bound : 0; }
  bool one_in(uint32_t odds) { return seeded_ && below(odds) == 0; }

 private:
  bool seeded_;
  std::mt19937_64 generator_;
};

struct Grid {
  const Launch& launch;
  const Kernel& kernel;
  GlobalMemory global;
  Chance chance;
  uint64_t thread_instructions = 0;
  uint64_t warp_instructions = 0;
  uint32_t longest_load_chain = 0;
};

}  // namespace ptxsim
