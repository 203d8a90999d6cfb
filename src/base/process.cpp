#include "base/process.h"

#include <pthread.h>

#include "base/fail.h"

namespace featcache {
namespace {

std::atomic<uint64_t> generation = 0;

}  // namespace

uint64_t fork_generation() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation.load(std::memory_order_relaxed);
}

void ProcessMark::require_own(std::string_view what) const {
  if (inherited()) {
    fail<Error>(
        "this {} was made before a fork and cannot be used in the child; make it in the child, or start the "
        "child with spawn",
        what);
  }
}

}  // namespace featcache
