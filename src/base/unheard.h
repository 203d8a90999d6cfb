#pragma once

#include <cstdio>
#include <exception>
#include <string_view>

#include "base/fail.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace featcache {

/// Writes a line to standard error, for a loss of the user's data that no call is left to report, as in a destructor.
/// It does nothing without an error.
inline void print_unheard(std::string_view what_was_lost, const std::exception_ptr& error) noexcept {
  if (!error) return;
  run_unattended([&] {
    try {
      std::rethrow_exception(error);
    } catch (const std::exception& cause) {
      fmt::print(stderr, "featcache: {}: {}\n", what_was_lost, printable(cause.what()));
    }
  });
}

}  // namespace featcache
