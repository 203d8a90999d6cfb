// Floating-point arithmetic. The .approx and .full forms give the host's result, which is within their error bounds.
#include <cmath>

#include "ptx/small_float.hpp"
#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

// These ignore a NaN, and put -0 below +0.
template <class T>
T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

// A representation says what type operations compute in, and `lift` makes an Alu of such an operation.
template <class T>
struct Native {
  using Value = T;

  template <class Lambda>
  static Alu lift(Lambda operation) {
    return operation;
  }
};

// Computes on both halves of a register. For a scalar type, the upper one is the unspecified part of the row.
template <class Format>
struct Paired {
  using Value = double;

  template <class Lambda, class... Words>
  [[gnu::noinline]] static uint32_t on_halves(Words... words) {
    const uint32_t low = Format::narrow(Lambda{}(Format::widen(words)...));
    const uint32_t high = Format::narrow(Lambda{}(Format::widen(words >> 16)...));
    return high << 16 | low;
  }

  template <class Lambda>
  static Alu lift(Lambda /*operation*/) {
    if constexpr (std::is_invocable_v<Lambda, double>) {
      return [](uint32_t a) { return on_halves<Lambda>(a); };
    } else if constexpr (std::is_invocable_v<Lambda, double, double>) {
      return [](uint32_t a, uint32_t b) { return on_halves<Lambda>(a, b); };
    } else {
      return [](uint32_t a, uint32_t b, uint32_t c) { return on_halves<Lambda>(a, b, c); };
    }
  }
};

template <class R>
Alu floating_operation(std::string_view name) {
  using T = typename R::Value;
  if (name == "add") return R::lift([](T a, T b) { return a + b; });
  if (name == "sub") return R::lift([](T a, T b) { return a - b; });
  if (name == "mul") return R::lift([](T a, T b) { return a * b; });
  if (name == "fma" || name == "mad") return R::lift([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return R::lift([](T a) { return -a; });
  if (name == "abs") return R::lift([](T a) { return std::abs(a); });
  if (name == "min") return R::lift([](T a, T b) { return minimum(a, b); });
  if (name == "max") return R::lift([](T a, T b) { return maximum(a, b); });
  if (name == "min.NaN") return R::lift([](T a, T b) { return std::isunordered(a, b) ? T(NAN) : minimum(a, b); });
  if (name == "max.NaN") return R::lift([](T a, T b) { return std::isunordered(a, b) ? T(NAN) : maximum(a, b); });
  if (name == "ex2.approx") return R::lift([](T a) { return std::exp2(a); });
  if (name == "tanh.approx") return R::lift([](T a) { return std::tanh(a); });
  if (name == "saturate") return R::lift([](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; });
  if constexpr (std::is_same_v<R, Native<T>>) {
    if (name == "div" || name == "div.approx" || name == "div.full") return [](T a, T b) { return a / b; };
    if (name == "rcp" || name == "rcp.approx") return [](T a) { return 1 / a; };
    if (name == "sqrt" || name == "sqrt.approx") return [](T a) { return std::sqrt(a); };
    if (name == "rsqrt.approx") return [](T a) { return 1 / std::sqrt(a); };
    if (name == "lg2.approx") return [](T a) { return std::log2(a); };
    if (name == "sin.approx") return [](T a) { return std::sin(a); };
    if (name == "cos.approx") return [](T a) { return std::cos(a); };
    if (name == "copysign") return [](T sign, T magnitude) { return std::copysign(magnitude, sign); };
    if (name == "testp.finite") return [](T a) { return std::isfinite(a); };
    if (name == "testp.infinite") return [](T a) { return std::isinf(a); };
    if (name == "testp.number") return [](T a) { return !std::isnan(a); };
    if (name == "testp.notanumber") return [](T a) { return std::isnan(a); };
  }
  return {};
}

Alu typed_floating_operation(std::string_view name, Type type) {
  if (type.kind == Type::kHalf) return floating_operation<Paired<Half>>(name);
  if (type.kind == Type::kBFloat) return floating_operation<Paired<BFloat>>(name);
  return type.bytes == 4 ? floating_operation<Native<float>>(name) : floating_operation<Native<double>>(name);
}

template <class Format>
uint32_t flush_halves(uint32_t pair) {
  const auto flush = [](uint16_t bits) { return bits & Format::kInfinity ? bits : bits & Format::kSign; };
  return uint32_t(flush(pair >> 16)) << 16 | flush(pair);
}

}  // namespace

Alu flush_subnormal(Type type) {
  if (type.kind == Type::kHalf) return [](uint32_t a) { return flush_halves<Half>(a); };
  if (type.kind == Type::kBFloat) return [](uint32_t a) { return flush_halves<BFloat>(a); };
  if (type.bytes == 4) return [](uint32_t a) { return a & 0x7f800000 ? a : a & 0x80000000; };
  return [](uint64_t a) { return a >> 52 & 0x7ff ? a : a >> 63 << 63; };
}

Alu saturate(Type type) { return typed_floating_operation("saturate", type); }

void lower_floating(Statement& statement) {
  const Type type = statement.type();
  const int rounding = statement.take_rounding();
  const bool flushes = statement.take("ftz");
  const bool saturates = statement.take("sat");
  const Register result = statement.result();

  std::vector<Register> sources = statement.sources();
  if (flushes) {
    for (Register& source : sources) source = statement.out.temporary(flush_subnormal(type), {source});
  }
  statement.compute(typed_floating_operation(statement.take_full_name(), type), result, sources, rounding);
  if (flushes) statement.compute(flush_subnormal(type), result, {result});
  if (saturates) statement.compute(saturate(type), result, {result});
}

}  // namespace ptxsim
