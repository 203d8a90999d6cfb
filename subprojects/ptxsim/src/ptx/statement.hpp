// One parsed PTX statement, and the means to lower it into instructions.
#pragma once

#include <initializer_list>
#include <optional>
#include <unordered_map>

#include "ptx/alu.hpp"
#include "ptx/kernel.hpp"

namespace ptxsim {

struct Type {
  enum Kind { kPredicate, kBits, kUnsigned, kSigned, kFloat, kHalf, kBFloat };

  Kind kind;
  int bytes;

  bool is_floating() const { return kind >= kFloat; }
  bool is_small_float() const { return kind >= kHalf; }
  bool is_pair() const { return is_small_float() && bytes == 4; }
  bool operator==(const Type&) const = default;
};

struct Operand {
  Register value = kSink;          ///< For an address, its base.
  Register predicate = kSink;      ///< The p of `d|p`.
  std::vector<Register> elements;  ///< The members of `{a, b}`.
  int64_t offset = 0;
  std::optional<uint32_t> kernel_parameter;  ///< Its offset, if the base of the address names one.
  bool in_call_frame = false;                ///< As a .param address, this one is in local memory.
};

/// Appends to a kernel. Every instruction gets the guard that was set last.
class Emitter {
 public:
  explicit Emitter(Kernel& kernel) : kernel_(kernel) {}

  void set_guard(Register guard, bool negated);
  Register new_register() { return kernel_.registers++; }
  Register constant(uint64_t value);

  /// The reference lasts until the next instruction is emitted.
  Instruction& emit(Op op, std::string_view text);
  void compute(Alu alu, Register result, const std::vector<Register>& sources, int rounding = FE_TONEAREST);

  /// Computes into a new register, and returns it.
  Register temporary(Alu alu, const std::vector<Register>& sources, int rounding = FE_TONEAREST);

  /// Runs `lower`, and marks what it emits as moves that only rename registers.
  template <class Lower>
  void renaming(const Lower& lower) {
    const size_t first = kernel_.code.size();
    lower();
    for (size_t i = first; i < kernel_.code.size(); ++i) kernel_.code[i].only_renames = true;
  }

  /// Stops the program, naming this kernel.
  [[noreturn]] void reject(const char* what, std::string_view text) const;

 private:
  Kernel& kernel_;
  std::unordered_map<uint64_t, Register> constants_;
  Register guard_ = kSink;
  bool guard_negated_ = false;
};

/// Lowering takes the modifiers that it understands. One that is left over makes the statement unsupported.
class Statement {
 public:
  Statement(std::string_view mnemonic, Emitter& emitter);

  std::string_view text;
  std::string_view opcode;
  std::vector<Type> types;
  std::vector<Operand> operands;
  Emitter& out;

  bool take(std::string_view modifier);

  /// Takes the first of `choices` that is present, and returns its index, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  void ignore(std::initializer_list<std::string_view> modifiers);

  /// Takes .rn, .rz, .rm or .rp, and returns the matching <cfenv> mode.
  int take_rounding();

  /// Takes everything that is left, and returns it joined to the opcode, as in "mul.wide".
  std::string take_full_name();

  Type type(size_t index = 0) const;
  const Operand& operand(size_t index) const;
  Register result() const { return operand(0).value; }

  /// The operands after the first, which must all be scalars.
  std::vector<Register> sources() const;

  /// Emits `alu`, or rejects the statement if there is none or it takes another number of sources.
  void compute(Alu alu, Register result, const std::vector<Register>& sources, int rounding = FE_TONEAREST) const;
  Instruction& emit(Op op) const { return out.emit(op, text); }

  void require(bool condition) const {
    if (!condition) reject();
  }
  [[noreturn]] void reject() const { out.reject("instruction", text); }

  /// Emits the instructions for this statement. Branches and calls are the decoder's job.
  void lower();

 private:
  std::vector<std::string_view> modifiers_;
};

// Each of these returns false if the opcode is not one of its own.
bool lower_memory(Statement& statement);
bool lower_synchronisation(Statement& statement);
bool lower_move(Statement& statement);
bool lower_comparison(Statement& statement);

// These get the rest, by opcode or type.
void lower_conversion(Statement& statement);
void lower_floating(Statement& statement);
void lower_integer(Statement& statement);

/// Takes the operation of an atomic or a warp reduction.
CombineFunction take_combiner(Statement& statement);

/// The .ftz and .sat steps of a floating-point type, and its exact conversion to f32 for a 16-bit one.
Alu flush_subnormal(Type type);
Alu saturate(Type type);
Alu widen_to_float(Type type);

}  // namespace ptxsim
