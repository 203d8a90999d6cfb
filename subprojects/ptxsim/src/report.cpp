#include "report.hpp"

#include <cxxabi.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace ptxsim {
namespace {

// Skips destructors and exit handlers, which would call back into a runtime that has stopped mid-operation.
[[noreturn]] void stop(int status, const char* verdict, const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "ptxsim: %s: %s\n", verdict, message.c_str());
  std::_Exit(status);
}

std::string adopt(char* text) {
  std::string copy = text;
  std::free(text);
  return copy;
}

}  // namespace

void fault(const std::string& message) { stop(86, "fault", message); }

void unsupported(const std::string& message) { stop(87, "unsupported", message); }

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* text = nullptr;
  const int length = vasprintf(&text, pattern, arguments);
  va_end(arguments);
  return length < 0 ? pattern : adopt(text);
}

std::string demangle(const std::string& symbol) {
  char* name = symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr;
  return name ? adopt(name) : symbol;
}

std::string abbreviate(const std::string& name) {
  constexpr size_t kLongest = 200;
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + "...";
}

}  // namespace ptxsim
