#include "ptx/decoder.hpp"

#include <cstdlib>
#include <ctime>
#include <unordered_set>

#include "ptx/statement.hpp"
#include "report.hpp"

namespace ptxsim {
namespace {

constexpr int kMaxCallDepth = 32;
constexpr std::string_view kReturnLabel = "<return>";

struct Symbol {
  Register where;  ///< The register itself, or the constant that holds a variable's address.
  std::optional<uint32_t> kernel_parameter{};
  bool in_call_frame = false;
};

struct Jump {
  size_t instruction;
  std::string_view label;
};

// A pair of braces. Inline assembly opens its own, and may reuse the names of outer registers and labels.
struct Scope {
  std::unordered_map<std::string_view, Symbol> symbols;
  std::unordered_set<std::string_view> register_prefixes;  ///< The %r of `.reg .b32 %r<9>`.
  std::unordered_map<std::string_view, uint32_t> labels;
  std::unordered_map<std::string_view, std::vector<std::string_view>> jump_tables;
  std::vector<Jump> jumps;
};

std::optional<Register> special_register(std::string_view name) {
  static constexpr std::pair<std::string_view, Register> kVectors[] = {
      {"%tid.", kThreadIndex}, {"%ntid.", kBlockSize}, {"%ctaid.", kBlockIndex}, {"%nctaid.", kGridSize}};
  static constexpr std::pair<std::string_view, Register> kScalars[] = {{"_", kSink},
                                                                       {"%laneid", kLaneId},
                                                                       {"%warpid", kWarpId},
                                                                       {"%lanemask_eq", kLanesEqual},
                                                                       {"%lanemask_lt", kLanesBelow},
                                                                       {"%lanemask_le", kLanesUpTo},
                                                                       {"%lanemask_gt", kLanesAbove},
                                                                       {"%lanemask_ge", kLanesFrom},
                                                                       {"%dynamic_smem_size", kDynamicSharedBytes}};
  for (const auto& [prefix, first] : kVectors) {
    if (name.substr(0, name.size() - 1) == prefix && name.back() >= 'x') return first + (name.back() - 'x');
  }
  for (const auto& [spelling, where] : kScalars) {
    if (name == spelling) return where;
  }
  return std::nullopt;
}

uint64_t nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

uint32_t reserve(uint32_t& used, const Declaration& declaration) {
  const uint32_t offset = (used + declaration.alignment - 1) / declaration.alignment * declaration.alignment;
  used = offset + declaration.bytes;
  return offset;
}

// Parses an optional list in parentheses.
template <class ParseItem>
auto parse_list(Cursor& cursor, ParseItem parse_item) {
  std::vector<decltype(parse_item(cursor))> items;
  if (!cursor.accept("(")) return items;
  while (!cursor.accept(")")) {
    items.push_back(parse_item(cursor));
    cursor.accept(",");
  }
  return items;
}

std::vector<std::byte> parse_initialiser(Cursor& cursor, uint32_t element_bytes) {
  std::vector<std::byte> bytes;
  if (!cursor.accept("=")) return bytes;
  while (!cursor.accept(";")) {
    if (cursor.accept("{") || cursor.accept("}") || cursor.accept(",")) continue;
    const uint64_t value = cursor.integer();
    for (uint32_t i = 0; i < element_bytes; ++i) bytes.push_back(std::byte(value >> 8 * i));
  }
  return bytes;
}

// Works out what the checks for uninitialised reads and for shared-memory races need to know in advance.
void analyse_accesses(Kernel& kernel) {
  std::vector<bool> computed_with(kernel.registers);
  for (const Instruction& instruction : kernel.code) {
    for (Register source : instruction.source) computed_with[source] = source != kSink;
  }
  for (Instruction& access : kernel.code) {
    if (access.op != Op::kLoad && access.op != Op::kStore && access.op != Op::kAtomic) continue;
    for (int i = 0; i < access.elements; ++i) access.computed_elements |= computed_with[access.data[i]] << i;
    if (access.space == Space::kShared || access.space == Space::kGeneric) {
      kernel.narrowest_shared_access = std::min(kernel.narrowest_shared_access, access.access_bytes());
    }
  }
}

class Decoder {
 public:
  Decoder(const Source& source, const PlaceVariable& place_variable)
      : source_(source), place_variable_(place_variable) {}

