#include "ptx/statement.hpp"

#include <algorithm>

#include "report.hpp"

namespace ptxsim {
namespace {

std::optional<Type> parse_type(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"pred", {Type::kPredicate, 1}}, {"b8", {Type::kBits, 1}},      {"b16", {Type::kBits, 2}},
      {"b32", {Type::kBits, 4}},       {"b64", {Type::kBits, 8}},     {"u8", {Type::kUnsigned, 1}},
      {"u16", {Type::kUnsigned, 2}},   {"u32", {Type::kUnsigned, 4}}, {"u64", {Type::kUnsigned, 8}},
      {"s8", {Type::kSigned, 1}},      {"s16", {Type::kSigned, 2}},   {"s32", {Type::kSigned, 4}},
      {"s64", {Type::kSigned, 8}},     {"f32", {Type::kFloat, 4}},    {"f64", {Type::kFloat, 8}},
      {"f16", {Type::kHalf, 2}},       {"f16x2", {Type::kHalf, 4}},   {"bf16", {Type::kBFloat, 2}},
      {"bf16x2", {Type::kBFloat, 4}}};
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

}  // namespace

void Emitter::set_guard(Register guard, bool negated) {
  guard_ = guard;
  guard_negated_ = negated;
}

Register Emitter::constant(uint64_t value) {
  const auto [entry, is_new] = constants_.try_emplace(value, kernel_.registers);
  if (is_new) kernel_.constants.push_back({new_register(), value});
  return entry->second;
}

Instruction& Emitter::emit(Op op, std::string_view text) {
  Instruction& instruction = kernel_.code.emplace_back();
  instruction.op = op;
  instruction.text = text;
  instruction.guard = guard_;
  instruction.guard_negated = guard_negated_;
  return instruction;
}

void Emitter::compute(Alu alu, Register result, const std::vector<Register>& sources, int rounding) {
  Instruction& instruction = emit(rounding == FE_TONEAREST ? Op::kCompute : Op::kComputeRounded, "arithmetic");
  instruction.compute = alu.function;
  instruction.rounding = rounding;
  instruction.result = result;
  std::copy(sources.begin(), sources.end(), instruction.source.begin());
}

Register Emitter::temporary(Alu alu, const std::vector<Register>& sources, int rounding) {
  const Register result = new_register();
  compute(alu, result, sources, rounding);
  return result;
}

void Emitter::reject(const char* what, std::string_view text) const {
  unsupported(format("%s %s in kernel %s", what, std::string(text).c_str(), abbreviate(kernel_.name).c_str()));
}

Statement::Statement(std::string_view mnemonic, Emitter& emitter)
    : text(mnemonic), opcode(mnemonic.substr(0, mnemonic.find('.'))), out(emitter) {
  for (std::string_view rest = mnemonic.substr(opcode.size()); !rest.empty();) {
    rest.remove_prefix(1);
    const std::string_view word = rest.substr(0, rest.find('.'));
    rest.remove_prefix(word.size());
    if (const std::optional<Type> named = parse_type(word)) {
      types.push_back(*named);
    } else {
      modifiers_.push_back(word);
    }
  }
}

bool Statement::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

int Statement::take_one_of(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return &choice - choices.begin();
  }
  return -1;
}

void Statement::ignore(std::initializer_list<std::string_view> modifiers) {
  for (std::string_view modifier : modifiers) take(modifier);
}

int Statement::take_rounding() {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  return kModes[std::max(take_one_of({"rn", "rz", "rm", "rp"}), 0)];
}

std::string Statement::take_full_name() {
  std::string name(opcode);
  for (std::string_view modifier : modifiers_) name.append(".").append(modifier);
  modifiers_.clear();
  return name;
}

Type Statement::type(size_t index) const {
  require(index < types.size());
  return types[index];
}

const Operand& Statement::operand(size_t index) const {
  require(index < operands.size());
  return operands[index];
}

std::vector<Register> Statement::sources() const {
  std::vector<Register> registers;
  for (size_t i = 1; i < operands.size(); ++i) {
    require(operands[i].elements.empty());
    registers.push_back(operands[i].value);
  }
  return registers;
}

void Statement::compute(Alu alu, Register result, const std::vector<Register>& sources, int rounding) const {
  require(alu.function && alu.sources == sources.size());
  out.compute(alu, result, sources, rounding);
}

void Statement::lower() {
  if (opcode == "cvt") {
    lower_conversion(*this);
  } else if (!lower_memory(*this) && !lower_synchronisation(*this) && !lower_move(*this) && !lower_comparison(*this)) {
    require(types.size() == 1);
    if (type().is_floating()) {
      lower_floating(*this);
    } else {
      lower_integer(*this);
    }
  }
  require(modifiers_.empty());
}

}  // namespace ptxsim
