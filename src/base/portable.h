// Arithmetic that gives the same bits on the host and on a device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FEATCACHE_HOST_DEVICE __host__ __device__
#else
#define FEATCACHE_HOST_DEVICE
#endif

namespace featcache {

FEATCACHE_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

FEATCACHE_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The SplitMix64 finaliser: a bijection in which every input bit affects every output bit.
FEATCACHE_HOST_DEVICE constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// A checksum against accidents, which stored formats use. `sum` is that of what came before, or 0.
inline uint64_t checksum(uint64_t sum, const void* data, int64_t bytes) {
  for (int64_t at = 0; at < bytes; ++at) sum = mix(sum + 1 + static_cast<const uint8_t*>(data)[at]);
  return sum;
}

/// The counter-based generator: word number `counter` of the sequence named `key`. A word can be another's key.
FEATCACHE_HOST_DEVICE constexpr uint64_t random_word(uint64_t key, uint64_t counter) {
  return mix(key + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

/// Scales a random word to [0, bound), with a bias below bound / 2^64.
FEATCACHE_HOST_DEVICE inline uint64_t scale_to(uint64_t word, uint64_t bound) {
#ifdef __CUDA_ARCH__
  return __umul64hi(word, bound);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(word) * bound) >> 64);
#endif
}

/// The one of `nodes` nodes whose range of `indptr` holds the edge.
FEATCACHE_HOST_DEVICE inline int64_t owner_of_edge(const int64_t* indptr, int64_t nodes, int64_t edge) {
  int64_t owner = 0;
  for (int64_t after = nodes; after - owner > 1;) {
    const int64_t middle = (owner + after) / 2;
    (indptr[middle] <= edge ? owner : after) = middle;
  }
  return owner;
}

/// Whether 0 <= id < bound.
FEATCACHE_HOST_DEVICE constexpr bool in_range(int64_t id, int64_t bound) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(bound);
}

}  // namespace featcache
