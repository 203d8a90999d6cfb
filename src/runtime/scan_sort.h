// CUB's device-wide algorithms. They compile slowly, so each has this one instance.
#pragma once

#include "runtime/operation.h"

namespace featcache {

/// Queues the replacing of each count by the sum of those before it.
void scan_cuda(const Operation& op, int64_t* counts, int64_t size);

/// Queues a stable sort of packed 64-bit words by the bits [low_bit, high_bit). It may overwrite its input.
/// The result is scratch.
Array sort_cuda(const Operation& op, const Array& words, int low_bit, int high_bit);

}  // namespace featcache
