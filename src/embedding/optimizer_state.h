// Where an optimiser keeps its state: in a table of its own, with a row for each of the trained table's.
#pragma once

#include "featcache/embedding.h"
#include "table/tier.h"

namespace featcache {

/// Not for kSgd, which has none.
RowFormat state_format(const RowFormat& rows, Optimizer kind);

/// For a table with a folder, the state in that folder, which all its optimisers of this kind share and which is closed
/// with it. For an array, a new one of zeros. `cache` is as in OptimizerOptions.
std::shared_ptr<Feature> open_state(Tier& table, Optimizer kind, const std::optional<Capacity>& cache);

}  // namespace featcache
