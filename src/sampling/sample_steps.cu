#include "runtime/steps.cuh"
#include "sampling/sample_steps.h"

namespace featcache {

FEATCACHE_STEP(DrawRepeats);
FEATCACHE_STEP(MakePairs);
FEATCACHE_GROUPED_STEP(FlagKeptEdges);
FEATCACHE_STEP(KeepEdges);

}  // namespace featcache
