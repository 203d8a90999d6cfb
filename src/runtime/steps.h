// A step is a small struct whose call does the work of one item, on the host or on a device. `Operation` runs all of
// its items in parallel, so one definition serves both. A device runs it once a .cu file names it; see steps.cuh.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace featcache {

/// Group g holds the items offsets[g] .. offsets[g + 1], and together they hold `items`.
struct Groups {
  const int64_t* offsets = nullptr;
  int64_t count = 0;
  int64_t items = 0;
};

/// An atomic maximum, by which items report to the host. It costs only a load unless the value is a new record.
FEATCACHE_HOST_DEVICE inline void raise_to(int64_t* record, int64_t value) {
#ifdef __CUDA_ARCH__
  if (*static_cast<volatile int64_t*>(record) < value) atomicMax(reinterpret_cast<long long*>(record), value);
#else
  int64_t known = __atomic_load_n(record, __ATOMIC_RELAXED);
  while (known < value &&
         !__atomic_compare_exchange_n(record, &known, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

/// The lowest item that was reported. It starts as zeros, which mean none.
struct FirstItem {
  int64_t record;

  FEATCACHE_HOST_DEVICE void report(int64_t item) { raise_to(&record, INT64_MAX - item); }
  [[nodiscard]] bool found() const { return record != 0; }
  [[nodiscard]] int64_t item() const { return INT64_MAX - record; }
};

}  // namespace featcache
