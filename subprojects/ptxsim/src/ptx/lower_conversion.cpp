// cvt. Rare pairs of types go through a wider type, in steps of which at most one rounds.
#include <cmath>
#include <limits>

#include "ptx/small_float.hpp"
#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

constexpr Type kF32{Type::kFloat, 4};
constexpr Type kF64{Type::kFloat, 8};

// Calls `choose` with a value of the C++ type that matches an integer type.
template <class Choose>
Alu for_integer(Type type, Choose choose) {
  const bool is_signed = type.kind == Type::kSigned;
  switch (type.bytes) {
    case 1: return is_signed ? choose(int8_t{}) : choose(uint8_t{});
    case 2: return is_signed ? choose(int16_t{}) : choose(uint16_t{});
    case 4: return is_signed ? choose(int32_t{}) : choose(uint32_t{});
    default: return is_signed ? choose(int64_t{}) : choose(uint64_t{});
  }
}

Alu extend(Type type) {
  return for_integer(type, []<class T>(T) -> Alu { return [](T a) { return a; }; });
}

template <class To, class From>
To clamp_to(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From>) {
    if (value <= From(Limits::min())) return Limits::min();
    return value >= From(Limits::max()) ? Limits::max() : To(value);
  } else {
    if (std::cmp_less(value, Limits::min())) return Limits::min();
    return std::cmp_greater(value, Limits::max()) ? Limits::max() : To(value);
  }
}

template <class From>
Alu clamp(Type to) {
  return for_integer(to, []<class To>(To) -> Alu { return [](From a) { return clamp_to<To>(a); }; });
}

// NaN becomes zero, except that it becomes the top bit when either type has 64 bits.
Alu replace_nan(Type to, Type from) {
  const Alu with_zero = [](double a) { return std::isnan(a) ? 0 : a; };
  if (to.bytes < 8 && from.bytes < 8) return with_zero;
  return for_integer(to, []<class To>(To) -> Alu {
    return [](double a) { return std::isnan(a) ? double(To(uint64_t{1} << (sizeof(To) * 8 - 1))) : a; };
  });
}

template <class From>
Alu round_to(Type to) {
  if (to.kind == Type::kHalf) return [](From a) { return Half::narrow(double(a)); };
  if (to.kind == Type::kBFloat) return [](From a) { return BFloat::narrow(double(a)); };
  if (to.bytes == 4) return [](From a) { return float(a); };
  return [](From a) { return double(a); };
}

void integer_to_integer(Statement& statement, Type to, Type from, Register source) {
  Alu last_step = extend(to);
  if (statement.take("sat")) {
    source = statement.out.temporary(extend(from), {source});
    last_step = from.kind == Type::kSigned ? clamp<int64_t>(to) : clamp<uint64_t>(to);
  } else if (to.bytes == 8 || (to.bytes > from.bytes && to.kind == from.kind)) {
    last_step = extend(from);
  } else if (to.bytes > from.bytes) {
    source = statement.out.temporary(extend(from), {source});
  }
  statement.compute(last_step, statement.result(), {source});
}

void floating_to_integer(Statement& statement, Type to, Type from, Register source, int rounding) {
  Emitter& out = statement.out;
  statement.take("sat");  // These conversions always saturate.
  if (from.is_small_float()) source = out.temporary(widen_to_float(from), {source});
  if (from != kF64) source = out.temporary(round_to<float>(kF64), {source});
  source = out.temporary(replace_nan(to, from), {source});
  if (rounding != FE_TOWARDZERO) source = out.temporary([](double a) { return std::nearbyint(a); }, {source}, rounding);
  statement.compute(clamp<double>(to), statement.result(), {source});
}

void floating_to_floating(Statement& statement, Type to, Type from, Register source, std::optional<int> to_whole) {
  Emitter& out = statement.out;
  if (from.is_small_float()) {
    if (to == kF32 && !to_whole) {
      statement.compute(widen_to_float(from), statement.result(), {source});
      return;
    }
    source = out.temporary(widen_to_float(from), {source});
  }
  const bool is_double = from == kF64;
  if (to_whole) {
    const Alu round_double = [](double a) { return std::nearbyint(a); };
    const Alu round_float = [](float a) { return std::nearbyint(a); };
    source = out.temporary(is_double ? round_double : round_float, {source}, *to_whole);
  }
  statement.compute(is_double ? round_to<double>(to) : round_to<float>(to), statement.result(), {source},
                    statement.take_rounding());
}

void floats_to_pair(Statement& statement, Type to, const std::vector<Register>& sources) {
  statement.require(statement.type(1) == kF32 && sources.size() == 2);
  const int rounding = statement.take_rounding();
  const Register high = statement.out.temporary(round_to<float>(to), {sources[0]}, rounding);
  const Register low = statement.out.temporary(round_to<float>(to), {sources[1]}, rounding);
  statement.compute([](uint16_t a, uint16_t b) { return uint32_t{a} << 16 | b; }, statement.result(), {high, low});
}

std::optional<int> take_whole_rounding(Statement& statement) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int index = statement.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (index < 0) return std::nullopt;
  return kModes[index];
}

}  // namespace

Alu widen_to_float(Type type) {
  if (type.kind == Type::kBFloat) return [](uint16_t a) { return uint32_t{a} << 16; };
  return [](uint16_t a) { return float(Half::widen(a)); };
}

void lower_conversion(Statement& statement) {
  const Type to = statement.type(0);
  const Type from = statement.type(1);
  const std::vector<Register> sources = statement.sources();
  if (to.is_pair()) {
    floats_to_pair(statement, to, sources);
    return;
  }
  statement.require(sources.size() == 1 && !from.is_pair());
  const Register result = statement.result();
  const bool flushes = statement.take("ftz");
  Register source = sources[0];
  if (flushes && from == kF32) source = statement.out.temporary(flush_subnormal(from), {source});

  if (from.is_floating()) {
    const std::optional<int> to_whole = take_whole_rounding(statement);
    if (to.is_floating()) {
      floating_to_floating(statement, to, from, source, to_whole);
    } else if (to_whole) {
      floating_to_integer(statement, to, from, source, *to_whole);
    } else {
      statement.reject();
    }
  } else if (to.is_floating()) {
    source = statement.out.temporary(extend(from), {source});
    const bool needs_64_bits = from.bytes == 8 && from.kind != Type::kSigned;
    statement.compute(needs_64_bits ? round_to<uint64_t>(to) : round_to<int64_t>(to), result, {source},
                      statement.take_rounding());
  } else {
    integer_to_integer(statement, to, from, source);
  }
  if (flushes && to == kF32) statement.compute(flush_subnormal(to), result, {result});
  if (to.is_floating() && statement.take("sat")) statement.compute(saturate(to), result, {result});
}

}  // namespace ptxsim
