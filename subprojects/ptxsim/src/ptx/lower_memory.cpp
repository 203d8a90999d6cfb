// Loads, stores, atomics and address conversions.
#include <algorithm>

#include "ptx/small_float.hpp"
#include "ptx/statement.hpp"

namespace ptxsim {
namespace {

// Constant memory is global memory that kernels only read.
Space take_space(Statement& statement) {
  if (statement.take("global") || statement.take("const")) return Space::kGlobal;
  if (statement.take("shared") || statement.take("shared::cta")) return Space::kShared;
  if (statement.take("local")) return Space::kLocal;
  if (statement.take_one_of({"param", "param::entry", "param::func"}) >= 0) return Space::kParameter;
  return Space::kGeneric;
}

// Emits an access to `address`, with the modifiers that all accesses share. `operands` excludes a cache policy.
Instruction& emit_access(Statement& statement, Op op, const Operand& address, size_t operands) {
  statement.require(statement.operands.size() == operands + statement.take("L2::cache_hint"));
  statement.ignore({"weak",
                    "cta",
                    "gpu",
                    "sys",
                    "ca",
                    "cs",
                    "lu",
                    "wb",
                    "wt",
                    "L1::evict_normal",
                    "L1::evict_unchanged",
                    "L1::evict_first",
                    "L1::evict_last",
                    "L1::no_allocate",
                    "L2::evict_normal",
                    "L2::evict_first",
                    "L2::evict_last",
                    "L2::64B",
                    "L2::128B",
                    "L2::256B"});
  const bool releases = statement.take_one_of({"release", "acq_rel"}) >= 0;
  if (releases) statement.emit(Op::kFence);

  Instruction& access = statement.emit(op);
  access.coherent = statement.take_one_of({"volatile", "relaxed", "acquire"}) >= 0 || releases || op == Op::kAtomic;
  const bool bypasses_cache = statement.take_one_of({"cg", "cv"}) >= 0;
  access.polls = op != Op::kStore && (access.coherent || bypasses_cache);
  access.space = take_space(statement);
  if (access.space == Space::kParameter && address.in_call_frame) access.space = Space::kLocal;
  access.source[0] = address.value;
  access.offset = address.offset;
  access.element_bytes = statement.type().bytes;
  access.sign_extends = statement.type().kind == Type::kSigned;
  return access;
}

void set_data(Statement& statement, Instruction& access, const Operand& data) {
  const std::vector<Register> elements = data.elements.empty() ? std::vector{data.value} : data.elements;
  access.elements = statement.take("v4") ? 4 : 1 + statement.take("v2");
  statement.require(elements.size() == access.elements && access.access_bytes() <= kWidestAccess);
  std::copy(elements.begin(), elements.end(), access.data.begin());
}

void lower_load(Statement& statement) {
  const Operand& address = statement.operand(1);
  Instruction& load = emit_access(statement, Op::kLoad, address, 2);
  statement.take("nc");
  load.reads_memory = true;
  set_data(statement, load, statement.operand(0));
  if (load.space == Space::kParameter && address.kernel_parameter) {
    load.op = Op::kLoadParameter;
    load.offset += *address.kernel_parameter;
  }
}

void lower_store(Statement& statement) {
  Instruction& store = emit_access(statement, Op::kStore, statement.operand(0), 2);
  statement.require(store.space != Space::kParameter);
  set_data(statement, store, statement.operand(1));
}

void lower_atomic(Statement& statement) {
  const size_t address = statement.opcode == "atom" ? 1 : 0;
  const bool compares = statement.text.find(".cas") != std::string_view::npos;
  Instruction& atomic = emit_access(statement, Op::kAtomic, statement.operand(address), address + 2 + compares);
  atomic.reads_memory = statement.text.find(".exch") == std::string_view::npos;
  atomic.polls = address == 1;
  atomic.combine = take_combiner(statement);
  if (address == 1) atomic.result = statement.result();
  atomic.source[1] = statement.operand(address + 1).value;
  if (compares) atomic.source[2] = statement.operand(address + 2).value;
}

void lower_address_conversion(Statement& statement) {
  const bool to_space = statement.take("to");
  const Space space = take_space(statement);
  statement.require(space != Space::kGeneric && statement.type().bytes == 8);
  const uint64_t base = generic_base(space);
  statement.compute([](uint64_t address, uint64_t shift) { return address + shift; }, statement.result(),
                    {statement.operand(1).value, statement.out.constant(to_space ? -base : base)});
}

void lower_space_test(Statement& statement) {
  const Space space = take_space(statement);
  statement.compute([](uint64_t address, uint64_t wanted) { return space_of(address) == Space(wanted); },
                    statement.result(), {statement.operand(1).value, statement.out.constant(uint64_t(space))});
}

template <class T, class Lambda>
CombineFunction combiner(Lambda /*operation*/) {
  return [](uint64_t old, uint64_t operand, uint64_t) {
    return to_bits<T>(Lambda{}(from_bits<T>(old), from_bits<T>(operand)));
  };
}

template <class T>
CombineFunction take_integer_combiner(Statement& statement) {
  if (statement.take("add")) return combiner<T>([](T a, T b) { return a + b; });
  if (statement.take("min")) return combiner<T>([](T a, T b) { return std::min(a, b); });
  if (statement.take("max")) return combiner<T>([](T a, T b) { return std::max(a, b); });
  if (statement.take("and")) return combiner<T>([](T a, T b) { return a & b; });
  if (statement.take("or")) return combiner<T>([](T a, T b) { return a | b; });
  if (statement.take("xor")) return combiner<T>([](T a, T b) { return a ^ b; });
  if (statement.take("inc")) return combiner<T>([](T a, T limit) { return a >= limit ? 0 : a + 1; });
  if (statement.take("dec")) return combiner<T>([](T a, T limit) { return a == 0 || a > limit ? limit : a - 1; });
  if (statement.take("exch")) return combiner<T>([](T, T b) { return b; });
  statement.require(statement.take("cas"));
  return
      [](uint64_t old, uint64_t expected, uint64_t replacement) { return T(old) == T(expected) ? replacement : old; };
}

template <class Format>
uint64_t add_halves(uint64_t a, uint64_t b, uint64_t /*replacement*/) {
  const auto add = [&](int shift) { return Format::narrow(Format::widen(a >> shift) + Format::widen(b >> shift)); };
  return uint64_t{add(16)} << 16 | add(0);
}

}  // namespace

CombineFunction take_combiner(Statement& statement) {
  const Type type = statement.type();
  if (type.is_floating()) {
    statement.require(statement.take("add"));
    statement.take("noftz");
    if (type.is_small_float()) return type.kind == Type::kHalf ? add_halves<Half> : add_halves<BFloat>;
    if (type.bytes == 4) return combiner<float>([](float a, float b) { return a + b; });
    return combiner<double>([](double a, double b) { return a + b; });
  }
  if (type.bytes == 2) return take_integer_combiner<uint16_t>(statement);
  if (type.kind == Type::kSigned) {
    return type.bytes == 4 ? take_integer_combiner<int32_t>(statement) : take_integer_combiner<int64_t>(statement);
  }
  return type.bytes == 4 ? take_integer_combiner<uint32_t>(statement) : take_integer_combiner<uint64_t>(statement);
}

bool lower_memory(Statement& statement) {
  const std::string_view opcode = statement.opcode;
  if (opcode == "ld" || opcode == "ldu") {
    lower_load(statement);
  } else if (opcode == "st") {
    lower_store(statement);
  } else if (opcode == "atom" || opcode == "red") {
    lower_atomic(statement);
  } else if (opcode == "cvta") {
    lower_address_conversion(statement);
  } else if (opcode == "isspacep") {
    lower_space_test(statement);
  } else if (opcode == "prefetch" || opcode == "createpolicy") {
    statement.take_full_name();  // Whatever their modifiers, these only steer caches.
  } else {
    return false;
  }
  return true;
}

}  // namespace ptxsim
