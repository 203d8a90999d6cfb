#include "runtime/steps.cuh"
#include "sampling/sample_steps.h"
#include "sampling/typed_steps.h"

namespace featcache {

FEATCACHE_STEP(DrawRepeats);
FEATCACHE_STEP(MakePairs);
FEATCACHE_GROUPED_STEP(FlagKeptEdges);
FEATCACHE_STEP(KeepEdges);
FEATCACHE_STEP(TakeWalks);
FEATCACHE_STEP(FindWindows);
FEATCACHE_GROUPED_STEP(MakeSourceKeys);
FEATCACHE_STEP(SplitKeys);
FEATCACHE_STEP(MakeTypedPairs);

}  // namespace featcache
