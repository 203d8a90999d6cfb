aggregate_example = executable('aggregate', 'aggregate.cpp', dependencies: featcache_dep)
