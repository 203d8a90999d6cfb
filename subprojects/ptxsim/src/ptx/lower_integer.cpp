// Integer arithmetic and bit manipulation. The library is built with -fwrapv, so signed results wrap as in PTX.
#include <algorithm>
#include <limits>

#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

template <class T>
constexpr uint32_t kWidth = sizeof(T) * 8;

constexpr uint64_t low_bits(uint32_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
constexpr uint64_t join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

template <class T>
T multiply_high(T a, T b) {
  using Product = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  return static_cast<T>(Product{a} * b >> kWidth<T>);
}

// PTX leaves the result of dividing by zero unspecified, and compilers do divide speculatively. x86 would trap.
template <class T>
T divide(T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? T(-a) : T(a / b);
}

template <class T>
T reverse_bits(T value) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < kWidth<T>; ++bit) reversed = reversed << 1 | (value >> bit & 1);
  return reversed;
}

// The number of bits up to the highest one that differs from the sign.
template <class T>
uint32_t significant_bits(T value) {
  return std::bit_width(std::make_unsigned_t<T>(std::cmp_less(value, 0) ? ~value : value));
}

template <class T>
T extract_field(T value, uint32_t position, uint32_t length) {
  if (length == 0) return 0;
  const T shifted = position < kWidth<T> ? value >> position : -T(std::cmp_less(value, 0));
  const uint32_t spare = kWidth<T> - std::min(length, kWidth<T>);
  return T(shifted << spare) >> spare;
}

template <class T>
T insert_field(T field, T base, uint8_t position, uint8_t length) {
  if (position >= kWidth<T>) return base;
  const T mask = low_bits(length) << position;
  return (base & ~mask) | (field << position & mask);
}

