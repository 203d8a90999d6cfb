#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace featcache {

/// XXH3, whose values are the same in every release of xxHash from 0.8 on.
inline uint64_t checksum_of(const void* data, int64_t bytes) { return XXH3_64bits(data, bytes); }

/// The same for data that comes in pieces.
class RunningChecksum {
 public:
  RunningChecksum() { XXH3_64bits_reset(&state_); }

  void add(const void* data, int64_t bytes) { XXH3_64bits_update(&state_, data, bytes); }
  [[nodiscard]] uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_ = {};
};

}  // namespace featcache
