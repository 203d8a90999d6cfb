#include "ops/ops_steps.h"
#include "runtime/steps.cuh"

namespace featcache {

FEATCACHE_STEP(ListWeights);
FEATCACHE_GROUPED_STEP(ListEdgesByNumber);
FEATCACHE_STEP(CheckWeights);
FEATCACHE_STEP(InvertDegrees);
FEATCACHE_GROUPED_STEP(NormaliseEdges);
FEATCACHE_STEP(StackEntries);
FEATCACHE_STEP(BlockPoints);

}  // namespace featcache
