// How ptxsim ends a program, and the text helpers for saying why.
#pragma once

#include <string>

namespace ptxsim {

/// The program did something that is wrong on hardware. Prints one line and exits with 86.
[[noreturn]] void fault(const std::string& message);

/// The program needs something that ptxsim cannot do. Prints one line and exits with 87.
[[noreturn]] void unsupported(const std::string& message);

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

/// The C++ name of a symbol, or the symbol itself if it is not mangled.
std::string demangle(const std::string& symbol);

/// Cuts a name down to what fits in a message. CUB's kernel names run to thousands of characters.
std::string abbreviate(const std::string& name);

}  // namespace ptxsim
