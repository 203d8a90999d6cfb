#pragma once

#include "runner.h"

namespace featcache::bench {

/// Reads that a GpuCache serves from its slots.
void time_hits(const Runner& runner);
/// Reads that cross the bus, wholly or in part.
void time_misses(const Runner& runner);
/// SpMM and its gradient.
void time_products(const Runner& runner);
/// Sampling, transposing a block, and batching small graphs.
void time_sampling(const Runner& runner);
/// An embedding's look-up and its optimiser's step.
void time_steps(const Runner& runner);

}  // namespace featcache::bench
