#include "core/steps.cuh"
#include "ops/ops_steps.h"

namespace featcache {

FEATCACHE_STEP(ListWeights);
FEATCACHE_STEP(CheckWeights);
FEATCACHE_STEP(InvertDegrees);
FEATCACHE_GROUPED_STEP(NormaliseEdges);
FEATCACHE_STEP(StackEntries);
FEATCACHE_STEP(BlockPoints);

}  // namespace featcache
