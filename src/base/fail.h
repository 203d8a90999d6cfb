#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <system_error>
#include <utility>

#include "featcache/error.h"

namespace featcache {

template <class Exception, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Exception(fmt::format(message, std::forward<Args>(args)...));
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace featcache
