#include "graph/graph_steps.h"
#include "runtime/steps.cuh"

namespace featcache {

FEATCACHE_STEP(SummariseIds);
FEATCACHE_STEP(GatherIds);
FEATCACHE_GROUPED_STEP(ListOwners);
FEATCACHE_STEP(FindLargestGroup);
FEATCACHE_STEP(FindGroupStarts);
FEATCACHE_STEP(PackKeys);
FEATCACHE_STEP(UnpackGroups);
FEATCACHE_GROUPED_STEP(FindLoops);
FEATCACHE_STEP(InsertLoops);
FEATCACHE_GROUPED_STEP(InsertLoops);
FEATCACHE_GROUPED_STEP(JoinNodes);
FEATCACHE_GROUPED_STEP(JoinEdges);

}  // namespace featcache
