#include "interpreter/access.hpp"

#include <algorithm>
#include <cstring>

#include "ptx/alu.hpp"

namespace ptxsim {
namespace {

template <class T>
T read(const std::byte* data, int element = 0) {
  T value;
  std::memcpy(&value, data + element * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(std::byte* data, int element, T value) {
  std::memcpy(data + element * sizeof(T), &value, sizeof(T));
}

// Calls `action` with a value of the C++ type of the instruction's elements.
template <class Action>
void for_element_type(const Instruction& instruction, Action action) {
  switch (instruction.element_bytes) {
    case 1: return instruction.sign_extends ? action(int8_t{}) : action(uint8_t{});
    case 2: return instruction.sign_extends ? action(int16_t{}) : action(uint16_t{});
    case 4: return instruction.sign_extends ? action(int32_t{}) : action(uint32_t{});
    default: return action(uint64_t{});
  }
}

template <bool kCompares>
LaneMask store_elements(const Access& access, const Row* registers) {
  LaneMask changed = 0;
  for_element_type(access.instruction, [&]<class T>(T) {
    for (int element = 0; element < access.instruction.elements; ++element) {
      const uint64_t* values = registers[access.instruction.data[element]].lane;
      for (int lane : Lanes{access.lanes}) {
        if constexpr (kCompares) changed |= LaneMask{read<T>(access.data[lane], element) != T(values[lane])} << lane;
        write(access.data[lane], element, T(values[lane]));
      }
    }
  });
  return changed;
}

}  // namespace

void load(const Access& access, Row* registers) {
  for_element_type(access.instruction, [&]<class T>(T) {
    for (int element = 0; element < access.instruction.elements; ++element) {
      uint64_t* values = registers[access.instruction.data[element]].lane;
      for (int lane : Lanes{access.lanes}) values[lane] = to_bits(read<T>(access.data[lane], element));
    }
  });
}

void store(const Access& access, const Row* registers) { store_elements<false>(access, registers); }

LaneMask store_and_compare(const Access& access, const Row* registers) {
  return store_elements<true>(access, registers);
}

void update_atomically(const Access& access, Row* registers, int first) {
  const Instruction& atomic = access.instruction;
  for_element_type(atomic, [&]<class T>(T) {
    for (int rotated : Lanes{std::rotr(access.lanes, first)}) {
      const int lane = (rotated + first) % kWarpSize;
      const uint64_t old = to_bits(read<T>(access.data[lane]));
      const uint64_t operand = registers[atomic.source[1]].lane[lane];
      write(access.data[lane], 0, T(atomic.combine(old, operand, registers[atomic.source[2]].lane[lane])));
      registers[atomic.result].lane[lane] = old;
    }
  });
}

void broadcast(const Instruction& instruction, const std::byte* data, Row* registers, LaneMask lanes) {
  for_element_type(instruction, [&]<class T>(T) {
    for (int element = 0; element < instruction.elements; ++element) {
      const uint64_t value = to_bits(read<T>(data, element));
      uint64_t* values = registers[instruction.data[element]].lane;
      if (lanes == kAllLanes) {
        std::fill_n(values, kWarpSize, value);
      } else {
        for (int lane : Lanes{lanes}) values[lane] = value;
      }
    }
  });
}

}  // namespace ptxsim
