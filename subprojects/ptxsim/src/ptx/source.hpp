// The tokens of a PTX module, and where its functions and variables are.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ptxsim {

/// A position among the tokens of a Source, which must outlive it. Unexpected syntax stops the program.
class Cursor {
 public:
  Cursor(const std::string_view* position, const std::string_view* end) : position_(position), end_(end) {}

  bool done() const { return position_ == end_; }
  std::string_view peek(int ahead = 0) const { return ahead < end_ - position_ ? position_[ahead] : ""; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  uint64_t integer();
  void skip_past(std::string_view token);

 private:
  const std::string_view* position_;
  const std::string_view* end_;
};

/// A variable or a parameter, up to its initialiser.
struct Declaration {
  std::string_view space;  ///< With its dot, as in ".shared".
  std::string_view name;
  uint32_t alignment = 0;
  uint32_t element_bytes = 0;
  uint64_t bytes = 0;  ///< Zero for an array without a size.
};

Declaration parse_declaration(Cursor& cursor);

/// The bits of an integer or of a hexadecimal float such as 0f3F800000.
std::optional<uint64_t> parse_literal(std::string_view token);

class Source {
 public:
  explicit Source(std::string text);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  /// Just after `.entry` or `.func`. Functions that are only declared are not found.
  std::optional<Cursor> find_function(std::string_view name) const { return find(functions_, name); }

  /// At the declaration of a module-level variable.
  std::optional<Cursor> find_variable(std::string_view name) const { return find(variables_, name); }

 private:
  using Index = std::unordered_map<std::string_view, Cursor>;

  static std::optional<Cursor> find(const Index& index, std::string_view name);
  void index_function(Cursor& cursor);

  std::string text_;
  std::vector<std::string_view> tokens_;
  Index functions_;
  Index variables_;
};

}  // namespace ptxsim
