// Moves, selections and comparisons.
#include <cmath>

#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

Alu copy() {
  return [](uint64_t a) { return a; };
}

Alu select() {
  return [](uint64_t a, uint64_t b, uint64_t condition) { return b ^ ((a ^ b) & -(condition & 1)); };
}

void lower_pack(Statement& statement, const std::vector<Register>& parts) {
  Emitter& out = statement.out;
  const uint64_t part_bits = statement.type().bytes * 8 / parts.size();
  const Alu append = [](uint64_t low, uint64_t high, uint64_t bits) {
    return (low & ((uint64_t{1} << bits) - 1)) | high << bits;
  };
  Register packed = parts[0];
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    packed = out.temporary(append, {packed, parts[i], out.constant(i * part_bits)});
  }
  statement.compute(append, statement.result(), {packed, parts.back(), out.constant((parts.size() - 1) * part_bits)});
}

void lower_unpack(Statement& statement, const std::vector<Register>& parts) {
  const uint64_t part_bits = statement.type().bytes * 8 / parts.size();
  const Register mask = statement.out.constant(~uint64_t{0} >> (64 - part_bits));
  for (size_t i = 0; i < parts.size(); ++i) {
    statement.compute([](uint64_t whole, uint64_t shift, uint64_t keep) { return whole >> shift & keep; }, parts[i],
                      {statement.operand(1).value, statement.out.constant(i * part_bits), mask});
  }
}

template <class T>
Alu comparison(Statement& statement) {
  if (statement.take("eq")) return [](T a, T b) { return a == b; };
  if (statement.take("lt")) return [](T a, T b) { return a < b; };
  if (statement.take("le")) return [](T a, T b) { return a <= b; };
  if (statement.take("gt")) return [](T a, T b) { return a > b; };
  if (statement.take("ge")) return [](T a, T b) { return a >= b; };
  if constexpr (std::is_floating_point_v<T>) {
    if (statement.take("ne")) return [](T a, T b) { return std::islessgreater(a, b); };
    if (statement.take("equ")) return [](T a, T b) { return !std::islessgreater(a, b); };
    if (statement.take("neu")) return [](T a, T b) { return a != b; };
    if (statement.take("ltu")) return [](T a, T b) { return !(a >= b); };
    if (statement.take("leu")) return [](T a, T b) { return !(a > b); };
    if (statement.take("gtu")) return [](T a, T b) { return !(a <= b); };
    if (statement.take("geu")) return [](T a, T b) { return !(a < b); };
    if (statement.take("num")) return [](T a, T b) { return !std::isunordered(a, b); };
    if (statement.take("nan")) return [](T a, T b) { return std::isunordered(a, b); };
  } else {
    if (statement.take("ne")) return [](T a, T b) { return a != b; };
  }
  if constexpr (std::is_unsigned_v<T>) {
    if (statement.take("lo")) return [](T a, T b) { return a < b; };
    if (statement.take("ls")) return [](T a, T b) { return a <= b; };
    if (statement.take("hi")) return [](T a, T b) { return a > b; };
    if (statement.take("hs")) return [](T a, T b) { return a >= b; };
  }
  statement.reject();
}

Alu take_comparison(Statement& statement, Type type) {
  if (type.is_floating()) return type.bytes == 8 ? comparison<double>(statement) : comparison<float>(statement);
  const bool is_signed = type.kind == Type::kSigned;
  switch (type.bytes) {
    case 2: return is_signed ? comparison<int16_t>(statement) : comparison<uint16_t>(statement);
    case 4: return is_signed ? comparison<int32_t>(statement) : comparison<uint32_t>(statement);
    case 8: return is_signed ? comparison<int64_t>(statement) : comparison<uint64_t>(statement);
    default: statement.reject();
  }
}

Alu take_boolean_operation(Statement& statement) {
  if (statement.take("and")) return [](uint64_t a, uint64_t b) { return a & b; };
  if (statement.take("or")) return [](uint64_t a, uint64_t b) { return a | b; };
  if (statement.take("xor")) return [](uint64_t a, uint64_t b) { return a ^ b; };
  return {};
}

// Compares into `first`. If `second` is wanted, it gets the opposite outcome, or for a pair that of the upper halves.
void compare(Statement& statement, Type type, Register first, Register second) {
  Emitter& out = statement.out;
  const Alu test = take_comparison(statement, type);
  const Alu combine = take_boolean_operation(statement);
  const bool flushes = statement.take("ftz");
  const std::vector<Register> sources = statement.sources();
  statement.require(sources.size() == (combine.function ? 3 : 2));

  const auto prepare = [&](Register value, bool upper) {
    if (flushes) value = out.temporary(flush_subnormal(type), {value});
    if (upper) value = out.temporary([](uint32_t pair) { return pair >> 16; }, {value});
    return type.is_small_float() ? out.temporary(widen_to_float(type), {value}) : value;
  };
  const std::vector<Register> compared = {prepare(sources[0], false), prepare(sources[1], false)};
  if (!combine.function && second == kSink) {
    out.compute(test, first, compared);
    return;
  }
  Register outcome = out.temporary(test, compared);
  Register other = type.is_pair() ? out.temporary(test, {prepare(sources[0], true), prepare(sources[1], true)})
                                  : out.temporary([](uint64_t a) { return ~a; }, {outcome});
  if (combine.function) {
    outcome = out.temporary(combine, {outcome, sources[2]});
    other = out.temporary(combine, {other, sources[2]});
  }
  out.compute(copy(), second, {other});
  out.compute(copy(), first, {outcome});
}

// What `set` writes for true, in one element of its result.
uint64_t true_value(Type type, bool in_pair) {
  switch (type.kind) {
    case Type::kFloat: return 0x3f800000;
    case Type::kHalf: return 0x3c00;
    case Type::kBFloat: return 0x3f80;
    default: return in_pair ? 0xffff : 0xffffffff;
  }
}

void lower_set(Statement& statement) {
  Emitter& out = statement.out;
  const Type compared = statement.type(1);
  const Register low = out.new_register();
  const Register high = compared.is_pair() ? out.new_register() : Register{kSink};
  compare(statement, compared, low, high);
  const Alu spread = [](bool lower, bool upper, uint64_t truth) { return lower * truth | upper * truth << 16; };
  statement.compute(spread, statement.result(),
                    {low, compared.is_pair() ? high : out.constant(0),
                     out.constant(true_value(statement.type(0), compared.is_pair()))});
}

}  // namespace

bool lower_move(Statement& statement) {
  if (statement.opcode == "selp") {
    statement.compute(select(), statement.result(), statement.sources());
    return true;
  }
  if (statement.opcode != "mov") return false;
  statement.out.renaming([&] {
    if (statement.operand(0).elements.size() > 1) {
      lower_unpack(statement, statement.operand(0).elements);
    } else if (statement.operand(1).elements.size() > 1) {
      lower_pack(statement, statement.operand(1).elements);
    } else {
      statement.compute(copy(), statement.result(), statement.sources());
    }
  });
  return true;
}

bool lower_comparison(Statement& statement) {
  if (statement.opcode == "setp") {
    compare(statement, statement.type(), statement.result(), statement.operand(0).predicate);
  } else if (statement.opcode == "set") {
    lower_set(statement);
  } else {
    return false;
  }
  return true;
}

}  // namespace ptxsim
