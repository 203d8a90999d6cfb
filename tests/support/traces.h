// Sequences of batches, and the best that a cache could do on them.
#pragma once

#include <vector>

#include "support/tables.h"

namespace featcache::test {

/// Some ids are far more frequent than others, wherever they lie in the table.
Ids skewed_ids(int64_t rows, int64_t count, uint64_t seed);
/// Batches of distinct such ids.
std::vector<Ids> skewed_trace(int64_t rows, int64_t batches, int64_t batch_size, uint64_t seed);

/// By Belady's rule: after each batch, keep the rows that are needed soonest.
int64_t optimal_hits(const std::vector<Ids>& trace, int64_t slots);
double hit_rate(int64_t hits, const std::vector<Ids>& trace);

}  // namespace featcache::test