  Kernel decode(const std::string& symbol) {
    kernel_.name = demangle(symbol);
    std::optional<Cursor> entry = source_.find_function(symbol);
    if (!entry) out_.reject("missing PTX entry", symbol);
    Cursor& cursor = *entry;
    cursor.next();

    scopes_.resize(2);  // One for the module's variables, and one for the parameters.
    for (const Declaration& parameter : parse_list(cursor, parse_declaration)) {
      const uint32_t offset = reserve(kernel_.parameter_bytes, parameter);
      kernel_.parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes)});
      scopes_.back().symbols.emplace(parameter.name, Symbol{out_.constant(offset), offset});
    }
    while (!cursor.accept("{")) {
      if (!cursor.accept(".maxntid") && !cursor.accept(".reqntid")) {
        cursor.next();
        continue;
      }
      kernel_.max_threads = cursor.integer();
      while (cursor.accept(",")) kernel_.max_threads *= cursor.integer();
    }
    parse_block(cursor);
    close_scope();
    if (!scopes_.back().jumps.empty()) out_.reject("label", scopes_.back().jumps[0].label);
    out_.set_guard(kSink, false);
    out_.emit(Op::kExit, "ret");
    analyse_accesses(kernel_);
    return std::move(kernel_);
  }

 private:
  // Parses from after an opening brace to after its closing one.
  void parse_block(Cursor& cursor) {
    scopes_.emplace_back();
    while (!cursor.accept("}")) {
      const std::string_view token = cursor.peek();
      if (cursor.accept(";")) continue;
      if (cursor.accept("{")) {
        parse_block(cursor);
      } else if (token == ".pragma") {
        cursor.skip_past(";");
      } else if (token.starts_with(".reg")) {
        parse_registers(cursor);
      } else if (token == ".shared" || token == ".local" || token == ".param") {
        const Declaration variable = parse_declaration(cursor);
        scopes_.back().symbols.insert_or_assign(variable.name, allocate(variable));
      } else if (cursor.peek(1) == ":") {
        parse_label(cursor);
      } else {
        parse_statement(cursor);
      }
    }
    close_scope();
  }

  void close_scope() {
    const Scope closed = std::move(scopes_.back());
    scopes_.pop_back();
    for (const Jump& jump : closed.jumps) {
      if (const auto label = closed.labels.find(jump.label); label != closed.labels.end()) {
        kernel_.code[jump.instruction].target = label->second;
      } else {
        scopes_.back().jumps.push_back(jump);
      }
    }
  }

  void parse_registers(Cursor& cursor) {
    while (!cursor.accept(";")) {
      const std::string_view token = cursor.next();
      if (token == ".v2" || token == ".v4") out_.reject("vector register", token);
      if (token.starts_with('.') || token == ",") continue;
      if (cursor.accept("<")) {
        scopes_.back().register_prefixes.insert(token);
        cursor.skip_past(">");
      } else {
        scopes_.back().symbols.insert_or_assign(token, Symbol{out_.new_register()});
      }
    }
  }

  void parse_label(Cursor& cursor) {
    const std::string_view name = cursor.next();
    cursor.expect(":");
    if (cursor.peek() == ".callprototype") out_.reject("indirect call", name);
    if (!cursor.accept(".branchtargets")) {
      scopes_.back().labels[name] = kernel_.code.size();
      return;
    }
    do {
      scopes_.back().jump_tables[name].push_back(cursor.next());
    } while (cursor.accept(","));
  }

  // The arguments and results of calls live in local memory, beside the .local variables.
  Symbol allocate(const Declaration& variable) {
    if (variable.space != ".shared") {
      return {out_.constant(reserve(kernel_.local_bytes, variable)), std::nullopt, true};
    }
    uint64_t window = kDynamicSharedWindow;
    if (variable.bytes > 0) {
      const auto [entry, is_new] = shared_windows_.try_emplace(variable.name.data(), 0);
      if (is_new) {
        reserve(kernel_.static_shared_bytes, variable);
        kernel_.shared_variable_bytes.push_back(variable.bytes);
        entry->second = kDynamicSharedWindow + kernel_.shared_variable_bytes.size();
      }
      window = entry->second;
    }
    return {out_.constant(window << kSharedWindowShift)};
  }

  Symbol find_symbol(std::string_view name) {
    const std::string_view prefix = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) return found->second;
      if (scope->register_prefixes.contains(prefix)) {
        return scope->symbols.emplace(name, Symbol{out_.new_register()}).first->second;
      }
    }
    if (const std::optional<Register> special = special_register(name)) return {*special};
    if (name == "WARP_SZ") return {out_.constant(kWarpSize)};
    if (name == "%clock" || name == "%clock64" || name == "%globaltimer") {
      out_.emit(Op::kSleep, name);
      return {out_.temporary([] { return nanoseconds(); }, {})};
    }
    std::optional<Cursor> declared = source_.find_variable(name);
    if (!declared) out_.reject("symbol", name);
    const Declaration variable = parse_declaration(*declared);
    const Symbol symbol =
        variable.space == ".shared"
            ? allocate(variable)
            : Symbol{out_.constant(place_variable_(variable, parse_initialiser(*declared, variable.element_bytes)))};
    return scopes_.front().symbols.emplace(name, symbol).first->second;
  }

  Register parse_scalar(Cursor& cursor, const Statement& statement) {
    if (cursor.accept("!")) return out_.temporary([](uint64_t a) { return ~a; }, {parse_scalar(cursor, statement)});
    const std::string_view token = cursor.next();
    if (const std::optional<uint64_t> bits = parse_literal(token)) return out_.constant(*bits);

    const std::string text(token);
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (*end != '\0' || token.find('.') == std::string_view::npos) return find_symbol(token).where;
    statement.require(!statement.types.empty() && statement.types.back().kind == Type::kFloat);
    return out_.constant(statement.types.back().bytes == 4 ? to_bits(float(value)) : to_bits(value));
  }

  Operand parse_operand(Cursor& cursor, const Statement& statement) {
    Operand operand;
    if (cursor.accept("{")) {
      do {
        operand.elements.push_back(parse_scalar(cursor, statement));
      } while (cursor.accept(","));
      cursor.expect("}");
    } else if (cursor.accept("[")) {
      const Symbol base =
          parse_literal(cursor.peek()) ? Symbol{out_.constant(cursor.integer())} : find_symbol(cursor.next());
      operand.value = base.where;
      operand.kernel_parameter = base.kernel_parameter;
      operand.in_call_frame = base.in_call_frame || call_depth_ > 0;
      if (cursor.accept("+") || cursor.peek() != "]") operand.offset = cursor.integer();
      statement.require(cursor.accept("]"));
    } else {
      operand.value = parse_scalar(cursor, statement);
      if (cursor.accept("|")) operand.predicate = parse_scalar(cursor, statement);
      if (cursor.accept("+")) {
        const Alu add = [](uint64_t a, uint64_t b) { return a + b; };
        operand.value = out_.temporary(add, {operand.value, out_.constant(cursor.integer())});
      }
    }
    return operand;
  }

  void parse_statement(Cursor& cursor) {
    const bool guarded = cursor.accept("@");
    const bool negated = guarded && cursor.accept("!");
    out_.set_guard(guarded ? find_symbol(cursor.next()).where : kSink, negated);

    const std::string_view mnemonic = cursor.next();
    if (mnemonic == "bra" || mnemonic == "bra.uni") {
      emit_jump(cursor.next());
    } else if (mnemonic == "ret" && call_depth_ > 0) {
      emit_jump(kReturnLabel);
    } else if (mnemonic == "ret") {
      out_.emit(Op::kExit, mnemonic);
    } else if (!guarded && (mnemonic == "brx.idx" || mnemonic == "brx.idx.uni")) {
      parse_indexed_branch(cursor);
    } else if (!guarded && (mnemonic == "call" || mnemonic == "call.uni")) {
      parse_call(cursor);
    } else {
      Statement statement(mnemonic, out_);
      while (cursor.peek() != ";") {
        statement.require(statement.operands.empty() || cursor.accept(","));
        statement.operands.push_back(parse_operand(cursor, statement));
      }
      statement.lower();
    }
    cursor.expect(";");
  }

  void emit_jump(std::string_view label) {
    scopes_.back().jumps.push_back({kernel_.code.size(), label});
    out_.emit(Op::kBranch, "bra");
  }

  void parse_indexed_branch(Cursor& cursor) {
    const Register index = find_symbol(cursor.next()).where;
    cursor.expect(",");
    const std::vector<std::string_view>& labels = scopes_.back().jump_tables[cursor.next()];
    if (labels.empty()) out_.reject("instruction", "brx.idx");
    for (size_t i = 0; i < labels.size(); ++i) {
      out_.set_guard(out_.temporary([](uint32_t a, uint32_t b) { return a == b; }, {index, out_.constant(i)}), false);
      emit_jump(labels[i]);
      out_.set_guard(kSink, false);
    }
    out_.emit(Op::kTrap, "brx.idx");
  }

  void parse_call(Cursor& cursor) {
    const auto parse_symbol = [this](Cursor& at) { return find_symbol(at.next()); };
    const std::vector<Symbol> results = parse_list(cursor, parse_symbol);
    cursor.accept(",");
    const std::string_view callee = cursor.next();
    cursor.accept(",");
    const std::vector<Symbol> arguments = parse_list(cursor, parse_symbol);

    if (std::optional<Cursor> function = source_.find_function(callee)) {
      inline_function(*function, results, arguments);
    } else if (callee == "__assertfail" && arguments.size() >= 3) {
      out_.emit(Op::kAssertFailed, "assert").source = {arguments[0].where, arguments[1].where, arguments[2].where};
    } else {
      out_.emit(Op::kExternalCall, callee);  // Often on an error path, so it matters only if it is reached.
    }
  }

  void inline_function(Cursor& cursor, const std::vector<Symbol>& results, const std::vector<Symbol>& arguments) {
    scopes_.emplace_back();
    const auto bind = [&](const std::vector<Symbol>& actual) {
      const std::vector<Declaration> formal = parse_list(cursor, parse_declaration);
      if (formal.size() != actual.size()) out_.reject("instruction", "call");
      for (size_t i = 0; i < formal.size(); ++i) scopes_.back().symbols.emplace(formal[i].name, actual[i]);
    };
    bind(results);
    const std::string_view name = cursor.next();
    bind(arguments);
    cursor.skip_past("{");

    if (++call_depth_ > kMaxCallDepth) out_.reject("recursive function", demangle(std::string(name)));
    parse_block(cursor);
    --call_depth_;
    scopes_.back().labels[kReturnLabel] = kernel_.code.size();
    close_scope();
  }

  const Source& source_;
  const PlaceVariable& place_variable_;
  Kernel kernel_;
  Emitter out_{kernel_};
  std::vector<Scope> scopes_;
  std::unordered_map<const char*, uint64_t> shared_windows_;  ///< By declaration, which inlining may meet twice.
  int call_depth_ = 0;
};

}  // namespace

Kernel decode_kernel(const Source& source, const std::string& symbol, const PlaceVariable& place_variable) {
  return Decoder(source, place_variable).decode(symbol);
}

}  // namespace ptxsim
