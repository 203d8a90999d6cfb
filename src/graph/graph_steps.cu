#include "core/steps.cuh"
#include "graph/graph_steps.h"
#include "graph/sample_steps.h"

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

FEATCACHE_STEP(DrawRepeats);
FEATCACHE_STEP(MakePairs);
FEATCACHE_GROUPED_STEP(FlagKeptEdges);
FEATCACHE_STEP(KeepEdges);

}  // namespace featcache
