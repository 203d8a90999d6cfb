// The part of Python's literal syntax that .npy headers use.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace featcache {

struct PythonLiteral {
  enum class Kind { kString, kInteger, kBool, kTuple, kList, kDict };

  Kind kind = Kind::kInteger;
  /// A string's contents, with escapes left as they were written.
  std::string text;
  /// An integer, or 0 or 1 for a bool.
  int64_t number = 0;
  /// A dict's keys and values alternate.
  std::vector<PythonLiteral> items;
};

/// Throws a ValueError unless `text` is one literal, with optional white space around it.
PythonLiteral parse_python_literal(std::string_view text);

}  // namespace featcache
