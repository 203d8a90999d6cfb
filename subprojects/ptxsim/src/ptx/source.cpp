#include "ptx/source.hpp"

#include <cctype>
#include <cstdlib>

#include "report.hpp"

namespace ptxsim {
namespace {

bool is_word_character(unsigned char c) { return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.'; }

size_t token_length(std::string_view text) {
  if (text[0] == '"') return std::min(text.find('"', 1), text.size() - 1) + 1;
  if (!is_word_character(text[0]) && text[0] != '-') return 1;
  size_t length = 1;
  while (length < text.size()) {
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (is_word_character(text[length])) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

// Inline assembly arrives verbatim, so lines mean nothing, except to the directives that have no semicolon.
std::vector<std::string_view> tokenise(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("/*")) {
      length = std::min(text.find("*/"), text.size()) + 2;
    } else if (static_cast<unsigned char>(text[0]) > ' ') {
      length = token_length(text);
      const std::string_view token = text.substr(0, length);
      if (text.starts_with("//") || token == ".loc" || token == ".file") {
        length = text.find('\n');
      } else {
        tokens.push_back(token);
      }
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return tokens;
}

void skip_braces(Cursor& cursor) {
  cursor.expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view token = cursor.next();
    depth += (token == "{") - (token == "}");
  }
}

[[noreturn]] void unexpected(std::string_view token, std::string_view wanted) {
  unsupported("PTX syntax: found '" + std::string(token) + "' in place of " + std::string(wanted));
}

}  // namespace

std::string_view Cursor::next() {
  if (done()) unexpected("", "more text");
  return *position_++;
}

bool Cursor::accept(std::string_view token) {
  if (peek() != token) return false;
  ++position_;
  return true;
}

void Cursor::expect(std::string_view token) {
  if (!accept(token)) unexpected(peek(), token);
}

uint64_t Cursor::integer() {
  const std::string_view token = next();
  const std::optional<uint64_t> value = parse_literal(token);
  if (!value) unexpected(token, "a number");
  return *value;
}

void Cursor::skip_past(std::string_view token) {
  while (!accept(token)) next();
}

std::optional<uint64_t> parse_literal(std::string_view token) {
  if (token.empty() || (!std::isdigit(token[0]) && token[0] != '-')) return std::nullopt;
  const bool is_float = token.size() > 2 && token[0] == '0' && std::string_view("fFdD").find(token[1]) != token.npos;
  if (token.ends_with('U')) token.remove_suffix(1);
  const std::string digits(token.substr(is_float ? 2 : 0));
  char* end = nullptr;
  const uint64_t value = std::strtoull(digits.c_str(), &end, is_float ? 16 : 0);
  if (*end != '\0') return std::nullopt;
  return value;
}

Declaration parse_declaration(Cursor& cursor) {
  Declaration declaration;
  declaration.space = cursor.next();
  bool describes_pointee = false;
  while (cursor.peek().starts_with('.')) {
    const std::string_view word = cursor.next();
    if (word == ".ptr") {
      describes_pointee = true;
    } else if (word == ".align") {
      const uint64_t alignment = cursor.integer();
      if (!describes_pointee) declaration.alignment = alignment;
    } else if (const auto bits = parse_literal(word.substr(std::min<size_t>(2, word.size())));
               bits && !word.starts_with(".v")) {
      declaration.element_bytes = *bits / 8;
    } else if (!describes_pointee) {
      unexpected(word, "a scalar type");
    }
  }
  declaration.name = cursor.next();
  if (declaration.element_bytes == 0) unexpected(declaration.name, "a scalar type");
  if (declaration.alignment == 0) declaration.alignment = declaration.element_bytes;
  declaration.bytes = declaration.element_bytes;
  while (cursor.accept("[")) {
    declaration.bytes *= cursor.peek() == "]" ? 0 : cursor.integer();
    cursor.expect("]");
  }
  return declaration;
}

Source::Source(std::string text) : text_(std::move(text)), tokens_(tokenise(text_)) {
  Cursor cursor(tokens_.data(), tokens_.data() + tokens_.size());
  while (!cursor.done()) {
    const std::string_view token = cursor.peek();
    if (token == ".global" || token == ".const" || token == ".shared") {
      // Only the name is needed now. A declaration that cannot be parsed matters only to kernels that use it.
      const Cursor start = cursor;
      while (cursor.peek(1) != ";" && cursor.peek(1) != "[" && cursor.peek(1) != "=") cursor.next();
      variables_.insert_or_assign(cursor.peek(), start);
      cursor.skip_past(";");
    } else if (token == "{") {
      skip_braces(cursor);
    } else {
      cursor.next();
      if (token == ".entry" || token == ".func") index_function(cursor);
    }
  }
}

void Source::index_function(Cursor& cursor) {
  const Cursor start = cursor;
  if (cursor.accept("(")) cursor.skip_past(")");
  const std::string_view name = cursor.next();
  while (cursor.peek() != "{") {
    if (cursor.accept(".pragma")) {
      cursor.skip_past(";");
    } else if (cursor.next() == ";") {
      return;
    }
  }
  functions_.insert_or_assign(name, start);
}

std::optional<Cursor> Source::find(const Index& index, std::string_view name) {
  const auto found = index.find(name);
  if (found == index.end()) return std::nullopt;
  return found->second;
}

}  // namespace ptxsim
