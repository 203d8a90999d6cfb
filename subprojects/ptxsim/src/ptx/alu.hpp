// Turns a lambda on scalars into a function that applies it to every active lane of a warp.
#pragma once

#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "ptx/kernel.hpp"

namespace ptxsim {

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return bits & 1;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);  // A GPU produces only this NaN.
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

/// An operation on registers. It converts from a lambda without captures, whose parameter types say how the sources
/// are read. A default-constructed one means "no such operation".
struct Alu {
  ComputeFunction function = nullptr;
  size_t sources = 0;

  Alu() = default;

  template <class Lambda>
    requires std::is_empty_v<Lambda>
  Alu(Lambda /*operation*/) {
    bind(&Lambda::operator());
  }

 private:
  template <class Lambda, class Result, class... Sources>
  void bind(Result (Lambda::* /*call*/)(Sources...) const) {
    sources = sizeof...(Sources);
    function = [](const Instruction& instruction, Row* registers, LaneMask mask) {
      apply<Lambda, Sources...>(instruction, registers, mask, std::index_sequence_for<Sources...>{});
    };
  }

  template <class Lambda, class... Sources, size_t... kIndex>
  static void apply(const Instruction& instruction, Row* registers, LaneMask mask,
                    std::index_sequence<kIndex...> /*indices*/) {
    uint64_t* out = registers[instruction.result].lane;
    [[maybe_unused]] const uint64_t* in[] = {registers[instruction.source[kIndex]].lane..., nullptr};
    if (mask != kAllLanes) {
      for (int lane : Lanes{mask}) out[lane] = to_bits(Lambda{}(from_bits<Sources>(in[kIndex][lane])...));
      return;
    }
    // Rows are either the same or disjoint, so lanes never depend on each other.
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < kWarpSize; ++lane) out[lane] = to_bits(Lambda{}(from_bits<Sources>(in[kIndex][lane])...));
  }
};

}  // namespace ptxsim
