#pragma once

namespace featcache {

/// GCC takes a function that only calls __builtin_prefetch to have no effect, and drops the calls of it.
inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace featcache
