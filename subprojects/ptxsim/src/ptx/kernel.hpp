// A decoded kernel: what the decoder produces and the interpreter runs.
#pragma once

#include <array>
#include <bit>
#include <cfenv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ptxsim {

constexpr int kWarpSize = 32;
constexpr uint32_t kWidestAccess = 16;

using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
constexpr int first_lane(LaneMask mask) { return std::countr_zero(mask); }

/// The lanes of a mask in ascending order, for range-based loops.
struct Lanes {
  LaneMask rest;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  int operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

/// One register across a warp. Bits above the register's width are unspecified; a predicate is bit 0.
struct alignas(64) Row {
  uint64_t lane[kWarpSize];
};

/// An index into a warp's rows. Constants and special registers have rows too, so every operand is read alike.
using Register = uint32_t;

enum FixedRegister : Register {
  kSink,  ///< Takes results that nobody wants. As a guard it means "always".
  kCarry,
  kThreadIndex,
  kBlockSize = kThreadIndex + 3,
  kBlockIndex = kBlockSize + 3,
  kGridSize = kBlockIndex + 3,
  kLaneId = kGridSize + 3,
  kWarpId,
  kLanesEqual,
  kLanesBelow,
  kLanesUpTo,
  kLanesAbove,
  kLanesFrom,
  kDynamicSharedBytes,
  kFixedRegisters
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

/// A generic address names its space in bits that no host address uses.
constexpr int kSpaceShift = 60;
constexpr uint64_t generic_base(Space space) { return space <= Space::kGlobal ? 0 : uint64_t(space) << kSpaceShift; }
constexpr Space space_of(uint64_t generic_address) {
  const auto space = Space(generic_address >> kSpaceShift);
  return space >= Space::kShared && space <= Space::kParameter ? space : Space::kGlobal;
}

/// Each shared variable has a window of addresses to itself, so that an overrun cannot land in a neighbour.
constexpr int kSharedWindowShift = 20;
constexpr uint32_t kDynamicSharedWindow = 1;

enum class Op : uint8_t {
  kCompute,
  kComputeRounded,  ///< kCompute under a directed rounding mode.
  kLoadParameter,   ///< From a fixed offset.
  kLoad,
  kStore,
  kAtomic,
  kFence,
  kSleep,
  kActiveMask,
  kBranch,
  kCollective,
  kBarrier,
  kExit,
  kTrap,
  kAssertFailed,
  kExternalCall,
};

/// What a warp collective or a block barrier computes.
enum class Exchange : uint8_t {
  kNothing,
  kShuffleUp,
  kShuffleDown,
  kShuffleButterfly,
  kShuffleIndex,
  kBallot,
  kAny,
  kAll,
  kUniform,
  kCount,
  kMatchAny,
  kMatchAll,
  kReduce,
};

struct Instruction;
using ComputeFunction = void (*)(const Instruction&, Row* registers, LaneMask);

/// One step of an atomic or a reduction. Only compare-and-swap uses `replacement`.
using CombineFunction = uint64_t (*)(uint64_t old, uint64_t operand, uint64_t replacement);

struct Instruction {
  Op op = Op::kCompute;
  bool guard_negated = false;
  bool only_renames = false;  ///< A move, for which ptxas needs no instruction and so no wait.
  Register guard = kSink;
  Register result = kSink;
  std::array<Register, 4> source{};  ///< A memory access has its address first, a collective its members last.
  ComputeFunction compute = nullptr;

  uint32_t target = 0;
  int rounding = FE_TONEAREST;
  Register predicate_result = kSink;
  Exchange exchange = Exchange::kNothing;
  CombineFunction combine = nullptr;

  Space space = Space::kGeneric;
  uint8_t element_bytes = 0;
  uint8_t elements = 1;
  bool sign_extends = false;
  bool coherent = false;          ///< Atomic, volatile or scoped: meant to be used concurrently.
  bool polls = false;             ///< May be how a loop waits for another thread.
  bool reads_memory = false;      ///< False for stores and exchanges, which may be the first write.
  uint8_t computed_elements = 0;  ///< A bit for each loaded element that is used for more than storing it again.
  int64_t offset = 0;
  std::array<Register, 4> data{};  ///< What a load fills or a store writes.

  std::string_view text;  ///< The mnemonic, or the callee of an external call.

  uint32_t access_bytes() const { return element_bytes * elements; }
};

struct Extent {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct Constant {
  Register where;
  uint64_t value;
};

struct Kernel {
  std::string name;  ///< Demangled.
  std::vector<Instruction> code;
  std::vector<Constant> constants;
  uint32_t registers = kFixedRegisters;

  std::vector<Extent> parameters;
  uint32_t parameter_bytes = 0;
  std::vector<uint32_t> shared_variable_bytes;  ///< Their windows follow kDynamicSharedWindow.
  uint32_t static_shared_bytes = 0;
  uint32_t narrowest_shared_access = kWidestAccess;
  uint32_t local_bytes = 0;
  uint32_t max_threads = 1024;
};

}  // namespace ptxsim
