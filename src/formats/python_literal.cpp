#include "formats/python_literal.h"

#include <charconv>

#include "base/fail.h"

namespace featcache {
namespace {

using Kind = PythonLiteral::Kind;

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  PythonLiteral whole() {
    PythonLiteral result = literal(0);
    skip_space();
    if (at_ != text_.size()) reject("the end");
    return result;
  }

 private:
  static constexpr int kMaxDepth = 64;

  [[noreturn]] void reject(std::string_view expected) const {
    fail<ValueError>("expected {} at character {}", expected, at_);
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n\f", at_), text_.size()); }

  bool accept(std::string_view token) {
    skip_space();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  PythonLiteral literal(int depth) {
    if (depth > kMaxDepth) reject("less nesting");
    if (accept("(")) return sequence(Kind::kTuple, ")", depth);
    if (accept("[")) return sequence(Kind::kList, "]", depth);
    if (accept("{")) return sequence(Kind::kDict, "}", depth);
    if (accept("'") || accept("u'")) return string('\'');
    if (accept("\"") || accept("u\"")) return string('"');
    PythonLiteral result;
    if (const bool truth = accept("True"); truth || accept("False")) {
      result.kind = Kind::kBool;
      result.number = truth ? 1 : 0;
      return result;
    }
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), result.number);
    if (error != std::errc()) reject(error == std::errc::result_out_of_range ? "a smaller number" : "a value");
    at_ = end - text_.data();
    accept("L");  // Python 2 wrote it after long integers.
    return result;
  }

  PythonLiteral string(char quote) {
    const size_t start = at_;
    while (at_ < text_.size() && text_[at_] != quote) at_ += text_[at_] == '\\' ? 2 : 1;
    if (at_ >= text_.size()) reject("a closing quote");
    PythonLiteral result;
    result.kind = Kind::kString;
    result.text = text_.substr(start, at_++ - start);
    return result;
  }

  PythonLiteral sequence(Kind kind, std::string_view closing, int depth) {
    PythonLiteral result;
    result.kind = kind;
    while (!accept(closing)) {
      result.items.push_back(literal(depth + 1));
      if (kind == Kind::kDict) {
        if (!accept(":")) reject("':'");
        result.items.push_back(literal(depth + 1));
      }
      if (accept(closing)) break;
      if (!accept(",")) reject(fmt::format("',' or '{}'", closing));
    }
    return result;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

PythonLiteral parse_python_literal(std::string_view text) { return Parser(text).whole(); }

}  // namespace featcache