uint32_t permute_bytes(uint64_t bytes, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    const uint32_t byte = bytes >> (selector & 7) * 8 & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

uint32_t find_nth_set(uint32_t mask, uint32_t base, int32_t offset) {
  if (offset == 0) return base < 32 && (mask >> base & 1) ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (uint32_t bit = base; bit < 32; bit += step) {
    if (mask >> bit & 1) offset -= step;
    if (offset == 0) return bit;
  }
  return ~0u;
}

// The low bits of these results depend only on the low bits of the sources, so one version serves every type.
Alu any_width_operation(std::string_view name) {
  if (name == "add") return [](uint64_t a, uint64_t b) { return a + b; };
  if (name == "sub") return [](uint64_t a, uint64_t b) { return a - b; };
  if (name == "neg") return [](uint64_t a) { return -a; };
  if (name == "and") return [](uint64_t a, uint64_t b) { return a & b; };
  if (name == "or") return [](uint64_t a, uint64_t b) { return a | b; };
  if (name == "xor") return [](uint64_t a, uint64_t b) { return a ^ b; };
  if (name == "not") return [](uint64_t a) { return ~a; };
  return {};
}

Alu word_operation(std::string_view name) {
  using W = uint32_t;
  if (name == "prmt") return [](W a, W b, W selectors) { return permute_bytes(join(a, b), selectors); };
  if (name == "lop3") return [](W a, W b, W c, W table) { return look_up_bits(a, b, c, table); };
  if (name == "fns") return [](W mask, W base, int32_t offset) { return find_nth_set(mask, base, offset); };
  if (name == "shf.l.wrap") return [](W a, W b, W n) { return join(a, b) << (n & 31) >> 32; };
  if (name == "shf.r.wrap") return [](W a, W b, W n) { return join(a, b) >> (n & 31); };
  if (name == "shf.l.clamp") return [](W a, W b, W n) { return join(a, b) << std::min(n, 32u) >> 32; };
  if (name == "shf.r.clamp") return [](W a, W b, W n) { return join(a, b) >> std::min(n, 32u); };
  if (name == "bmsk.clamp") return [](W start, W n) { return start >= 32 ? 0 : low_bits(n) << start; };
  if (name == "bmsk.wrap") return [](W start, W n) { return low_bits(n & 31) << (start & 31); };
  return {};
}

template <class T>
Alu sign_blind_operation(std::string_view name) {
  using Product = std::common_type_t<T, uint32_t>;
  if (name == "mul.lo") return [](T a, T b) { return Product{a} * b; };
  if (name == "mad.lo") return [](T a, T b, T c) { return Product{a} * b + c; };
  if (name == "shl") return [](uint64_t a, uint32_t n) { return n >= kWidth<T> ? 0 : a << n; };
  if (name == "cnot") return [](T a) { return a == 0; };
  if constexpr (sizeof(T) >= 4) {
    if (name == "popc") return [](T a) { return std::popcount(a); };
    if (name == "clz") return [](T a) { return std::countl_zero(a); };
    if (name == "brev") return [](T a) { return reverse_bits(a); };
    if (name == "bfi") return [](T a, T b, uint8_t at, uint8_t n) { return insert_field(a, b, at, n); };
  }
  return sizeof(T) == 4 ? word_operation(name) : Alu{};
}

template <class T>
Alu operation(std::string_view name) {
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  if (name == "mul.hi") return [](T a, T b) { return multiply_high(a, b); };
  if (name == "mad.hi") return [](T a, T b, T c) { return multiply_high(a, b) + c; };
  if (name == "div") return [](T a, T b) { return divide(a, b); };
  if (name == "rem") return [](T a, T b) { return a - divide(a, b) * b; };
  if (name == "min") return [](T a, T b) { return a < b ? a : b; };
  if (name == "max") return [](T a, T b) { return a > b ? a : b; };
  if (name == "shr") return [](T a, uint32_t n) { return n >= kWidth<T> ? -T(std::cmp_less(a, 0)) : a >> n; };
  if constexpr (std::is_signed_v<T>) {
    if (name == "abs") return [](T a) { return a < 0 ? -a : a; };
  }
  if constexpr (sizeof(T) <= 4) {
    if (name == "mul.wide") return [](T a, T b) { return Wide{a} * b; };
    if (name == "mad.wide") return [](T a, T b, Wide c) { return Wide{a} * b + c; };
  }
  if constexpr (sizeof(T) == 4) {
    if (name == "szext.clamp") return [](T a, uint32_t n) { return extract_field(a, 0, n); };
    if (name == "szext.wrap") return [](T a, uint32_t n) { return extract_field(a, 0, n & 31); };
    if (name == "mul24.lo") return [](T a, T b) { return extract_field(a, 0, 24) * extract_field(b, 0, 24); };
    if (name == "sad") return [](T a, T b, T c) { return c + (a < b ? b - a : a - b); };
  }
  if constexpr (sizeof(T) >= 4) {
    if (name == "bfe") return [](T a, uint8_t at, uint8_t n) { return extract_field(a, at, n); };
    if (name == "bfind") return [](T a) { return significant_bits(a) - 1; };
    if (name == "bfind.shiftamt") {
      return [](T a) { return significant_bits(a) ? kWidth<T> - significant_bits(a) : ~0u; };
    }
  }
  return sign_blind_operation<std::make_unsigned_t<T>>(name);
}

Alu typed_operation(std::string_view name, Type type) {
  const bool is_signed = type.kind == Type::kSigned;
  switch (type.bytes) {
    case 2: return is_signed ? operation<int16_t>(name) : operation<uint16_t>(name);
    case 4: return is_signed ? operation<int32_t>(name) : operation<uint32_t>(name);
    case 8: return is_signed ? operation<int64_t>(name) : operation<uint64_t>(name);
    default: return {};
  }
}

template <class T>
Alu carry_out(bool subtracts) {
  if (subtracts) return [](T a, T b, bool borrow) { return a < b || (a == b && borrow); };
  return [](T a, T b, bool carry) { return T(a + b) < a || (T(a + b) == std::numeric_limits<T>::max() && carry); };
}

// add.cc, addc, sub.cc, subc, mad.cc and madc: the pieces of 128-bit arithmetic.
void lower_with_carry(Statement& statement, bool reads_carry, bool writes_carry) {
  std::vector<Register> sources = statement.sources();
  if (statement.opcode.starts_with("mad")) {
    statement.require(sources.size() == 3);
    const int half = statement.take_one_of({"lo", "hi"});
    statement.require(half >= 0);
    const Register product = statement.out.new_register();
    statement.compute(typed_operation(half ? "mul.hi" : "mul.lo", statement.type()), product, {sources[0], sources[1]});
    sources = {product, sources[2]};
  }
  sources.push_back(reads_carry ? Register{kCarry} : statement.out.constant(0));

  const bool subtracts = statement.opcode.starts_with("sub");
  const Alu add = [](uint64_t a, uint64_t b, bool carry) { return a + b + carry; };
  const Alu subtract = [](uint64_t a, uint64_t b, bool borrow) { return a - b - borrow; };
  const Register value = statement.out.new_register();
  statement.compute(subtracts ? subtract : add, value, sources);
  if (writes_carry) {
    const Alu carry = statement.type().bytes == 8 ? carry_out<uint64_t>(subtracts) : carry_out<uint32_t>(subtracts);
    statement.compute(carry, kCarry, sources);
  }
  statement.compute([](uint64_t a) { return a; }, statement.result(), {value});
}

}  // namespace

void lower_integer(Statement& statement) {
  const std::string_view opcode = statement.opcode;
  const bool reads_carry = opcode == "addc" || opcode == "subc" || opcode == "madc";
  const bool writes_carry =
      (reads_carry || opcode == "add" || opcode == "sub" || opcode == "mad") && statement.take("cc");
  if (reads_carry || writes_carry) {
    lower_with_carry(statement, reads_carry, writes_carry);
    return;
  }
  const std::string name = statement.take_full_name();
  const Alu alu = any_width_operation(name);
  statement.compute(alu.function ? alu : typed_operation(name, statement.type()), statement.result(),
                    statement.sources());
}

}  // namespace ptxsim
